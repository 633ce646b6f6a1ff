"""Loading a dataset: from label files to checked samples, with every problem on record."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from frcnn.data.boxes import clean_objects
from frcnn.data.finder import ImageFinder
from frcnn.data.formats.registry import read_labels
from frcnn.data.images import Found, as_stated, inspect_images, states_size
from frcnn.data.labels import Labels, Problem
from frcnn.data.sample import Sample
from frcnn.data.tree import Tree, fold
from frcnn.errors import DataError
from frcnn.progress import console

MAX_LOST_SHARE = 0.2
_ALWAYS_BEARABLE = 2
SPLITS = "train", "val", "test"

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Dataset:
    source: Path
    format: str
    classes: tuple[str, ...]
    splits: dict[str, list[Sample]]
    unlabelled: dict[str, int]
    """For each split, how many images have no labels at all. They are not used."""
    problems: list[Problem]
    verdict: str | None
    """Why results on this dataset would mislead, if they would."""
    category_ids: dict[str, dict[int, int | str]]
    has_val: bool
    """Whether the labels define a val split, loaded or not."""
    labelled: frozenset[int] = frozenset()
    """The classes that have a box in some split, loaded or not."""
    places: tuple[Path, ...] = ()
    """The folders and files that it was read from. Pairs have none."""
    parts: tuple["Dataset", ...] = ()
    """The datasets that it joins, under its classes. Each has its own val split or hold-out."""

    @property
    def name(self) -> str:
        return " + ".join(str(part.source) for part in self.parts or [self])

    @property
    def samples(self) -> list[Sample]:
        """Every image once, whatever its splits."""
        return list(dict.fromkeys(sample for split in self.splits.values() for sample in split))

    @property
    def image_paths(self) -> list[Path]:
        return [sample.path for samples in self.splits.values() for sample in samples]

    def require_usable(self) -> None:
        """Stop if too much is unusable. Otherwise mention the first few problems."""
        if self.verdict:
            raise DataError(self.verdict)
        for file, message in self.problems[:5]:
            console.print(f"{file}: {message}")
        if len(self.problems) > 5:
            console.print(f"{len(self.problems) - 5} more problems: `frcnn check` lists them.")

    def class_ids(self, split: str) -> list[int | str]:
        """Each class's id in COCO results: its own, or else its place in `classes`, from 1."""
        if not self.category_ids:
            return list(range(1, len(self.classes) + 1))
        ids = self.own_ids(split)
        return [ids.get(label, name) for label, name in enumerate(self.classes)]

    def own_ids(self, split: str) -> dict[int, int | str]:
        return self.category_ids.get(split) or next(iter(self.category_ids.values()), {})


def load_dataset(
    source: PathLike,
    *,
    images: PathLike | None = None,
    format: str | None = None,
    only: str | None = None,
    open_images: bool = True,
) -> Dataset:
    """Read a folder or an annotation file. Nothing is written, fetched or run.

    If the dataset has a val split and one named `only`, the others are passed over.
    With `open_images` false, labels that state their images' sizes are taken on trust.
    """
    source = Path(source)
    if not source.exists():
        raise DataError(f"{source} does not exist. Name a dataset's folder or annotation file.")
    tree = Tree(source)
    format, labels = read_labels(tree, format)
    unlisted = [e.source for e in labels.entries if not e.splits and e.pairing != "name"]
    if unlisted:
        labels.report(
            unlisted[0], f"is in no split, so it is not used ({len(unlisted)} in all)", "split"
        )
    has_val = any("val" in entry.splits for entry in labels.entries)
    if has_val and any(only in entry.splits for entry in labels.entries):
        for entry in labels.entries:
            entry.splits = [only] if only and only in entry.splits else ()

    unlabelled: list[Path] = []
    found: list[Found | None]
    # Holding out a val split goes by the images' content.
    held_out = source.is_dir() and only in ("train", "val") and not has_val
    if not open_images and not held_out and all(map(states_size, labels.entries)):
        found = [as_stated(entry) if entry.splits else None for entry in labels.entries]
    else:
        finder = ImageFinder(tree, Path(images) if images else None, labels.image_folders)
        found, unlabelled = inspect_images(labels, finder)
    dataset = assemble(source, format, labels, found)
    # The images beside one split's annotation file may well belong to another's.
    whole = source.is_dir() or source.suffix.lower() in (".yaml", ".yml")
    counts = (
        _count_unlabelled(unlabelled, tree, dataset.splits, labels) if unlabelled and whole else {}
    )
    places = (source, Path(images)) if images else (source,)
    return replace(dataset, unlabelled=counts, has_val=has_val, places=places)


def assemble(source: Path, format: str, labels: Labels, found: Sequence[Found | None]) -> Dataset:
    """The dataset that `labels` make, given each entry's image."""
    splits = _gather(labels, found)
    _report_lookalikes(labels, splits, source)
    boxed = np.zeros(len(labels.classes), bool)
    for chunk in labels.objects:
        boxed[chunk["label"]] = True
    return Dataset(
        source,
        format,
        tuple(labels.classes),
        {name: splits[name] for name in SPLITS if name in splits},
        unlabelled={},
        problems=labels.problems,
        verdict=_verdict(labels, splits, source),
        category_ids=labels.category_ids,
        has_val="val" in splits,
        labelled=frozenset(np.flatnonzero(boxed).tolist()),
    )


def _gather(labels: Labels, found: Sequence[Found | None]) -> dict[str, list[Sample]]:
    owners, boxes, names, ignore, areas = clean_objects(labels, found)
    ends = np.searchsorted(owners, np.arange(len(found) + 1)).tolist()
    labelled = np.zeros(len(found), bool)
    for chunk in labels.objects:
        labelled[chunk["entry"]] = True
    splits = defaultdict(list)
    for index, (entry, image) in enumerate(zip(labels.entries, found, strict=True)):
        rows = slice(ends[index], ends[index + 1])
        # An image that lost all its boxes must not pass for one with no objects.
        if image is None or (rows.start == rows.stop and labelled[index]):
            continue
        id = Path(image.file).stem if entry.id is None else entry.id
        frame = image.file, image.width, image.height
        objects = boxes[rows], names[rows], ignore[rows]
        seen = image.upright, image.digest, (), image.thumbnail, image.fetch
        sample = Sample(*frame, *objects, id, areas[rows], *seen)
        for split in entry.splits:
            splits[split].append(sample)
    return splits


def _report_lookalikes(labels: Labels, splits: dict[str, list[Sample]], source: Path) -> None:
    spellings: dict[str, str] = {}
    for name in labels.classes:
        if (other := spellings.setdefault("".join(fold(name).split()), name)) != name:
            labels.report(
                source,
                f"the classes {other!r} and {name!r} differ only in case or spaces",
                "class name",
            )
    seen: dict[str, tuple[str, Path]] = {}
    for split in reversed(SPLITS):
        for sample in splits.get(split, ()):
            if sample.digest:
                home, twin = seen.setdefault(sample.digest, (split, sample.path))
                if home != split:
                    labels.report(
                        sample.path,
                        f"is in {split}, and a duplicate of {twin} in {home}",
                        "duplicate image",
                        sample.path,
                    )


def _count_unlabelled(
    images: list[Path], tree: Tree, splits: dict[str, list[Sample]], labels: Labels
) -> dict[str, int]:
    homes = {sample.path.parent: split for split in reversed(splits) for sample in splits[split]}
    counts: Counter[str] = Counter()
    for image in images:
        # Pictures elsewhere, such as a chart beside the README, are no part of the dataset.
        if split := homes.get(image.parent) or tree.folder_split(image):
            counts[next(iter(tree.splits_of(image) if tree.has_lists else ()), split)] += 1
            labels.report(image, "is not labelled, so it is not used", "not labelled")
    return dict(counts)


def _verdict(labels: Labels, splits: dict[str, list[Sample]], source: Path) -> str | None:
    samples = [sample for split in splits.values() for sample in split]
    kept = {"images": len(samples), "boxes": sum(len(sample.boxes) for sample in samples)}
    for kind, lost in (("images", labels.lost_images), ("boxes", labels.lost_objects)):
        total = len(lost) + kept[kind]
        if len(lost) > max(MAX_LOST_SHARE * total, _ALWAYS_BEARABLE) or (lost and not kept[kind]):
            return (
                f"{len(lost):,} of the {total:,} {kind} in {source} are unusable, so results would "
                f"mislead. The first is in {lost[0].file}: {lost[0].message}"
            )
    for split, total in Counter(name for entry in labels.entries for name in entry.splits).items():
        missing = total - len(splits.get(split, ()))
        if missing == total or missing > max(MAX_LOST_SHARE * total, _ALWAYS_BEARABLE):
            return (
                f"{missing:,} of the {total:,} {split} images in {source} are unusable, so results "
                "would mislead. `frcnn check` names them."
            )
    return None if samples else f"{source} has no labelled images."
