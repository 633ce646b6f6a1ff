"""One dataset from several, or from one with other classes."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from frcnn.data.classes import Selection, join_classes, select_classes
from frcnn.data.dataset import SPLITS, Dataset
from frcnn.data.sample import Sample


def join(datasets: Sequence[Dataset]) -> Dataset:
    """Join by class name. An image's `unasked` become the classes that only the others label."""
    if len(datasets) == 1:
        return datasets[0]
    aligned = align(datasets)
    labelled = frozenset().union(*(dataset.labelled for dataset in aligned))
    parts = []
    for dataset in aligned:
        # A dataset with no boxes at all is there to show what is background.
        unasked = labelled - dataset.labelled if dataset.labelled else ()
        same = np.arange(len(dataset.classes))
        parts += [_relabelled(p, p.classes, same, unasked) for p in dataset.parts or [dataset]]
    splits = {name: [s for part in parts for s in part.splits.get(name, ())] for name in SPLITS}
    return replace(
        merged_findings(aligned),
        splits={name: samples for name, samples in splits.items() if samples},
        category_ids={},
        has_val=all(part.has_val for part in parts),
        labelled=labelled,
        parts=tuple(parts),
    )


def merged_findings(datasets: Sequence[Dataset]) -> Dataset:
    """The first dataset, with the sources, formats and problems of them all."""
    return replace(
        datasets[0],
        format=", ".join(dict.fromkeys(dataset.format for dataset in datasets)),
        unlabelled=dict(sum((Counter(dataset.unlabelled) for dataset in datasets), Counter())),
        problems=[problem for dataset in datasets for problem in dataset.problems],
        verdict=next((dataset.verdict for dataset in datasets if dataset.verdict), None),
        places=tuple(place for dataset in datasets for place in dataset.places),
    )


def align(datasets: Sequence[Dataset]) -> list[Dataset]:
    """The datasets under one class list: the first one's, then each further class as it comes."""
    classes: list[str] = []
    for dataset in datasets:
        places = join_classes(dataset.classes, classes)
        classes += [name for name, place in zip(dataset.classes, places, strict=True) if place < 0]
    return [_relabelled(d, tuple(classes), join_classes(d.classes, classes)) for d in datasets]


def select(dataset: Dataset, selection: Selection) -> Dataset:
    """Keep, rename and merge classes. The objects of the others become background."""
    return _relabelled(dataset, *select_classes(dataset.classes, selection))


def _relabelled(
    dataset: Dataset, classes: tuple[str, ...], places: np.ndarray, unasked: Collection[int] = ()
) -> Dataset:
    """`places` holds each label's new value, or -1 to drop its objects."""
    if classes == dataset.classes and (places == np.arange(len(places))).all() and not unasked:
        return dataset
    done: dict[Sample, Sample] = {}  # a sample can be in two splits, and in a part too
    moved: dict[tuple[int, ...], tuple[int, ...]] = {}

    def relabel(sample: Sample) -> Sample:
        if sample.unasked not in moved:
            asked = np.delete(places, sample.unasked) if sample.unasked else places
            own = set(places.tolist()) - {-1, *asked.tolist()}
            moved[sample.unasked] = tuple(sorted({*own, *unasked}))
        if sample not in done:
            labels = places[sample.labels]
            if sample.classless is not None:
                labels[sample.classless] = 0
            kept = labels >= 0
            done[sample] = structs.replace(
                sample,
                boxes=sample.boxes[kept],
                labels=labels[kept],
                ignore=sample.ignore[kept],
                areas=None if sample.areas is None else sample.areas[kept],
                classless=None if sample.classless is None else sample.classless[kept],
                unasked=moved[sample.unasked],
            )
        return done[sample]

    def convert(part: Dataset) -> Dataset:
        return replace(
            part,
            classes=classes,
            splits={name: list(map(relabel, samples)) for name, samples in part.splits.items()},
            category_ids={
                split: {int(places[label]): id for label, id in ids.items() if places[label] >= 0}
                for split, ids in part.category_ids.items()
            },
            labelled=frozenset(places[list(part.labelled)].tolist()) - {-1},
            parts=tuple(map(convert, part.parts)),
        )

    return convert(dataset)
