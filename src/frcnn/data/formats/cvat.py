"""CVAT for images: one XML file for a task or a project."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from frcnn.data.formats.document import Document, Files, credit, fill, numeral, objects_of, xml_text
from frcnn.data.formats.parsing import is_ignored, number, read_xml
from frcnn.data.labels import Entry, Labels, Shape, ellipse_box, enclosing_box, turned_box
from frcnn.data.split_names import split_named
from frcnn.data.tree import Tree
from frcnn.errors import DataError

SUFFIXES = (".xml",)
ONE_FILE_PER_IMAGE = False
IMAGES = "images/{split}"
HOLDS_IGNORED = True
HOLDS_CLASSES = True

_CORNERS = "xtl", "ytl", "xbr", "ybr"
_ATTRIBUTES = ("difficult", "checkbox", "false", "false"), ("score", "text", "", "")


def recognises(file: Path, text: str) -> bool:
    return bool(re.search(r"<annotations[\s>]", text))


def read(files: list[Path], tree: Tree, labels: Labels) -> None:
    for file in files:
        root = read_xml(file)
        if root.find("track") is not None:
            raise DataError(f"{file} holds video tracks. Export it as 'CVAT for images' instead.")
        if root.find("image") is None and root.find(".//box") is not None:
            raise DataError(
                f"{file} has boxes outside any <image>. Export it as 'CVAT for images'."
            )
        for label in root.iterfind("meta/*/labels/label"):
            if (name := label.findtext("name", "").strip()) and label.findtext("type") != "tag":
                labels.label(name)
        for image in root.iterfind("image"):
            _read_image(
                image, file, split_named(image.get("subset", "")) or tree.file_split(file), labels
            )


def _read_image(image: Element, file: Path, split: str, labels: Labels) -> None:
    name = image.get("name", "")
    width, height = (number(image.get(side) or "0", file, name) for side in ("width", "height"))
    entry, shapes = Entry(file, name, [split], width, height), []
    for index, element in enumerate((e for e in image if e.tag != "tag"), 1):
        place = f"{name}, object {index}"
        box = _box(element, file, place)
        if box is None:
            labels.skip_shape(entry, f"{place} is a {element.tag}, which has no box")
        elif label := element.get("label", "").strip():
            flags = {item.get("name", ""): item.text for item in element.iterfind("attribute")}
            shapes.append(Shape(index, label, box, is_ignored(flags)))
        else:
            raise DataError(f"{file}: {place} has no label.")
    labels.add(entry, shapes)


def _box(element: Element, file: Path, place: str) -> Sequence[float] | None:
    def values(*keys: str) -> list[float]:
        return [number(element.get(key), file, f"{place}, {key}") for key in keys]

    angle = number(element.get("rotation") or "0", file, place)
    if not math.isfinite(angle):
        return [math.nan] * 4
    match element.tag:
        case "box":
            return turned_box(values(*_CORNERS), angle)
        case "polygon":
            pairs = [point.partition(",")[::2] for point in element.get("points", "").split(";")]
            return enclosing_box([[number(value, file, place) for value in xy] for xy in pairs])
        case "ellipse":
            x, y, rx, ry = values("cx", "cy", "rx", "ry")
            return ellipse_box(x, y, rx, ry, angle)
        case "mask":
            left, top, width, height = values("left", "top", "width", "height")
            return left, top, left + width, top + height
    return None


def write(document: Document) -> Files:
    root = fill(Element("annotations"), version="1.1")
    project = fill(
        SubElement(SubElement(root, "meta"), "project"), subsets="\n".join(document.splits)
    )
    fill(project, name=credit(document.model) if document.model else "dataset")
    declared = SubElement(project, "labels")
    for name in document.classes:
        label = fill(SubElement(declared, "label"), name=name, type="rectangle")
        attributes = SubElement(label, "attributes")
        for key, kind, default, values in _ATTRIBUTES[: 1 + bool(document.model)]:
            attribute = fill(SubElement(attributes, "attribute"), name=key, mutable="False")
            fill(attribute, input_type=kind, default_value=default, values=values)
    source = "auto" if document.model else "manual"
    for split, samples in document.splits.items():
        for id, sample in enumerate(samples):
            frame = {"id": id, "name": sample.file, "width": sample.width, "height": sample.height}
            image = SubElement(root, "image", {k: str(v) for k, v in frame.items()}, subset=split)
            for index, corners, ignore, score in objects_of(sample):
                box = SubElement(image, "box", label=document.classes[index], source=source)
                box.attrib.update(zip(_CORNERS, map(numeral, corners), strict=True))
                box.attrib.update(occluded="0", z_order="0")
                if ignore:
                    SubElement(box, "attribute", name="difficult").text = "true"
                if score is not None:
                    SubElement(box, "attribute", name="score").text = str(score)
    yield "annotations.xml", '<?xml version="1.0" encoding="utf-8"?>\n' + xml_text(root)
