"""KITTI: a text file for each image, with a class name and a pixel box among a row's 3D values."""

import re
from pathlib import Path

from frcnn.data.formats.image_sets import read_image_sets
from frcnn.data.formats.parsing import number, read_text
from frcnn.data.labels import Entry, Labels, Shape
from frcnn.data.tree import Tree
from frcnn.errors import DataError

SUFFIXES = (".txt",)
ONE_FILE_PER_IMAGE = True

_NUMBER = r"[-+]?[\d.,]+(?:e[-+]?\d+)?"
# A name may have spaces, so the numbers are counted from the end. A fifteenth is a score.
_ROW = re.compile(rf"(\S.{{0,200}}?)((?:\s+{_NUMBER}){{14,15}})", re.IGNORECASE)


def recognises(file: Path, text: str) -> bool:
    row = _ROW.fullmatch(text.strip()[:1000].splitlines()[0].strip()) if text.strip() else None
    return bool(row and re.search("[a-z]", row[1]) and ":" not in row[1])


def read(files: list[Path], tree: Tree, labels: Labels) -> None:
    labels.unit = "line"
    if tree.source.is_dir():
        read_image_sets(files, tree, labels)
    labels.read_each(files, lambda file: _read_file(file, tree, labels))


def _read_file(file: Path, tree: Tree, labels: Labels) -> None:
    shapes = []
    for index, line in enumerate(read_text(file).splitlines(), 1):
        if not line.strip():
            continue
        if not (row := _ROW.fullmatch(line.strip())):
            raise DataError(f"{file}: line {index} is not a class name and 14 numbers.")
        name, values = row[1], [number(value, file, f"line {index}") for value in row[2].split()]
        if len(values) == 15 and values[0] > 1:  # the name ends in a number, as in `class 2`
            name, values = f"{name} {row[2].split()[0]}", values[1:]
        score = values[14] if len(values) == 15 else None
        shapes.append(
            Shape(index, None if name.lower() == "dontcare" else name, values[3:7], score=score)
        )
    labels.add(Entry(file, "", tree.splits_of(file), pairing="stem"), shapes)
