"""What `frcnn check` says about a dataset."""

import msgspec
import numpy as np

from frcnn.config import Config
from frcnn.data.advice import advise
from frcnn.data.dataset import Dataset
from frcnn.data.splits import VAL_SHARE


class SplitSummary(msgspec.Struct):
    images: int
    boxes: int
    ignored: int
    """How many of the boxes are crowd or difficult regions."""
    no_objects: int
    """How many of the images are labelled as empty, and so train as background."""
    not_labelled: int
    """Further images, which have no labels and are not used."""
    classes: dict[str, int]


class Summary(msgspec.Struct):
    format: str
    classes: list[str]
    splits: dict[str, SplitSummary]
    problems: list[dict[str, str]]
    advice: list[str]


def summarise(dataset: Dataset, config: Config) -> Summary:
    splits = {}
    for name, samples in dataset.splits.items():
        labels = np.concatenate([sample.labels for sample in samples])
        named = [s.labels if s.classless is None else s.labels[~s.classless] for s in samples]
        counts = np.bincount(np.concatenate(named), minlength=len(dataset.classes)).tolist()
        splits[name] = SplitSummary(
            images=len(samples),
            boxes=len(labels),
            ignored=int(np.concatenate([sample.ignore for sample in samples]).sum()),
            no_objects=sum(not len(sample.boxes) for sample in samples),
            not_labelled=dataset.unlabelled.get(name, 0),
            classes=dict(zip(dataset.classes, counts, strict=True)),
        )
    advice = advise(next(iter(dataset.splits.values())), config) if splits else []
    if "train" in splits and not dataset.has_val:
        advice.append(
            f"There is no val split, so training holds out about {VAL_SHARE:.0%} of the images."
        )
    problems = [
        {"file": str(p.file), "message": p.message, "kind": p.kind} for p in dataset.problems
    ]
    return Summary(dataset.format, list(dataset.classes), splits, problems, advice)
