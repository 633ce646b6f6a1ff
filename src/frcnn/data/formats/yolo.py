"""YOLO: a text file for each image, with boxes and polygons as fractions of its size."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml

from frcnn.data.formats.class_list import read_class_list
from frcnn.data.formats.data_yaml import Description, read_description
from frcnn.data.formats.document import Document, Files, credit, one_line
from frcnn.data.formats.parsing import glimpse, number, read_lines, read_text
from frcnn.data.labels import MAX_CLASSES, Entry, Labels, Shape, enclosing_box
from frcnn.data.sample import Sample
from frcnn.data.split_names import split_named
from frcnn.data.tree import Tree, fold, image_stem, is_image, path_parts
from frcnn.errors import DataError

SUFFIXES = (".txt", ".yaml", ".yml")
ONE_FILE_PER_IMAGE = True
IMAGES = "images/{split}"
HOLDS_IGNORED = False
HOLDS_CLASSES = True

_NOT_LABELS = re.compile(r"classes|(readme|licen[cs]e|requirements|notes?)\b.*")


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
    description = read_description(descriptions[0], tree, labels) if descriptions else None
    single = tree.source.suffix.lower() == ".txt" and tree.source.is_file()
    texts = [tree.source] if single else _label_files(files, tree, lists=not description)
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


def _label_files(files: list[Path], tree: Tree, *, lists: bool) -> list[Path]:
    """The files that label an image. Darknet's lists of images are entered as splits instead."""
    texts = tree.with_suffix(".txt")
    likely = set(texts if tree.source.is_file() else files).intersection(texts)
    likely |= {
        file for file in texts if tree.has_lists and "labels" in path_parts(file.parent)[-2:]
    }
    stems = {fold(file.stem) for file in tree.files if is_image(file)}
    found = []
    for file in sorted(texts, key=lambda file: file not in likely):
        stem = fold(file.stem)
        if stem == "classes" and not all(map(_is_row, read_lines(file))):
            continue
        if stem in stems:
            found.append(file)
        elif (split := _listed_split(file)) is not None:
            if lists and split:
                tree.enter_list(split, read_lines(file))
        elif file in likely and not _NOT_LABELS.fullmatch(stem):
            found.append(file)
    return found


def _listed_split(file: Path) -> str | None:
    """The split of a list of images: empty if it names none, and None for any other file."""
    split, first = split_named(file.stem), glimpse(file).strip().partition("\n")[0].strip()
    if image_stem(first) != first:
        return split or ""
    is_list = re.fullmatch(
        r"[a-z]+" if not first else r"[a-z]+\d*", fold(file.stem)
    ) and not _is_row(first)
    return split if is_list else None


def _class_names(description: Description | None, tree: Tree) -> dict[int, str] | None:
    names = (description and description.names) or read_class_list(tree)
    if names:
        return dict(sorted(names.items()) if isinstance(names, dict) else enumerate(names))
    return {n: str(n) for n in range(description.nc)} if description and description.nc else None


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
        name = names[int(label)] if names else str(int(label))
        shapes.append(Shape(index, name, box))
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
