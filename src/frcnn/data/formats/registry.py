"""The annotation formats, and how a folder or file is recognised.

A reader has `SUFFIXES`, `ONE_FILE_PER_IMAGE`, `recognises` and `read`. A writer, in the same file,
has `IMAGES` (its folder for them), `HOLDS_IGNORED`, `HOLDS_CLASSES` and `write`.
"""

import re
from collections import defaultdict
from pathlib import Path
from types import ModuleType

from frcnn.data.archive import is_archive
from frcnn.data.formats import (
    box_csv,
    coco,
    createml,
    cvat,
    hugging_face,
    kitti,
    label_studio,
    labelme,
    saved_detections,
    voc,
    yolo,
)
from frcnn.data.formats.parsing import glimpse
from frcnn.data.labels import Labels
from frcnn.data.leftovers import report_by_folder
from frcnn.data.tree import Tree, fold, is_image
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
READERS: dict[str, ModuleType] = WRITERS | {
    "createml": createml,
    "kitti": kitti,
    "hugging-face": hugging_face,
    "detections": saved_detections,
}
_SUFFIXES = {suffix for reader in READERS.values() for suffix in reader.SUFFIXES}
_MENTIONS_BOXES = re.compile(r"box|x_?min|\b(x1|points|polygon|rect|regions|shapes)\b")


def check_writable(format: str) -> None:
    if format not in WRITERS:
        raise DataError(f"Cannot write {format!r}. Choose from {', '.join(WRITERS)}.")


def read_labels(tree: Tree, format: str | None = None) -> tuple[str, Labels]:
    """Read the label files of `tree`, in the one format that they have or that is named."""
    if format not in (None, *READERS):
        raise DataError(f"There is no format {format!r}. Choose from {', '.join(READERS)}.")
    found, unknown = _label_files(tree)
    if format and tree.source.is_file():
        found[format] = [tree.source]
    labels = Labels()
    if format is None:
        format = _only_format(found, tree)
        for other in found.keys() - {format}:
            message = f"holds {other} labels, which are passed over; --format {other} reads them"
            report_by_folder(found[other], message, "skipped file", labels)
    if format not in found:
        raise _nothing_found(tree, format, unknown)
    if tree.source.is_dir():
        suspects = (
            f for f in unknown if f.suffix.lower() != ".txt" and _MENTIONS_BOXES.search(glimpse(f))
        )
        report_by_folder(suspects, "may hold boxes, but in no known format", "skipped file", labels)
    tree.label_files = found[format]
    READERS[format].read(found[format], tree, labels)
    labels.sort_classes()
    return format, labels


def _only_format(found: dict[str, list[Path]], tree: Tree) -> str:
    """The seven main formats come before the others, such as saved detections."""
    rivals = [name for name in found if name in WRITERS] or list(found)
    if len(rivals) > 1:
        readings = " and as ".join(f"{name} ({found[name][0]})" for name in rivals)
        raise DataError(f"{tree.source} can be read as {readings}. Choose one with --format.")
    return rivals[0] if rivals else ""


def _nothing_found(tree: Tree, format: str, unknown: list[Path]) -> NoLabelsError:
    hint = ""
    if tree.source.is_dir() and not format:
        if archive := next(filter(is_archive, tree.files), None):
            hint = f" (to read {archive.name}, name it instead of its folder)"
        elif unknown:
            largest = max(unknown, key=lambda file: file.stat().st_size)
            hint = f" ({largest.name} is empty or in no known format)"
    return NoLabelsError(
        f"Found no {format or 'known'} labels in {tree.source}{hint}. "
        f"Give an export, whole, in one of these formats: {', '.join(READERS)}."
    )


def _label_files(tree: Tree) -> tuple[dict[str, list[Path]], list[Path]]:
    """Each format's files, and those that have a label file's suffix but no known format."""
    groups = defaultdict(list)
    for file in [tree.source] if tree.source.is_file() else tree.files:
        if (suffix := file.suffix.lower()) in _SUFFIXES:
            groups[file.parent, suffix].append(file)
    found: defaultdict[str, list[Path]] = defaultdict(list)
    unknown: list[Path] = []
    for (_, suffix), files in groups.items():
        readers = {name: reader for name, reader in READERS.items() if suffix in reader.SUFFIXES}
        formats = {}
        for file in files:
            text = glimpse(file)
            formats[file] = next((n for n, r in readers.items() if r.recognises(file, text)), None)
        # Beside files that label one image each, an unrecognised one is an empty or damaged one.
        usual = next((n for n in formats.values() if n and readers[n].ONE_FILE_PER_IMAGE), None)
        for file, name in formats.items():
            name = name or (usual if suffix not in (".yaml", ".yml") else None)
            (found[name] if name else unknown).append(file)
    if tree.source.is_dir() and found.keys() <= {"kitti"}:
        # Empty files have no format, but their names show that they label images.
        stems = {fold(file.stem) for file in tree.files if is_image(file)}
        texts = (f for f in unknown if f.suffix.lower() == ".txt" and fold(f.stem) in stems)
        if empty := [file for file in texts if not glimpse(file).strip()]:
            found[next(iter(found), "yolo")] += empty
    return dict(found), unknown
