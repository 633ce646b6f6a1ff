"""Files that hold every image's results: JSON lines, CSV tables and COCO results."""

import csv
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from frcnn.data.formats.box_csv import as_text
from frcnn.data.results import to_results
from frcnn.files import atomic_path
from frcnn.inference.result import Result
from frcnn.inference.saving.places import Places

Add = Callable[[Result], object]


@contextmanager
def json_lines(places: Places) -> Iterator[Add]:
    with _text_file(places, "detections.jsonl") as file:
        yield lambda result: file.write(json.dumps(result.record) + "\n")


@contextmanager
def box_table(places: Places, *, tracked: bool) -> Iterator[Add]:
    columns = ["class", "score", "xmin", "ymin", "xmax", "ymax", *["track_id"] * tracked]

    def rows(result: Result) -> list[list[Any]]:
        objects = [
            [as_text(d["name"]), d["score"], *d["box"], *[d.get("track_id")] * tracked]
            for d in result.record["detections"]
        ]
        size = [result.found.width, result.found.height]
        return [size + row for row in objects or [[""] * len(columns)]]

    with _table(places, "detections.csv", ["width", "height", *columns], rows) as add:
        yield add


@contextmanager
def count_table(places: Places, classes: Sequence[str]) -> Iterator[Add]:
    def rows(result: Result) -> list[list[Any]]:
        counts = Counter(result.found.names.tolist())
        return [[*(counts[name] for name in classes), len(result.found)]]

    taken = "filename", "frame", "total"
    columns = [f"{name} (class)" if name in taken else as_text(name) for name in classes]
    with _table(places, "counts.csv", [*columns, "total"], rows) as add:
        yield add


@contextmanager
def crossing_table(places: Places) -> Iterator[Add]:
    def rows(result: Result) -> list[list[Any]]:
        return [
            [result.record["time"], d["track_id"], as_text(d["name"]), d["crossed"]]
            for d in result.record["detections"]
            if "crossed" in d
        ]

    with _table(places, "crossings.csv", ["time", "track_id", "class", "direction"], rows) as add:
        yield add


@contextmanager
def coco_results(places: Places) -> Iterator[Add]:
    separator = ""

    def add(result: Result) -> None:
        nonlocal separator
        name, found = places.name(result.source), result.found
        frame = "" if result.frame is None else f"#{result.frame}"
        stem = name.with_suffix("").as_posix() + frame
        id, class_ids = int(stem) if stem.isdecimal() else stem, range(1, len(found.classes) + 1)
        for entry in to_results(id, found, class_ids, file_name=name.as_posix() + frame):
            file.write(f"{separator}\n{json.dumps(entry)}")
            separator = ","

    with _text_file(places, "detections.json") as file:
        file.write("[")
        yield add
        file.write("\n]\n")


@contextmanager
def _table(
    places: Places, name: str, columns: list[str], rows: Callable[[Result], list[list[Any]]]
) -> Iterator[Add]:
    with _text_file(places, name) as file:
        writer = csv.writer(file)
        writer.writerow(["filename", "frame", *columns])
        yield lambda result: writer.writerows(
            [as_text(str(result.source)), result.frame, *row] for row in rows(result)
        )


@contextmanager
def _text_file(places: Places, name: str) -> Iterator[IO[str]]:
    with (
        atomic_path(places.claim(name)) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file
