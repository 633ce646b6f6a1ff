"""frcnn's own `detections.jsonl`: a line for each image, as `detect --json` prints it."""

from pathlib import Path

import msgspec

from frcnn.data.formats.parsing import read_json_lines
from frcnn.data.labels import Entry, Labels, Shape
from frcnn.data.tree import Tree

SUFFIXES = (".jsonl",)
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


def recognises(file: Path, text: str) -> bool:
    return '"source"' in text and '"detections"' in text


def read(files: list[Path], tree: Tree, labels: Labels) -> None:
    for file in files:
        for _, line in read_json_lines(file, _Line):
            found = enumerate(line.detections, 1)
            entry = Entry(file, line.source, [tree.file_split(file)], line.width, line.height)
            labels.add(entry, [Shape(n, d.name, d.box, score=d.score) for n, d in found])
