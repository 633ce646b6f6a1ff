"""PASCAL VOC: an XML file for each image. Coordinates are taken as written, with no shift."""

import re
from pathlib import Path

from frcnn.data.formats.parsing import is_set, number, read_lines, read_xml
from frcnn.data.labels import Entry, Labels, Shape, enclosing_box, turned_box
from frcnn.data.tree import Tree, split_named
from frcnn.errors import DataError

SUFFIXES = (".xml",)
ONE_FILE_PER_IMAGE = True


def recognises(file: Path, text: str) -> bool:
    return bool(re.search(r"<annotation[\s>/]", text)) and "<annotations" not in text


def read(files: list[Path], tree: Tree, labels: Labels) -> None:
    if tree.source.is_dir():
        _read_lists(files, tree, labels)
    labels.read_each(files, lambda file: _read_file(file, tree, labels))


def _read_lists(files: list[Path], tree: Tree, labels: Labels) -> None:
    """Enter the splits of `ImageSets/Main`, and the classes of CVAT's label map."""
    texts = tree.with_suffix(".txt")
    lists = [
        file
        for file in texts
        if file.parent.name.lower() in ("main", "imagesets")
        and re.fullmatch(r"[a-z]+\d*", file.stem.lower())
        and split_named(file.stem)
    ]
    trains = {file.parent for file in lists if file.stem.lower() == "train"}
    stems = {file.stem for file in files}
    for file in lists:
        if file.stem.lower() != "trainval" or file.parent not in trains:
            names = [re.sub(r"\s+(-?1|0)$", "", line) for line in read_lines(file)]
            tree.enter_list(tree.file_split(file), names)
            for name in names:
                if name not in stems and Path(name).stem not in stems:
                    labels.report(file, f"lists {name!r}, which has no label file", "split")
    for file in texts:
        if file.name.lower() == "labelmap.txt":
            for name in (line.split(":")[0] for line in read_lines(file)):
                if name != "background" and not name.startswith("#"):
                    labels.label(name)


def _read_file(file: Path, tree: Tree, labels: Labels) -> None:
    root = read_xml(file)
    if root.tag != "annotation":
        raise DataError(f"{file}: its root is <{root.tag}>, where VOC has <annotation>.")
    shapes = []
    for index, element in enumerate(root.findall("object"), 1):
        place, corners = f"object {index}", element.find("bndbox")
        name = element.findtext("name", "").strip()
        if corners is not None:
            tags = "xmin", "ymin", "xmax", "ymax"
            box = [number(corners.findtext(tag), file, f"{place}, {tag}") for tag in tags]
        elif (polygon := element.find("polygon")) is not None:
            values = [number(e.text, file, place) for e in polygon.iter() if e.tag[0] in "xy"]
            box = enclosing_box(list(zip(values[::2], values[1::2], strict=False)))
        else:
            raise DataError(f"{file}: {place} has no <bndbox>.")
        if not name:
            raise DataError(f"{file}: {place} has no <name>.")
        attributes = {e.findtext("name"): e.findtext("value") for e in element.iter("attribute")}
        angle = number(attributes.get("rotation") or "0", file, place)
        ignore = is_set(element.findtext("difficult"))
        shapes.append(Shape(index, name, turned_box(box, angle), ignore))
    width, height = (
        number(root.findtext(f"size/{side}", "").strip() or "0", file, side)
        for side in ("width", "height")
    )
    image = root.findtext("filename", "").strip()
    labels.add(Entry(file, image, tree.splits_of(file), width, height, pairing="stem"), shapes)
