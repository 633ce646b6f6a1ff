"""What `detect` saves as `detections.jsonl`, and as COCO results that carry their names."""

from collections import defaultdict
from pathlib import Path

import msgspec

from frcnn.data.formats.parsing import read_json, read_json_lines
from frcnn.data.labels import Entry, Labels, Shape
from frcnn.data.tree import Tree

SUFFIXES = (".jsonl", ".json")
ONE_FILE_PER_IMAGE = False


class _Detection(msgspec.Struct):
    name: str
    score: float
    box: tuple[float, float, float, float]


class _Line(msgspec.Struct):
    source: str
    width: float
    height: float
    detections: list[_Detection]


class _Result(msgspec.Struct, gc=False):
    file_name: str
    category_name: str
    bbox: tuple[float, float, float, float]
    score: float


def recognises(file: Path, text: str) -> bool:
    if file.suffix.lower() == ".json":
        keys = '"file_name"', '"category_name"', '"score"'
        return text.lstrip().startswith("[") and all(key in text for key in keys)
    return '"source"' in text and '"detections"' in text


def read(files: list[Path], tree: Tree, labels: Labels) -> None:
    lines = [file for file in files if file.suffix.lower() != ".json"]
    for file in lines:
        for _, line in read_json_lines(file, _Line):
            found = enumerate(line.detections, 1)
            entry = Entry(file, line.source, [tree.file_split(file)], line.width, line.height)
            labels.add(entry, [Shape(n, d.name, d.box, score=d.score) for n, d in found])
    # One run can save both, and the lines also have the images in which nothing was found.
    for file in (
        file for file in files if file.with_suffix(".jsonl") not in lines and file not in lines
    ):
        images = defaultdict(list)
        for number, result in enumerate(read_json(file, list[_Result]), 1):
            x, y, width, height = result.bbox
            box = x, y, x + width, y + height
            images[result.file_name].append(
                Shape(number, result.category_name, box, score=result.score)
            )
        for name, shapes in images.items():
            labels.add(Entry(file, name, [tree.file_split(file)]), shapes)
