"""LabelMe: a JSON file for each image, which may hold the image too."""

import math
from pathlib import Path

import msgspec

from frcnn.data.formats.document import Document, Files, credit, json_text, objects_of
from frcnn.data.formats.parsing import is_ignored, read_json
from frcnn.data.labels import Entry, Labels, Shape, enclosing_box
from frcnn.data.tree import Tree

SUFFIXES = (".json",)
ONE_FILE_PER_IMAGE = True
IMAGES = "{split}"
HOLDS_IGNORED = True
HOLDS_CLASSES = False


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: bool = False
    flags: object = None
    score: float | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str = ""
    image_data: bytes | None = None
    image_width: float | None = None
    image_height: float | None = None


def recognises(file: Path, text: str) -> bool:
    return '"shapes"' in text and any(
        key in text for key in ('"imagepath"', '"imagedata"', '"points"')
    )


def read(files: list[Path], tree: Tree, labels: Labels) -> None:
    labels.unit = "shape"
    labels.read_each(files, lambda file: _read_file(file, tree, labels))


def _read_file(file: Path, tree: Tree, labels: Labels) -> None:
    content = read_json(file, _File)
    size = content.image_width or 0, content.image_height or 0
    entry = Entry(file, content.image_path, tree.splits_of(file), *size)
    entry.pairing = "embedded" if content.image_data else "stem"
    objects: dict[object, Shape] = {}
    for index, shape in enumerate(content.shapes, 1):
        points = shape.points
        if shape.shape_type in ("point", "points", "line", "linestrip"):
            labels.skip_shape(entry, f"shape {index} is a {shape.shape_type}, with no area")
            continue
        if not str(shape.label).strip():
            labels.drop_shape(entry, f"shape {index} has no label")
            continue
        if shape.label == "_background_":  # its name for a hole in another shape
            continue
        if shape.shape_type == "circle" and len(points) == 2:
            (x, y), radius = points[0], math.dist(*points)
            points = [(x - radius, y - radius), (x + radius, y + radius)]
        key = index if shape.group_id is None else (shape.label, shape.group_id)
        if key in objects:
            x1, y1, x2, y2 = objects[key].box
            points = [*points, (x1, y1), (x2, y2)]
        name = None if shape.label == "__ignore__" else str(shape.label)
        ignore = shape.difficult or (isinstance(shape.flags, dict) and is_ignored(shape.flags))
        objects[key] = Shape(index, name, enclosing_box(points), ignore, shape.score)
    labels.add(entry, objects.values())


def write(document: Document) -> Files:
    for split, samples in document.splits.items():
        for sample in samples:
            shapes: list[dict[str, object]] = [
                {
                    "label": document.classes[label],
                    "points": [box[:2], box[2:]],
                    "group_id": None,
                    "description": credit(document.model) if document.model else "",
                    "shape_type": "rectangle",
                    "flags": {},
                    "difficult": ignore,
                    "score": score,
                }
                for label, box, ignore, score in objects_of(sample)
            ]
            content: dict[str, object] = {
                "version": "5.5.0",
                "flags": {},
                "shapes": shapes,
                "imagePath": sample.file,
                "imageData": None,
                "imageHeight": sample.height,
                "imageWidth": sample.width,
            }
            yield f"{split}/{sample.path.stem}.json", json_text(content, 2)
