"""A table with a row for each box, as from TensorFlow, Roboflow, RetinaNet or Open Images."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from frcnn.data.formats.document import Document, Files, credit, numeral, objects_of
from frcnn.data.formats.parsing import is_set, number, read_lines
from frcnn.data.formats.table import CORNERS, FORMULA_STARTS, Row, read_table
from frcnn.data.labels import Entry, Labels, Shape
from frcnn.data.split_names import split_named
from frcnn.data.tree import Tree
from frcnn.errors import DataError

SUFFIXES = (".csv", ".tsv")
ONE_FILE_PER_IMAGE = False
IMAGES = "images/{split}"
HOLDS_IGNORED = True
HOLDS_CLASSES = False

_SIDES = "width", "height"


def recognises(file: Path, text: str) -> bool:
    image, numbers = r"\.(jpe?g|png|bmp|tiff?|webp)", r"([\s\"]*[,;\t|][\s\"]*-?\d[\d.e+]*){4}"
    headerless = rf"{image}[^\r\n]{{0,200}}?{numbers}|{numbers}[^\r\n]{{0,200}}?{image}"
    return bool(re.search(rf"x[ _-]?min|\bx[ _]?1\b|bbox[ _]?x|{headerless}", text[:4096]))


def read(files: list[Path], tree: Tree, labels: Labels) -> None:
    labels.unit = "line"
    for file in files:
        rows, written, sized = read_table(file)
        images: dict[tuple[str, str], tuple[Entry, list[Shape]]] = {}
        is_open_images = {"imageid", "labelname"} <= set(written)
        names = _open_images_names(tree) if is_open_images else {}
        for line, row in rows:
            if not row["filename"]:
                raise DataError(f"{file}: line {line} names no image.")
            split = split_named(row.get("split", "")) or tree.file_split(file)
            if (key := (row["filename"], split)) not in images:
                width, height = (
                    number(row.get(side) or "0", file, f"line {line}") for side in _SIDES
                )
                images[key] = Entry(file, row["filename"], [split], width, height), []
            row["class"] = names.get(row["class"], row["class"])
            if shape := _shape(file, (line, row), sized):
                images[key][1].append(shape)
        boxes = [(entry, shape.box) for entry, shapes in images.values() for shape in shapes]
        relative = is_open_images and all(max(box) < 2 for _, box in boxes)
        own_sizes = _gives_box_sizes(boxes)
        for entry, shapes in images.values():
            entry.relative = relative
            if own_sizes:
                entry.width = entry.height = 0
            labels.add(entry, shapes)


def _shape(file: Path, numbered: Row, sized: bool) -> Shape | None:
    """None for the row of an image with no objects: blank, or all zeros as in DeepForest's."""
    line, row = numbered
    if not any(row[key] for key in ("class", *CORNERS)):
        return None
    x1, y1, x2, y2 = box = [number(row[key], file, f"line {line}, {key}") for key in CORNERS]
    if not any(box):
        return None
    if not row["class"]:
        raise DataError(f"{file}: line {line} has no class.")
    score = None
    with suppress(DataError):  # only saved detections need one
        score = number(row.get("score"), file, "") if row.get("score") else None
    corners = [x1, y1, x1 + x2, y1 + y2] if sized else box
    return Shape(line, row["class"], corners, is_set(row.get("difficult")), score)


def _gives_box_sizes(boxes: list[tuple[Entry, Sequence[float]]]) -> bool:
    """Whether `width` and `height` are each box's own, and not the image's."""
    firsts = {id(entry): (entry, box) for entry, box in reversed(boxes)}.values()
    return all(
        abs(x2 - x1 - entry.width) <= 1 and abs(y2 - y1 - entry.height) <= 1
        for entry, (x1, y1, x2, y2) in firsts
    ) and any(box[2] > entry.width + 1 or box[3] > entry.height + 1 for entry, box in boxes)


def _open_images_names(tree: Tree) -> dict[str, str]:
    """The names behind codes such as `/m/01yrx`, from the table that comes with the labels."""
    files = (file for file in tree.with_suffix(".csv") if "class" in file.stem.lower())
    rows = (row for file in files for row in csv.reader(read_lines(file)))
    return {row[0]: row[1] for row in rows if len(row) == 2 and row[0].startswith("/")}


def write(document: Document) -> Files:
    text = io.StringIO()
    table = csv.writer(text)
    drafted = ["score", "source"] if document.model else []
    table.writerow(
        ["filename", "width", "height", "class", *CORNERS, "difficult", "split", *drafted]
    )
    for split, samples in document.splits.items():
        for sample in samples:
            image = as_text(str(sample.file)), sample.width, sample.height
            rows = [
                ([as_text(document.classes[label]), *map(numeral, box), int(ignore)], score)
                for label, box, ignore, score in objects_of(sample)
            ]
            for cells, score in rows or [([""] * 6, None)]:
                origin = [score, credit(document.model)] if document.model else []
                table.writerow([*image, *cells, split, *origin])
    yield "annotations.csv", text.getvalue()


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula. The reader takes the mark off again."""
    return f"'{cell}" if cell.lstrip("'").startswith(FORMULA_STARTS) else cell
