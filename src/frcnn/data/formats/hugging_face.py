"""A Hugging Face image folder: `metadata.jsonl`, with a line for each image and COCO's boxes."""

import math
from pathlib import Path
from typing import Any

import msgspec

from frcnn.data.formats.class_list import read_class_list
from frcnn.data.formats.parsing import is_ignored, read_json_lines
from frcnn.data.labels import Entry, Labels, Shape
from frcnn.data.tree import Tree
from frcnn.errors import DataError

SUFFIXES = (".jsonl",)
ONE_FILE_PER_IMAGE = False

_BOX_KEYS = "bbox", "bboxes", "boxes"
_CLASS_KEYS = "category_name", "category", "categories", "label", "labels", "category_id"


class _Line(msgspec.Struct):
    file_name: str
    objects: dict[str, list[Any]] | list[dict[str, Any]] | None
    width: float | None = None
    height: float | None = None
    image_id: int | str | None = None


def recognises(file: Path, text: str) -> bool:
    return '"file_name"' in text and '"objects"' in text


def read(files: list[Path], tree: Tree, labels: Labels) -> None:
    names = read_class_list(tree)
    for name in names or ():
        labels.label(name)
    for file in files:
        for number, line in read_json_lines(file, _Line):
            try:
                shapes = [_shape(n, row, names) for n, row in enumerate(_rows(line), 1)]
            except ValueError as error:
                raise DataError(f"{file}: line {number}: {error}.") from error
            size = line.width or 0, line.height or 0
            entry = Entry(file, line.file_name, [tree.file_split(file)], *size, line.image_id)
            labels.add(entry, shapes)
    if labels.classes and not names and all(map(str.isdigit, labels.classes)):
        labels.report(tree.root, "has no classes.txt, so classes go by their numbers", "class name")


def _rows(line: _Line) -> list[dict[str, Any]]:
    """Objects come as a list for each field, or as a dictionary each."""
    if not isinstance(line.objects, dict):
        return line.objects or []
    columns = {key: values for key, values in line.objects.items() if values}
    if len(set(map(len, columns.values()))) > 1:
        raise ValueError(f"its lists {', '.join(columns)} differ in length")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _shape(number: int, row: dict[str, Any], names: list[str] | None) -> Shape:
    box, label = (
        next((row[k] for k in keys if k in row), None) for keys in (_BOX_KEYS, _CLASS_KEYS)
    )
    if box is None or not isinstance(label, str | int):
        raise ValueError(f"object {number} needs a bbox and a category")
    x, y, width, height = msgspec.convert(box, tuple[float, float, float, float], strict=False)
    if isinstance(label, int) and names:
        if not 0 <= label < len(names):
            raise ValueError(f"the class list has no class {label}")
        label = names[label]
    # Some sets hold corners instead, which their areas give away.
    area = row["area"] if isinstance(row.get("area"), int | float) else math.nan
    fits = [
        math.isclose(area, a, rel_tol=1e-3) for a in (width * height, (width - x) * (height - y))
    ]
    corners = (x, y, width, height) if fits == [False, True] else (x, y, x + width, y + height)
    return Shape(number, str(label), corners, is_ignored(row))
