"""Choosing the images to train on and to score, and keeping the two apart."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from frcnn.data.dataset import Dataset
from frcnn.data.sample import Sample
from frcnn.data.tree import split_named
from frcnn.errors import DataError
from frcnn.progress import console

VAL_SHARE = 0.2
_SEED = b"frcnn"


def hold_out(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Split into train and val by a hash of each image, so that adding images moves none.

    Copies of a file share their side, as do Roboflow's augmented versions of one photo.
    """

    def draw(sample: Sample) -> float:
        origin = re.match(r"(.+)\.rf\.[0-9a-f]{32}$", sample.path.stem)
        key = (origin[1] if origin else sample.digest).encode(errors="replace")
        return int.from_bytes(hashlib.blake2b(key, digest_size=8, key=_SEED).digest()) / 2**64

    draws = [draw(sample) for sample in samples]
    distinct = sorted(set(draws))
    if len(distinct) < 2:
        raise DataError("A dataset without a val split needs at least two different images.")
    cut = min(max(VAL_SHARE, distinct[0]), distinct[-2])  # neither side may be empty
    return (
        [sample for sample, value in zip(samples, draws, strict=True) if value > cut],
        [sample for sample, value in zip(samples, draws, strict=True) if value <= cut],
    )


def train_and_val(dataset: Dataset) -> tuple[list[Sample], list[Sample]]:
    """The training images, without any that are also in val or test, and the validation images."""
    if "train" not in dataset.splits:
        raise DataError(
            f"{dataset.source} has no train split, only {' and '.join(dataset.splits)}. "
            "Name the dataset's whole folder."
        )
    train, val = dataset.splits["train"], dataset.splits.get("val")
    if val is None:
        train, val = hold_out(train)
    in_val, in_test = ({s.digest for s in part} for part in (val, dataset.splits.get("test", ())))
    train = [sample for sample in train if sample.digest not in in_test]
    if not train:
        raise DataError(f"Every training image of {dataset.source} is also in its test split.")
    if apart := [sample for sample in train if sample.digest not in in_val]:
        return apart, val
    console.print("The val split holds every training image, so its scores show only the fit.")
    return train, val


def _is_one_split(source: Path) -> bool:
    """Whether `source` is a single file, or the val or test folder of a larger dataset."""
    source = source.resolve()
    siblings = (split_named(folder.name) for folder in source.parent.glob("*/"))
    return source.is_file() or (split_named(source.name) in ("val", "test") and "train" in siblings)


def scoring_split(dataset: Dataset, split: str | None) -> tuple[str, list[Sample]]:
    """The named split. By default val, or all of a single file, or what training holds out."""
    splits = dataset.splits
    if split is None:
        whole = "val" not in splits and (_is_one_split(dataset.source) or "train" not in splits)
        split = "all" if whole else "val"
    if split == "all":
        return split, list({id(s): s for samples in splits.values() for s in samples}.values())
    if split in ("train", "val") and not dataset.has_val and "train" in splits:
        return split, hold_out(splits["train"])[split == "val"]
    if split not in splits:
        raise DataError(f"{dataset.source} has no split {split!r}. It has: {', '.join(splits)}.")
    return split, splits[split]
