"""Reading a table of boxes into rows with standard column names, however it was saved."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from frcnn.data.formats.parsing import read_text
from frcnn.data.tree import image_stem
from frcnn.errors import DataError

CORNERS = "xmin", "ymin", "xmax", "ymax"
FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"

_REQUIRED = "filename", "class", *CORNERS
_SIZED = "bboxx", "bboxy", "bboxwidth", "bboxheight"
_SYNONYMS = {
    "filename": ["imagename", "imagepath", "filepath", "file", "image", "path", "imageid"],
    "class": ["classname", "label", "labelname", "category", "name"],
    "difficult": ["iscrowd", "isgroupof"],
    "score": ["confidence"],
    "split": ["subset"],
    "width": ["imagewidth"],
    "height": ["imageheight"],
    **{corner: [short] for corner, short in zip(CORNERS, ["x1", "y1", "x2", "y2"], strict=True)},
}
_HEADERLESS = (
    ("filename", *CORNERS, "class"),  # keras-retinanet
    ("filename", "class", *CORNERS),
    ("filename", "width", "height", "class", *CORNERS),  # TensorFlow
    ("class", *_SIZED, "filename", "width", "height"),  # makesense.ai
)
_TITLE_ROWS = 20

Row = tuple[int, dict[str, str]]


class Table(NamedTuple):
    rows: list[Row]
    """Each with its line number."""
    written: list[str]
    """The header's own names, in lower case and without spaces."""
    sized: bool
    """Whether `xmax` and `ymax` hold the box's width and height."""


def read_table(file: Path) -> Table:
    text = read_text(file)
    try:
        for find in (_named_header, _implied_header):
            for delimiter in ",;\t|":
                lines = _lines(text, delimiter)
                if found := find(lines):
                    header, heading, above = found
                    sized = _SIZED[0] in header and "xmin" not in header
                    renamed = dict(zip(_SIZED, CORNERS, strict=True)) if sized else {}
                    header = [renamed.get(key, key) for key in header]
                    rows = list(_rows(chain(above, lines), header, heading, file))
                    _refuse_unclear_numbers(file, rows, delimiter)
                    return Table(rows, list(map(_plain, heading)), sized)
    except csv.Error as error:
        raise DataError(f"{file}: {error}.") from error
    raise DataError(f"{file} needs a header row with one column each for {', '.join(_REQUIRED)}.")


_Lines = Iterator[tuple[int, list[str]]]
_Header = tuple[list[str], list[str], list[tuple[int, list[str]]]]
"""The standard names, the header row as written, and the rows of data that were read to find it."""


def _lines(text: str, delimiter: str) -> _Lines:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [_unmarked(cell.strip()) for cell in row]):
            yield reader.line_num, cells


def _unmarked(cell: str) -> str:
    """Without the mark that keeps a spreadsheet from running it as a formula."""
    return cell[1:] if cell[:1] == "'" and cell.lstrip("'").startswith(FORMULA_STARTS) else cell


def _plain(cell: str) -> str:
    return re.sub(r"\(.*\)|[^a-z0-9]", "", cell.lower())


def _named_header(lines: _Lines) -> _Header | None:
    for _, cells in islice(lines, _TITLE_ROWS):
        header = list(map(_plain, cells))
        for key, synonyms in _SYNONYMS.items():
            if written := next((name for name in (key, *synonyms) if name in header), None):
                header[header.index(written)] = key
        for box in (CORNERS, _SIZED):
            if all(header.count(key) == 1 for key in ("filename", "class", *box)):
                return header, cells, []
    return None


def _implied_header(lines: _Lines) -> _Header | None:
    """The layout that the first full row has, if it can have only one."""
    above: list[tuple[int, list[str]]] = []
    for line, cells in lines:
        if all(image_stem(cell) == cell for cell in cells):
            if line > _TITLE_ROWS and not above:
                break
            continue  # a title
        above.append((line, cells))
        while not cells[-1]:
            cells = cells[:-1]
        layouts = [keys for keys in _HEADERLESS if _fits(keys, cells)]
        if len(layouts) == 1:
            return list(layouts[0]), [], above
        if len(cells) > 1:
            break
    return None


def _fits(keys: tuple[str, ...], cells: list[str]) -> bool:
    return len(keys) == len(cells) and all(
        image_stem(cell) != cell
        if key == "filename"
        else key == "class" or re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", cell)
        for key, cell in zip(keys, cells, strict=True)
    )


def _rows(lines: _Lines, header: list[str], heading: list[str], file: Path) -> Iterator[Row]:
    for line, cells in lines:
        if cells == heading:
            continue
        if any(cells[len(header) :]):
            raise DataError(
                f"{file}: line {line} has more values than the header. Quote those with commas."
            )
        yield line, dict(zip(header, cells + [""] * len(header), strict=False))


def _refuse_unclear_numbers(file: Path, rows: list[Row], delimiter: str) -> None:
    """1,234 can be a thousand or about one. Another number in the file must settle which."""
    cells = [
        (line, row.get(key, "")) for line, row in rows for key in (*CORNERS, "width", "height")
    ]
    for mark in ",." if delimiter == ";" else ",":
        marked = [(line, cell) for line, cell in cells if mark in cell]
        if marked and all(re.fullmatch(r"[1-9]\d?[.,]\d{3}", cell) for _, cell in marked):
            line, cell = marked[0]
            raise DataError(
                f"{file}: line {line}: {cell!r} could hold a decimal mark or a thousands "
                "separator. Save the numbers with decimal points and no separators."
            )
