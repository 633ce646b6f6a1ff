"""Loading a dataset: from label files to checked samples, with every problem on record."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from frcnn.data.archive import is_archive, unpacked
from frcnn.data.boxes import clean_objects
from frcnn.data.finder import ImageFinder
from frcnn.data.formats.registry import read_labels
from frcnn.data.image_cache import ImageCache
from frcnn.data.images import Found, as_stated, inspect_images
from frcnn.data.labels import Labels, Problem
from frcnn.data.leftovers import count_unlabelled, report_by_folder, report_unread
from frcnn.data.lookalikes import report_duplicates, report_misspelt
from frcnn.data.sample import Sample
from frcnn.data.tree import Tree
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
    """Read `source`: a folder, a zip or an annotation file. Nothing is changed, fetched or run.

    `images` is the images' folder and `format` the labels', where those cannot be found.
    If the dataset has a val split and one named `only`, the others are passed over.
    With `open_images` false, labels that state their images' sizes are taken on trust.
    Returns the `classes`, the samples of the `splits`, and the `problems` met on the way.
    Raises `FrcnnError` if it holds no labels that can be read.
    """
    source = Path(source)
    if not source.exists():
        raise DataError(f"{source} does not exist. Name a dataset's folder or annotation file.")
    tree = Tree(unpacked(source) if is_archive(source) else source)
    format, labels = read_labels(tree, format)
    unlisted = [e.source for e in labels.entries if not e.splits and e.pairing != "name"]
    if unlisted:
        labels.report(
            unlisted[0], f"is in no split, so it is not used ({len(unlisted)} in all)", "split"
        )
    for path, split in tree.doubted.items():
        message = f"is not taken for a split, and counts as train; if it is one, name it {split}"
        labels.report(path, message, "split")
    has_val = any("val" in entry.splits for entry in labels.entries)
    if has_val and any(only in entry.splits for entry in labels.entries):
        for entry in labels.entries:
            entry.splits = [only] if only and only in entry.splits else ()

    # Holding out a val split goes by the images' content.
    held_out = tree.source.is_dir() and only in ("train", "val") and not has_val
    if not open_images and not held_out and all(entry.states_size for entry in labels.entries):
        stated = [as_stated(entry) if entry.splits else None for entry in labels.entries]
        dataset = assemble(source, format, labels, stated)
    else:
        dataset = _with_images(source, format, labels, tree, Path(images) if images else None)
    places = [source, *([Path(images)] if images else [])]
    return replace(dataset, has_val=has_val, places=tuple(places))


def _with_images(
    source: Path, format: str, labels: Labels, tree: Tree, images: Path | None
) -> Dataset:
    finder = ImageFinder(tree, images, labels.entries)
    found, unused = inspect_images(labels, finder, ImageCache(images or tree.root))
    dataset = assemble(source, format, labels, found)
    # The images beside one split's annotation file may well belong to another's.
    if tree.source.is_file() and tree.source.suffix.lower() not in (".yaml", ".yml"):
        return dataset
    derived = (image for image in unused if image.parent in finder.derived)
    report_by_folder(derived, "is taken for a mask or a preview", "skipped file", labels)
    report_unread(tree, labels)
    unused = [image for image in unused if image.parent not in finder.derived]
    counts = count_unlabelled(unused, tree, dataset.splits, labels, format) if unused else {}
    return replace(dataset, unlabelled=counts)


def assemble(source: Path, format: str, labels: Labels, found: Sequence[Found | None]) -> Dataset:
    """The dataset that `labels` make, given each entry's image."""
    splits = _gather(labels, found)
    report_misspelt(labels, source, [image.file if image else None for image in found])
    report_duplicates(labels, splits)
    boxed = labels.class_counts()
    if splits and not boxed.any():
        labels.report(source, "holds no boxes: the labels of every image are empty", "bad labels")
    return Dataset(
        source,
        format,
        tuple(labels.classes),
        splits,
        unlabelled={},
        problems=labels.problems,
        verdict=_verdict(labels, splits, source),
        category_ids=labels.category_ids,
        has_val="val" in splits,
        labelled=frozenset(np.flatnonzero(boxed).tolist()),
    )


def _gather(labels: Labels, found: Sequence[Found | None]) -> dict[str, list[Sample]]:
    owners, boxes, names, ignore, classless, areas = clean_objects(labels, found)
    ends = np.searchsorted(owners, np.arange(len(found) + 1)).tolist()
    labelled = np.array([entry.incomplete for entry in labels.entries], bool)
    any_classless = classless.any()
    for chunk in labels.objects:
        labelled[chunk["entry"]] = True
    splits = defaultdict(list)
    for index, (entry, image) in enumerate(zip(labels.entries, found, strict=True)):
        rows = slice(ends[index], ends[index + 1])
        # An image that lost all its boxes must not pass for one with no objects.
        if image is None or (rows.start == rows.stop and labelled[index]):
            continue
        id = Path(image.file).stem if entry.id is None else entry.id
        sample = Sample(
            image.file,
            image.width,
            image.height,
            boxes[rows],
            names[rows],
            ignore[rows],
            id,
            areas[rows],
            image.upright,
            image.digest,
            thumbnail=image.thumbnail,
            fetch=image.fetch,
            classless=classless[rows] if any_classless and classless[rows].any() else None,
        )
        for split in entry.splits:
            splits[split].append(sample)
    return {name: splits[name] for name in SPLITS if name in splits}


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
