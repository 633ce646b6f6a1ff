"""The annotation formats, and how a folder or file is recognised.

A reader has `SUFFIXES`, `ONE_FILE_PER_IMAGE`, `recognises` and `read`. A writer, in the same file,
has `IMAGES` (its folder for them), `HOLDS_IGNORED`, `HOLDS_CLASSES` and `write`.
"""

from collections import defaultdict
from pathlib import Path
from types import ModuleType

from frcnn.data.formats import box_csv, coco, cvat, label_studio, labelme, voc, yolo
from frcnn.data.formats.parsing import glimpse
from frcnn.data.labels import Labels
from frcnn.data.tree import Tree
from frcnn.errors import DataError, NoLabelsError

WRITERS: dict[str, ModuleType] = {
    "voc": voc,
    "coco": coco,
    "yolo": yolo,
    "labelme": labelme,
    "cvat": cvat,
    "label-studio": label_studio,
    "csv": box_csv,
}
READERS = WRITERS


def check_writable(format: str) -> None:
    if format not in WRITERS:
        raise DataError(f"Cannot write {format!r}. Choose from {', '.join(WRITERS)}.")


def read_labels(tree: Tree, format: str | None = None) -> tuple[str, Labels]:
    """Read the label files of `tree`, in the one format that they have or that is named."""
    if format not in (None, *READERS):
        raise DataError(f"There is no format {format!r}. Choose from {', '.join(READERS)}.")
    found = _label_files(tree)
    if format and tree.source.is_file():
        found[format] = [tree.source]
    if format is None and len(found) > 1:
        readings = " and as ".join(f"{name} ({files[0]})" for name, files in found.items())
        raise DataError(f"{tree.source} can be read as {readings}. Choose one with --format.")
    format = format or next(iter(found), None)
    if format is None or format not in found:
        suffixes = [suffix for reader in READERS.values() for suffix in reader.SUFFIXES]
        suspects = [] if format or tree.source.is_file() else tree.with_suffix(*suffixes)
        hint = f" ({suspects[0].name} is empty or in another format)" if suspects else ""
        raise NoLabelsError(
            f"Found no {format or 'known'} labels in {tree.source}{hint}. "
            f"Give an export, whole, in one of these formats: {', '.join(READERS)}."
        )
    labels = Labels()
    READERS[format].read(found[format], tree, labels)
    labels.sort_classes()
    return format, labels


def _label_files(tree: Tree) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for file in [tree.source] if tree.source.is_file() else tree.files:
        groups[file.parent, file.suffix.lower()].append(file)
    found = defaultdict(list)
    for (_, suffix), files in groups.items():
        readers = {name: reader for name, reader in READERS.items() if suffix in reader.SUFFIXES}
        formats = {}
        for file in files if readers else ():
            text = glimpse(file)
            formats[file] = next((n for n, r in readers.items() if r.recognises(file, text)), None)
        # Beside files that label one image each, an unrecognised one is an empty or damaged one.
        usual = next((n for n in formats.values() if n and readers[n].ONE_FILE_PER_IMAGE), None)
        for file, name in formats.items():
            if name := name or (usual if suffix not in (".yaml", ".yml") else None):
                found[name].append(file)
    return dict(found)
