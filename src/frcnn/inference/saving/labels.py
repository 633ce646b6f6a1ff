"""A label file for each image, to correct in a labelling tool."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from frcnn.data.formats import voc, yolo
from frcnn.data.sample import Sample
from frcnn.files import numbered, write_text
from frcnn.inference.result import Result
from frcnn.inference.saving.places import Places


def save_voc(places: Places, result: Result) -> None:
    if not result.rate:
        sample = Sample.drafted(result.source, result.found)
        text = voc.label_text(sample, result.found.classes, model="frcnn")
        write_text(places.claim(places.name_for(result, ".xml")), text)


def save_yolo(places: Places, folder: Path, result: Result) -> None:
    if not result.rate:
        text = yolo.label_text(Sample.drafted(result.source, result.found))
        write_text(places.claim(folder / places.name_for(result, ".txt")), text)


def yolo_folder(places: Places, classes: Sequence[str]) -> Path:
    """A folder whose `classes.txt` has these names. Another model's would rename every box."""
    names = yolo.class_text(classes)

    def is_ours(folder: Path) -> bool:
        file = places.out / folder / "classes.txt"
        if not file.exists():
            write_text(places.claim(folder / file.name), names)
        return file.is_file() and file.read_bytes() == names.encode(errors="backslashreplace")

    return next(filter(is_ours, chain([Path()], numbered(Path("other-classes")))))
