"""Writing detections: pictures, videos, tables and label files. Nothing is ever overwritten."""

import csv
import json
import os
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Self
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from frcnn.data.results import to_results
from frcnn.detections import Detections
from frcnn.files import atomic_path, first_free, write_text
from frcnn.media.draw import draw
from frcnn.media.video import is_camera, is_video, video_writer

Record = dict[str, Any]


class Saver:
    """Outputs mirror the inputs' folders. A name that is taken gets a number."""

    def __init__(
        self, out: Path, kinds: Collection[str], sources: Sequence[Path], classes: Sequence[str]
    ) -> None:
        self.out, self.kinds, self.classes = out, kinds, classes
        self.written: list[Path] = []
        self._taken: set[Path] = set()
        self._base = Path(os.path.commonpath([_absolute(source).parent for source in sources]))
        self._with_lines = "jsonl" in kinds or (bool(kinds) and any(map(is_video, sources)))
        self._tables: dict[str, IO[str]] = {}
        self._stack = ExitStack()
        self._drawing: deque[Future[None]] = deque()
        self._results = 0

    def __enter__(self) -> Self:
        wanted = {
            "jsonl": self._with_lines,
            "csv": "csv" in self.kinds,
            "json": "coco" in self.kinds,
        }
        for suffix in (suffix for suffix, on in wanted.items() if on):
            scratch = self._stack.enter_context(
                atomic_path(self._free(Path(f"detections.{suffix}")))
            )
            file = scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="")
            self._tables[suffix] = self._stack.enter_context(file)
        if "csv" in self._tables:
            self._tables["csv"].write(
                "filename,frame,width,height,class,score,xmin,ymin,xmax,ymax\r\n"
            )
        if "json" in self._tables:
            self._tables["json"].write("[")
        if "yolo" in self.kinds:
            names, path = (
                "".join(f"{' '.join(n.splitlines())}\n" for n in self.classes),
                self.out / "classes.txt",
            )
            if not path.is_file() or path.read_bytes() != names.encode():
                write_text(self._free(Path(path.name)), names)
        self._painter = self._stack.enter_context(ThreadPoolExecutor(1))
        return self

    def __exit__(self, *_: object) -> None:
        """What was found before a failure or Ctrl-C is kept."""
        if "json" in self._tables:
            self._tables["json"].write("\n]\n")
        self._stack.close()
        self._wait(0)

    def add_image(self, source: Path, record: Record, found: Detections) -> None:
        self._add_rows(source, record, found)
        if "pictures" in self.kinds:
            suffix = source.suffix if source.suffix.lower() in (".jpg", ".jpeg", ".png") else ".jpg"
            self._paint(_save_picture, source, found, self._beside(source, suffix))
        if "voc" in self.kinds:
            write_text(self._beside(source, ".xml"), _voc(source, found))
        if "yolo" in self.kinds:
            write_text(self._beside(source, ".txt"), _yolo(found))

    @contextmanager
    def video(
        self, source: Path, rate: float
    ) -> Iterator[Callable[[np.ndarray, Record, Detections], None]]:
        """Yields the function that takes each frame of a video."""
        stack = ExitStack()
        writers: list[Callable[[np.ndarray], None]] = []

        def add_frame(frame: np.ndarray, record: Record, found: Detections) -> None:
            self._add_rows(source, record, found)
            if "pictures" in self.kinds:
                if not writers:
                    path, size = self._beside(source, ".mp4"), (found.width, found.height)
                    writers.append(stack.enter_context(video_writer(path, rate, size)))
                self._paint(lambda: writers[0](np.asarray(draw(frame, found))))

        try:
            yield add_frame
        finally:
            self._wait(0)
            stack.close()  # without the exception, so that the frames so far are kept

    def _paint(self, work: Callable[..., None], *arguments: Any) -> None:
        self._wait(2)
        self._drawing.append(self._painter.submit(work, *arguments))

    def _wait(self, allowed: int) -> None:
        while len(self._drawing) > allowed:
            self._drawing.popleft().result()

    def _add_rows(self, source: Path, record: Record, found: Detections) -> None:
        frame = record.get("frame", "")
        if file := self._tables.get("jsonl"):
            file.write(json.dumps(record) + "\n")
        if file := self._tables.get("csv"):
            start = _as_text(record["source"]), frame, found.width, found.height
            rows = [
                (*start, _as_text(d["name"]), d["score"], *d["box"]) for d in record["detections"]
            ]
            csv.writer(file).writerows(rows or [(*start, *[""] * 6)])
        if file := self._tables.get("json"):
            name = self._relative(source).with_suffix("").as_posix() + (
                f"#{frame}" if frame != "" else ""
            )
            id = int(name) if name.isdecimal() else name
            for result in to_results(id, found, range(1, len(self.classes) + 1)):
                file.write(f"{',' * bool(self._results)}\n{json.dumps(result)}")
                self._results += 1

    def _relative(self, source: Path) -> Path:
        return Path("camera") if is_camera(source) else _absolute(source).relative_to(self._base)

    def _beside(self, source: Path, suffix: str) -> Path:
        return self._free(self._relative(source).with_suffix(suffix))

    def _free(self, name: Path) -> Path:
        path = first_free(self.out / name, self._taken)
        self._taken.add(path)
        self.written.append(path)
        return path


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _save_picture(source: Path, found: Detections, path: Path) -> None:
    with atomic_path(path) as scratch:
        draw(source, found).save(scratch, quality=90, compress_level=3)


def _voc(source: Path, found: Detections) -> str:
    def fill(parent: Element, **values: object) -> Element:
        for tag, value in values.items():
            SubElement(parent, tag).text = "".join(filter(str.isprintable, str(value)))
        return parent

    root = fill(Element("annotation"), filename=source.name)
    fill(SubElement(root, "size"), width=found.width, height=found.height, depth=3)
    for name, box in zip(found.names, found.boxes, strict=True):
        x1, y1, x2, y2 = np.round(box).astype(int).tolist()
        item = fill(SubElement(root, "object"), name=name, difficult=0)
        fill(
            SubElement(item, "bndbox"), xmin=x1, ymin=y1, xmax=max(x2, x1 + 1), ymax=max(y2, y1 + 1)
        )
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def _yolo(found: Detections) -> str:
    corners = found.boxes / np.tile((found.width, found.height), 2)
    rows = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    return "".join(
        f"{label} {' '.join(f'{value:.6f}' for value in row)}\n"
        for label, row in zip(found.labels, rows, strict=True)
    )
