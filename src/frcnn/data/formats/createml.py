"""Apple's Create ML JSON: a list of images, whose boxes have a centre and a size in pixels."""

import re
from pathlib import Path

import msgspec

from frcnn.data.formats.parsing import read_json
from frcnn.data.labels import Entry, Labels, Shape
from frcnn.data.tree import Tree, image_stem, path_parts

SUFFIXES = (".json",)
ONE_FILE_PER_IMAGE = False


class _Box(msgspec.Struct):
    x: float
    y: float
    width: float
    height: float


class _Object(msgspec.Struct):
    label: str | int
    coordinates: _Box


class _Image(msgspec.Struct):
    image: str = ""
    imagefilename: str = ""
    annotations: list[_Object] = []
    annotation: list[_Object] = []


def recognises(file: Path, text: str) -> bool:
    keys = set(
        re.findall(r'"(image|imagefilename|annotations?|data|result|coordinates)"\s*:', text)
    )
    has_own = keys & {"image", "imagefilename"} and keys & {"annotation", "annotations"}
    is_empty = not re.search(r'"annotations?"\s*:\s*\[\s*[^\s\]]', text)
    return (
        text.lstrip().startswith("[")
        and bool(has_own and not keys & {"data", "result"})
        and ("coordinates" in keys or is_empty)
    )


def read(files: list[Path], tree: Tree, labels: Labels) -> None:
    for file in files:
        images = read_json(file, list[_Image])
        for image in images:
            name = image.image or image.imagefilename
            # LabelImg writes a file for each image, whose name says nothing about splits.
            stems = [image_stem(part) for part in (*path_parts(name)[-1:], *path_parts(file.stem))]
            is_own = len(images) == 1 and len(set(stems)) == 1
            splits = tree.splits_of(file) if is_own else [tree.file_split(file)]
            objects = enumerate(image.annotations + image.annotation, 1)
            shapes = [Shape(n, str(item.label), _corners(item.coordinates)) for n, item in objects]
            labels.add(Entry(file, name, splits), shapes)


def _corners(box: _Box) -> list[float]:
    across, down = box.width / 2, box.height / 2
    return [box.x - across, box.y - down, box.x + across, box.y + down]
