"""The one door to data: paths, loaded datasets and a program's own pairs, alone or together."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from frcnn.data.classes import Selection
from frcnn.data.dataset import SPLITS, Dataset, PathLike, load_dataset
from frcnn.data.pairs import Pairs, load_pairs
from frcnn.data.union import align, join, merged_findings, select
from frcnn.errors import DataError
from frcnn.progress import console

Source = PathLike | Dataset | Pairs
Data = Source | Sequence[Source]


def open_data(
    data: Data,
    *,
    classes: Selection | None = None,
    val: Data | None = None,
    images: PathLike | None = None,
    format: str | None = None,
    only: str | None = None,
    open_images: bool = True,
    default_classes: Selection | None = None,
) -> Dataset:
    """One dataset from everything in `data`, joined by class name.

    `classes` names the labels of pairs, and keeps, renames and merges those of anything else.
    Without it, `default_classes` names the labels of pairs.
    `val` takes the place of the val split. The other options are those of `load_dataset`.
    """

    def load(source: Source, only: str | None) -> Dataset:
        if isinstance(source, Dataset):
            return source
        if isinstance(source, str | os.PathLike):
            return load_dataset(
                source, images=images, format=format, only=only, open_images=open_images
            )
        if isinstance(source, Mapping) or not all(
            hasattr(source, name) for name in ("__len__", "__getitem__")
        ):
            raise DataError(
                f"A {type(source).__name__} is no dataset. Give a path, the result of "
                "load_dataset, or (image, target) pairs that have a length and an index."
            )
        return load_pairs(source, default_classes if classes is None else classes)

    dataset = join([load(source, only) for source in _each(data)])
    if val is not None:
        dataset = _with_val(*align([dataset, join([load(source, "val") for source in _each(val)])]))
    return dataset if classes is None else select(dataset, classes)


def source_paths(*inputs: Data | None) -> list[Path]:
    """The places on disk that `inputs` stand for, which no command may write into."""
    paths: list[Path] = []
    for source in (source for data in inputs if data is not None for source in _each(data)):
        if isinstance(source, Dataset):
            paths += source.places
        elif isinstance(source, str | os.PathLike):
            paths.append(Path(source))
    return paths


def _each(data: Data) -> list:
    """A list or tuple holds datasets, unless it holds the pairs of one."""
    if not isinstance(data, list | tuple) or not data or _is_pair(data[0]):
        return [data]
    # A dataset that is named twice must not count twice.
    once = {Path(s).resolve() if isinstance(s, str | os.PathLike) else id(s): s for s in data}
    return list(once.values())


def _is_pair(item: object) -> bool:
    if isinstance(item, list | tuple):  # a list of pairs holds sequences, where a pair has an image
        return bool(item) and not isinstance(item[0], list | tuple)
    return isinstance(item, Mapping)


def _with_val(dataset: Dataset, given: Dataset) -> Dataset:
    if "val" in dataset.splits:
        console.print(f"--val takes the place of the val split of {dataset.name}.")
    val = [s for part in given.parts or [given] for s in part.splits.get("val", part.samples)]
    splits, ids = dataset.splits | {"val": val}, given.own_ids("val")
    return replace(
        merged_findings([dataset, given]),
        splits={name: splits[name] for name in SPLITS if splits.get(name)},
        category_ids=dataset.category_ids | ({"val": ids} if ids else {}),
        has_val=True,
        parts=(),
    )
