"""Ultralytics' `data.yaml`: the classes, and where each split is."""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from frcnn.data.formats.parsing import read_lines, read_yaml
from frcnn.data.labels import MAX_CLASSES, Labels
from frcnn.data.split_names import split_named
from frcnn.data.tree import Tree, absolute, fold, is_image, path_parts
from frcnn.errors import DataError

_Places = str | list[str]


class Description(msgspec.Struct):
    names: list[str] | dict[int, str] | None = None
    nc: int | None = None
    kpt_shape: tuple[int, int] | None = None
    path: str = ""
    train: _Places = ""
    val: _Places = ""
    valid: _Places = ""
    validation: _Places = ""
    test: _Places = ""

    def places(self) -> Iterator[tuple[str, str]]:
        """Each split's key, with each folder, list or image that is written for it."""
        for key in ("train", "val", "valid", "validation", "test"):
            places = getattr(self, key)
            yield from ((key, p) for p in ([places] if isinstance(places, str) else places) if p)


def read_description(file: Path, tree: Tree, labels: Labels) -> Description:
    """Enter the splits in `tree`, and extend it to wherever they are."""
    description, folders = _parse(file), []
    for key, written in description.places():
        split, place = split_named(key) or key, _locate(written, description.path, file, tree)
        if place is None and split != "test":
            raise DataError(f"{file}: cannot find its {key} split, {written!r}. Correct the path.")
        if place is None:
            labels.report(file, f"names a test split, {written!r}, that is not there", "split")
        elif place.is_dir():
            tree.enter_folder(split, place)
            folders.append(place)
        elif is_image(place):
            tree.enter_list(split, [str(place)])
            folders.append(place.parent)
        else:
            tree.enter_list(split, names := read_lines(place))
            folders += _listed_folders(names, place, tree)
    folders += [twin for folder in folders if (twin := _labels_twin(folder))]
    elsewhere = bool(folders) and not any(f.is_relative_to(tree.root) for f in folders)
    if elsewhere:
        folders = [absolute(folder) for folder in folders]
    tree.extend(folders, alone=elsewhere)
    return description


def _parse(file: Path) -> Description:
    content = read_yaml(file)
    if isinstance(content, dict):
        content = {str(k).lower(): v for k, v in content.items() if v not in ("", "null", "~")}
    try:
        description = msgspec.convert(content, Description, strict=False)
    except msgspec.ValidationError as error:
        raise DataError(f"{file}: {error}.") from error
    count = description.nc or 0
    if count > MAX_CLASSES or (description.names and count and count != len(description.names)):
        raise DataError(
            f"{file}: nc is {count}, but it names {len(description.names or ())} classes."
        )
    return description


def _locate(written: str, prefix: str, file: Path, tree: Tree) -> Path | None:
    """Where a split is. In a folder that was named, what lies in it wins over what is written."""
    base = file.parent
    # Roboflow writes `../train/images` for a folder beside the description.
    is_roboflow = not prefix and _existing(base, written.removeprefix("../"), tree)
    if tree.source.is_file() and (place := is_roboflow or _as_written(written, prefix, base, tree)):
        return place
    return _by_ending(written, prefix, base, tree) or _as_written(written, prefix, base, tree)


def _as_written(written: str, prefix: str, base: Path, tree: Tree) -> Path | None:
    """A relative `path` may also count from the working folder, or from a `datasets` folder."""
    bases = [base, Path(), base / "datasets", base / "../datasets"] if prefix else [base]
    places = (_existing(start, os.path.join(prefix, written), tree) for start in bases)  # noqa: PTH118
    return next(filter(None, places), None)


def _existing(base: Path, written: str, tree: Tree) -> Path | None:
    """The path if it is there, in the tree's own terms if it lies in the tree."""
    written = written.replace("\\", "/")
    if written.startswith("//") or not os.path.exists(base / written):  # noqa: PTH110 (Path would raise on a wild name)
        return None
    place, root = absolute(base / written), absolute(tree.root)
    if not place.is_relative_to(root):
        place, root = (base / written).resolve(), tree.root.resolve()
    return tree.root / place.relative_to(root) if place.is_relative_to(root) else place


def _by_ending(written: str, prefix: str, base: Path, tree: Tree) -> Path | None:
    """The longest ending of a path from another computer that exists beside the description."""
    parts = [*path_parts(prefix), *(p for p in path_parts(written) if p not in (".", ".."))]
    inside = {file for file in tree.files if fold(file.name) in parts[-1:]}
    inside |= {
        above for folder in {f.parent for f in tree.files} for above in (folder, *folder.parents)
    }
    by_name = {tuple(path_parts(p.relative_to(base))): p for p in inside if p.is_relative_to(base)}
    splits = [split_named(part) for part in parts]
    for start in range(len(parts)):
        ending = tuple(parts[start:])
        as_labels = tuple("labels" if part == "images" else part for part in ending)
        # `val/images` must not shrink to an `images` folder that holds every split.
        whole = any(splits[start:]) or not any(splits[-2:])
        if whole and (found := by_name.get(ending) or by_name.get(as_labels)):
            return found
    return None


def _listed_folders(names: list[str], file: Path, tree: Tree) -> list[Path]:
    """The folders of a list's images. If they are from another computer, the list's own folder."""
    written = {name.replace("\\", "/").rpartition("/")[0] for name in names}
    inside = file.is_relative_to(tree.root)
    if inside and tree.source.is_dir() and any(map(is_image, tree.files)):
        return [tree.root]
    folders = [_existing(file.parent, folder, tree) for folder in sorted(written)]
    return [folder or file.parent for folder in folders]


def _labels_twin(folder: Path) -> Path | None:
    """Ultralytics' place for labels: the path with its last `images` changed to `labels`."""
    parts = list(folder.parts)
    for at in reversed(range(len(parts))):
        if parts[at].lower() == "images":
            names = ("labels", "Labels")
            twins = (Path(*parts[:at], name, *parts[at + 1 :]) for name in names)
            return next(filter(Path.is_dir, twins), None)
    return None
