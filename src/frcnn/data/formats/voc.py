"""PASCAL VOC: an XML file for each image. Coordinates are taken as written, with no shift."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from frcnn.data.formats.document import (
    Document,
    Files,
    credit,
    fill,
    numeral,
    objects_of,
    one_line,
    xml_text,
)
from frcnn.data.formats.image_sets import read_image_sets
from frcnn.data.formats.parsing import is_ignored, is_set, number, read_lines, read_xml
from frcnn.data.labels import Entry, Labels, Shape, enclosing_box, turned_box
from frcnn.data.sample import Sample
from frcnn.data.tree import Tree
from frcnn.errors import DataError

SUFFIXES = (".xml",)
ONE_FILE_PER_IMAGE = True
IMAGES = "JPEGImages"
HOLDS_IGNORED = True
HOLDS_CLASSES = True

_CORNERS = "xmin", "ymin", "xmax", "ymax"
_OUTLINES = "bndbox", "robndbox", "polygon"


def recognises(file: Path, text: str) -> bool:
    return bool(re.search(r"<annotation[\s>/]", text)) and "<annotations" not in text


def read(files: list[Path], tree: Tree, labels: Labels) -> None:
    if tree.source.is_dir():
        read_image_sets(files, tree, labels)
        _read_label_map(tree, labels)
    labels.read_each(files, lambda file: _read_file(file, tree, labels))


def _read_label_map(tree: Tree, labels: Labels) -> None:
    for file in tree.with_suffix(".txt"):
        if file.name.lower() == "labelmap.txt":
            names = [line.rsplit(":", 3)[0] for line in read_lines(file) if line[:2] != "# "]
            if "background" in names:
                names.remove("background")
            for name in names:
                labels.label(name)


def _read_file(file: Path, tree: Tree, labels: Labels) -> None:
    root = read_xml(file)
    if root.tag != "annotation":
        raise DataError(f"{file}: its root is <{root.tag}>, where VOC has <annotation>.")
    # Most tools put objects at the top. Some wrap them in a list, or call them items.
    holders = (e for e in root.iter() if any(child.tag in _OUTLINES for child in e))
    elements = [element for element in root.findall("object") if len(element)]
    elements = elements or [element for element in holders if element.tag != "part"]
    shapes = [_shape(element, index, file) for index, element in enumerate(elements, 1)]
    width, height = (
        number(root.findtext(f"size/{side}", "").strip() or "0", file, side)
        for side in ("width", "height")
    )
    image = root.findtext("filename", "").strip()
    entry = Entry(file, image, tree.splits_of(file), width, height, pairing="stem")
    entry.shown_upright = root.findtext("owner/name", "").lower() == "label studio"
    labels.add(entry, shapes)


def _shape(element: Element, index: int, file: Path) -> Shape:
    place, name = f"object {index}", element.findtext("name", "").strip()

    def values(parent: Element, *tags: str) -> list[float]:
        return [number(parent.findtext(tag), file, f"{place}, {tag}") for tag in tags]

    attributes = {e.findtext("name", ""): e.findtext("value") for e in element.iter("attribute")}
    angle = number(attributes.get("rotation") or "0", file, place)
    if (corners := element.find("bndbox")) is not None:
        box = values(corners, *_CORNERS)
    elif (turned := element.find("robndbox")) is not None:  # roLabelImg
        x, y, width, height, radians = values(turned, "cx", "cy", "w", "h", "angle")
        box, angle = (
            [x - width / 2, y - height / 2, x + width / 2, y + height / 2],
            math.degrees(radians),
        )
    elif (polygon := element.find("polygon")) is not None:
        points = [number(e.text, file, place) for e in polygon.iter() if e.tag[0] in "xy"]
        box = enclosing_box(list(zip(points[::2], points[1::2], strict=False)))
    else:
        raise DataError(f"{file}: {place} has no <bndbox>.")
    if not name:
        raise DataError(f"{file}: {place} has no <name>.")
    ignore = is_set(element.findtext("difficult")) or is_ignored(attributes)
    score = values(element, "score")[0] if element.findtext("score") else None
    return Shape(index, name, turned_box(box, angle), ignore, score)


def write(document: Document) -> Files:
    names = ["background", *map(one_line, document.classes)]
    yield "labelmap.txt", "# label:color_rgb:parts:actions\n" + "".join(f"{n}:::\n" for n in names)
    for split, samples in document.splits.items():
        yield f"ImageSets/Main/{split}.txt", "".join(f"{s.path.stem}\n" for s in samples)
        for sample in samples:
            text = label_text(sample, document.classes, document.model)
            yield f"Annotations/{sample.path.stem}.xml", text


def label_text(sample: Sample, classes: Sequence[str], model: str | None = None) -> str:
    """One image's file. A model's boxes are in whole pixels, as LabelImg's are."""
    root = fill(Element("annotation"), filename=sample.path.name)
    if model:
        fill(SubElement(root, "source"), annotation=credit(model))
    fill(SubElement(root, "size"), width=sample.width, height=sample.height, depth=3)
    for label, (x1, y1, x2, y2), ignore, score in objects_of(sample, 0 if model else 3):
        if model:
            x1, y1 = min(x1, sample.width - 1), min(y1, sample.height - 1)
            x2, y2 = max(x2, x1 + 1), max(y2, y1 + 1)
        item = SubElement(root, "object")
        fill(item, name=classes[label], pose="Unspecified", truncated=0, difficult=int(ignore))
        fill(item, **{} if score is None else {"score": score})
        corners = dict(zip(_CORNERS, map(numeral, (x1, y1, x2, y2)), strict=True))
        fill(SubElement(item, "bndbox"), **corners)
    return xml_text(root)
