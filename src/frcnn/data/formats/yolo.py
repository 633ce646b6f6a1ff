"""YOLO: a text file for each image, with boxes and polygons as fractions of its size."""

import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import yaml

from frcnn.data.formats.document import Document, Files, credit, one_line
from frcnn.data.formats.parsing import number, read_lines, read_text, read_yaml
from frcnn.data.labels import MAX_CLASSES, Entry, Labels, Shape, enclosing_box
from frcnn.data.sample import Sample
from frcnn.data.tree import Tree, fold, is_image, path_parts, split_named, walk
from frcnn.errors import DataError

SUFFIXES = (".txt", ".yaml", ".yml", ".names")
ONE_FILE_PER_IMAGE = True
IMAGES = "images/{split}"
HOLDS_IGNORED = False
HOLDS_CLASSES = True

_CLASS_FILES = re.compile(r"classes\.txt|.*\.names")
_NOT_LABELS = re.compile(r"classes|(readme|licen[cs]e|requirements|notes?)\b.*")

_Places = str | list[str]


class _Description(msgspec.Struct):
    names: list[str] | dict[int, str] | None = None
    nc: int | None = None
    kpt_shape: tuple[int, int] | None = None
    path: str = ""
    train: _Places = ""
    val: _Places = ""
    valid: _Places = ""
    validation: _Places = ""
    test: _Places = ""


def recognises(file: Path, text: str) -> bool:
    if file.suffix.lower() in (".yaml", ".yml"):
        return bool(re.search(r"""(^|[{,\r])\s*["']?(names|nc)["']?\s*:""", text, re.MULTILINE))
    return file.suffix.lower() == ".txt" and any(map(_is_row, text.strip().splitlines()[:5]))


def read(files: list[Path], tree: Tree, labels: Labels) -> None:
    labels.unit = "line"
    descriptions = [file for file in files if file.suffix.lower() in (".yaml", ".yml")]
    if len(descriptions) > 1:
        raise DataError(
            f"Both {descriptions[0]} and {descriptions[1]} describe a dataset. "
            "Name the one you mean instead of the folder."
        )
    description = _read_description(descriptions[0], tree, labels) if descriptions else None
    single = tree.source.suffix.lower() == ".txt" and tree.source.is_file()
    texts = [tree.source] if single else _label_files(files, tree, labels, lists=not description)
    names = _class_names(description, tree)
    for name in (names or {}).values():
        labels.label(name)
    if names is None:
        labels.report(
            tree.root,
            "has no data.yaml or classes.txt, so classes go by their numbers",
            "class name",
        )
    pose = description.kpt_shape if description else None
    labels.read_each(texts, lambda file: _read_file(file, names, pose, tree, labels))


def _read_description(file: Path, tree: Tree, labels: Labels) -> _Description:
    content = read_yaml(file)
    if isinstance(content, dict):
        content = {str(k).lower(): v for k, v in content.items() if v not in ("", "null", "~")}
    try:
        description = msgspec.convert(content, _Description, strict=False)
    except msgspec.ValidationError as error:
        raise DataError(f"{file}: {error}.") from error
    count = description.nc or 0
    if count > MAX_CLASSES or (description.names and count and count != len(description.names)):
        raise DataError(
            f"{file}: nc is {count}, but it names {len(description.names or ())} classes."
        )
    for key in ("train", "val", "valid", "validation", "test"):
        split, places = split_named(key) or key, getattr(description, key)
        for written in filter(None, [places] if isinstance(places, str) else places):
            place = _locate(written, description.path, file.parent, tree)
            if place is None and split != "test":
                raise DataError(
                    f"{file}: cannot find its {key} split, {written!r}. Correct the path."
                )
            if place is None:
                labels.report(file, f"names a test split, {written!r}, that is not there", "split")
            elif place.is_file():
                tree.enter_list(split, read_lines(place))
            else:
                tree.enter_folder(split, place)
            if place and not place.is_relative_to(tree.root):
                labels.image_folders.append(place if place.is_dir() else place.parent)
    return description


def _locate(written: str, prefix: str, base: Path, tree: Tree) -> Path | None:
    """The longest ending of a path that exists beside the description, else the path itself."""
    parts = [part for part in path_parts(written) if part not in (".", "..")]
    inside = {file for file in tree.with_suffix(".txt") if fold(file.name) in parts[-1:]}
    inside |= {
        above for folder in {f.parent for f in tree.files} for above in (folder, *folder.parents)
    }
    by_name = {tuple(path_parts(p.relative_to(base))): p for p in inside if p.is_relative_to(base)}
    parts = [*path_parts(prefix), *parts]
    for start in range(len(parts)):
        ending = tuple(parts[start:])
        as_labels = tuple("labels" if part == "images" else part for part in ending)
        # `val/images` must not shrink to an `images` folder that holds every split.
        whole = split_named(*ending) == split_named(*parts[-2:]) or not split_named(*parts[-2:])
        if whole and (found := by_name.get(ending) or by_name.get(as_labels)):
            return found
    place = base / prefix / written
    try:
        return (
            place.resolve() if not written.startswith(("//", "\\\\")) and place.exists() else None
        )
    except (OSError, ValueError):
        return None


def _label_files(files: list[Path], tree: Tree, labels: Labels, *, lists: bool) -> list[Path]:
    """The files that label an image. Darknet's lists of images are entered as splits instead."""
    candidates = tree.with_suffix(".txt") if tree.source.is_file() else files
    for folder in labels.image_folders:
        parts = ["labels" if part == "images" else part for part in folder.parts]
        candidates = [*candidates, *walk(Path(*parts) if Path(*parts).is_dir() else folder)]
    stems = {fold(file.stem) for file in tree.files if is_image(file)}
    likely, found = set(candidates), []
    for file in dict.fromkeys([*candidates, *tree.with_suffix(".txt")]):
        stem = fold(file.stem)
        if file.suffix.lower() != ".txt":
            continue
        if stem == "classes" and not all(map(_is_row, read_lines(file))):
            continue
        if stem not in stems and re.fullmatch(r"[a-z]+\d*", stem) and (split := split_named(stem)):
            if lists:
                tree.enter_list(split, read_lines(file))
        elif stem in stems or (file in likely and not _NOT_LABELS.fullmatch(stem)):
            found.append(file)
    return found


def _class_names(description: _Description | None, tree: Tree) -> dict[int, str] | None:
    if description and description.names:
        names = description.names
        return dict(sorted(names.items()) if isinstance(names, dict) else enumerate(names))
    files = [file for file in tree.files if _CLASS_FILES.fullmatch(file.name.lower())]
    files = files or [file for file in [tree.root.parent / "classes.txt"] if file.is_file()]
    lists = sorted(((_read_names(file), file) for file in files), key=lambda pair: -len(pair[0]))
    for other, file in lists[1:]:
        if other != lists[0][0][: len(other)]:
            raise DataError(f"{lists[0][1]} and {file} list different classes. Make them agree.")
    if lists:
        return dict(enumerate(lists[0][0]))
    return {n: str(n) for n in range(description.nc)} if description and description.nc else None


def _read_names(file: Path) -> list[str]:
    names = [line for line in read_lines(file) if not line.startswith("# ")]
    if names and re.fullmatch(r"(class(es)?|labels?|(class.)?names?):?", names[0].lower()):
        raise DataError(f"{file}: {names[0]!r} looks like a heading. List only the class names.")
    return names


def _fields(line: str) -> list[str]:
    """Commas are decimal marks where something else separates the values."""
    fields = [field.strip(",") for field in re.split(r"[\s;]+", line) if field.strip(",")]
    return fields if len(fields) != 1 else fields[0].split(",")


def _is_row(line: str) -> bool:
    fields = _fields(line)
    return len(fields) >= 5 and all(re.fullmatch(r"-?[\d.,]+(e[-+]?\d+)?", f) for f in fields)


def _read_file(
    file: Path,
    names: dict[int, str] | None,
    pose: tuple[int, int] | None,
    tree: Tree,
    labels: Labels,
) -> None:
    shapes = []
    for index, line in enumerate(read_text(file).splitlines(), 1):
        fields, place = _fields(line.partition("#")[0]), f"line {index}"
        if not fields:
            continue
        label, *values = (number(field, file, place) for field in fields)
        if not (label.is_integer() and (label in names if names else 0 <= label < MAX_CLASSES)):
            raise DataError(
                f"{file}: {place}: there is no class {fields[0]}. Check the class list."
            )
        # A sixth value is a score or a track id, and a pose row is a box with keypoints after it.
        if len(values) in (4, 5) or (pose and len(values) == 4 + pose[0] * pose[1]):
            x, y, width, height = values[:4]
            box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        elif len(values) >= 6 and len(values) % 2 == 0:
            box = enclosing_box(list(zip(values[::2], values[1::2], strict=True)))
        else:
            raise DataError(
                f"{file}: {place} has {len(fields)} values; a box has 5, and a polygon a class "
                "and three or more pairs. For poses, give kpt_shape in data.yaml."
            )
        shapes.append(Shape(index, names[int(label)] if names else str(int(label)), box))
    labels.add(Entry(file, "", tree.splits_of(file), pairing="stem", relative=True), shapes)


def write(document: Document) -> Files:
    description = {split: IMAGES.format(split=split) for split in document.splits}
    names = {"nc": len(document.classes), "names": dict(enumerate(document.classes))}
    text = yaml.safe_dump(description | names, allow_unicode=True, sort_keys=False)
    yield "data.yaml", (f"# {one_line(credit(document.model))}\n" if document.model else "") + text
    yield "classes.txt", class_text(document.classes)
    for split, samples in document.splits.items():
        for sample in samples:
            yield f"labels/{split}/{sample.path.stem}.txt", label_text(sample)


def class_text(classes: Sequence[str]) -> str:
    return "".join(f"{one_line(name)}\n" for name in classes)


def label_text(sample: Sample) -> str:
    """One image's file. It has no scores, since labelling tools refuse a sixth value."""
    corners = sample.boxes[~sample.ignore] / np.tile((sample.width, sample.height), 2)
    rows = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    return "".join(
        f"{label} {' '.join(f'{value:.6f}' for value in row)}\n"
        for label, row in zip(sample.labels[~sample.ignore], rows.tolist(), strict=True)
    )
