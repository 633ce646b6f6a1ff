"""A table with a row for each box, such as TensorFlow's and Roboflow's CSV files."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from frcnn.data.formats.document import Document, Files, credit, numeral, objects_of
from frcnn.data.formats.parsing import is_set, number, read_text
from frcnn.data.labels import Entry, Labels, Shape
from frcnn.data.tree import Tree, split_named
from frcnn.errors import DataError

SUFFIXES = (".csv", ".tsv")
ONE_FILE_PER_IMAGE = False
IMAGES = "images/{split}"
HOLDS_IGNORED = True
HOLDS_CLASSES = False

_CORNERS = "xmin", "ymin", "xmax", "ymax"
_REQUIRED = "filename", "class", *_CORNERS
_SYNONYMS = {
    **dict.fromkeys(["file", "image", "imagename", "imagepath", "path", "imageid"], "filename"),
    **dict.fromkeys(["label", "classname", "labelname", "category", "name"], "class"),
    **dict.fromkeys(["iscrowd", "isgroupof"], "difficult"),
    **dict(zip(["x1", "y1", "x2", "y2"], _CORNERS, strict=True)),
    **{"imagewidth": "width", "imageheight": "height"},
}
_TITLE_ROWS = 20
_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"

_Row = tuple[int, dict[str, str]]


def recognises(file: Path, text: str) -> bool:
    headerless = r"\.(jpe?g|png|bmp|tiff?|webp)\W+(\d[\d.]*[,;\t]){4}"
    return bool(re.search(r"x[ _-]?min|\bx1\b", text[:4096]) or re.search(headerless, text[:4096]))


def read(files: list[Path], tree: Tree, labels: Labels) -> None:
    labels.unit = "line"
    for file in files:
        try:
            delimiter, rows = _table(file)
        except csv.Error as error:
            raise DataError(f"{file}: {error}.") from error
        _refuse_unclear_numbers(file, rows, delimiter)
        images: dict[tuple[str, str], tuple[Entry, list[Shape]]] = {}
        for line, row in rows:
            place = f"line {line}"
            if not row["filename"]:
                raise DataError(f"{file}: {place} names no image.")
            split = split_named(row.get("split", "")) or tree.file_split(file)
            if (key := (row["filename"], split)) not in images:
                width, height = (
                    number(row.get(side) or "0", file, place) for side in ("width", "height")
                )
                images[key] = Entry(file, row["filename"], [split], width, height), []
            if not any(row[key] for key in ("class", *_CORNERS)):
                continue  # an image with no objects
            if not row["class"]:
                raise DataError(f"{file}: {place} has no class.")
            box = [number(row[key], file, f"{place}, {key}") for key in _CORNERS]
            images[key][1].append(Shape(line, row["class"], box, is_set(row.get("difficult"))))
        for entry, shapes in images.values():
            _add(entry, shapes, labels)


def _add(entry: Entry, shapes: list[Shape], labels: Labels) -> None:
    # Some tables give each box's own size under `width` and `height`, not the image's.
    if shapes and abs(shapes[0].box[2] - shapes[0].box[0] - entry.width) <= 1:
        entry.width = entry.height = 0
    labels.add(entry, shapes)


def _table(file: Path) -> tuple[str, list[_Row]]:
    """The delimiter that yields a header, and the rows below that header."""
    text = read_text(file)
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        for cells in islice(reader, _TITLE_ROWS):
            written = [re.sub(r"\(.*\)|[^a-z0-9]", "", cell.lower()) for cell in cells]
            header = [
                _SYNONYMS[key] if key in _SYNONYMS and _SYNONYMS[key] not in written else key
                for key in written
            ]
            if all(header.count(key) == 1 for key in _REQUIRED):
                lines = (
                    (reader.line_num, [_unmarked(cell.strip()) for cell in row]) for row in reader
                )
                return delimiter, list(_rows(lines, header, [cell.strip() for cell in cells], file))
    raise DataError(f"{file} needs a header row with one column each for {', '.join(_REQUIRED)}.")


def _rows(
    lines: Iterator[tuple[int, list[str]]], header: list[str], written: list[str], file: Path
) -> Iterator[_Row]:
    for line, cells in lines:
        if not any(cells) or cells == written:
            continue
        if any(cells[len(header) :]):
            raise DataError(
                f"{file}: line {line} has more values than the header. Quote those with commas."
            )
        yield line, dict(zip(header, cells + [""] * len(header), strict=False))


def _refuse_unclear_numbers(file: Path, rows: list[_Row], delimiter: str) -> None:
    """1,234 can be a thousand or about one. Another number in the file must settle which."""
    cells = [
        (line, row.get(key, "")) for line, row in rows for key in (*_CORNERS, "width", "height")
    ]
    for mark in ",." if delimiter == ";" else ",":
        marked = [(line, cell) for line, cell in cells if mark in cell]
        if marked and all(re.fullmatch(r"[1-9]\d?[.,]\d{3}", cell) for _, cell in marked):
            line, cell = marked[0]
            raise DataError(
                f"{file}: line {line}: {cell!r} could hold a decimal mark or a thousands "
                "separator. Save the numbers with decimal points and no separators."
            )


def write(document: Document) -> Files:
    text = io.StringIO()
    table = csv.writer(text)
    drafted = ["score", "source"] if document.model else []
    table.writerow(
        ["filename", "width", "height", "class", *_CORNERS, "difficult", "split", *drafted]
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
    return f"'{cell}" if cell.lstrip("'").startswith(_FORMULA_STARTS) else cell


def _unmarked(cell: str) -> str:
    return cell.removeprefix("'") if cell.lstrip("'").startswith(_FORMULA_STARTS) else cell
