"""COCO JSON: a file for each split. Ids are opaque, and only ever compared."""

import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np

from frcnn.data.formats.parsing import is_set, read_json
from frcnn.data.labels import OBJECT, Entry, Labels, enclosing_box, turned_box
from frcnn.data.tree import Tree

SUFFIXES = (".json",)
ONE_FILE_PER_IMAGE = False

Id = int | str


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str = ""
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: Id
    name: str | int | float
    supercategory: str | int | None = None


class _Attributes(msgspec.Struct, gc=False):
    rotation: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float | None, ...] | None = None
    area: float | None = None
    iscrowd: bool | int | float | str | None = None
    ignore: bool | int | float | str | None = None
    attributes: _Attributes | tuple[object, ...] | None = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] | None = None


class _Outline(msgspec.Struct, gc=False):
    segmentation: object = None


class _Outlines(msgspec.Struct):
    annotations: list[_Outline]


def recognises(file: Path, text: str) -> bool:
    if re.match("captions_|person_keypoints_|panoptic_|image_info_", file.name):
        return False  # COCO's other tasks, which lie beside the `instances` files
    is_list = text.lstrip().startswith("[")
    return not is_list and bool(re.search(r'"(images|annotations)"\s*:', text))


def read(files: list[Path], tree: Tree, labels: Labels) -> None:
    labels.unit = "annotation"
    for file in files:
        content = read_json(file, _File)
        if content.annotations is None:
            labels.report(file, "has no annotations, so its images count as not labelled")
            continue
        split = tree.file_split(file)
        label_of = _read_categories(content.categories, content.annotations, split, labels)
        entry_of = _read_images(file, content.images, split, labels)
        labels.objects.append(_read_objects(file, content.annotations, entry_of, label_of, labels))


def _read_categories(
    categories: list[_Category], annotations: list[_Annotation], split: str, labels: Labels
) -> dict[Id, int]:
    used = {str(id) for id in {annotation.category_id for annotation in annotations}}
    label_of = {}
    for category in categories:
        is_parent = any(c.supercategory == category.name for c in categories if c is not category)
        if str(category.id) in used or not is_parent:
            label_of[category.id] = label = labels.label(str(category.name))
            labels.category_ids.setdefault(split, {})[label] = category.id
    return label_of


def _read_images(file: Path, images: list[_Image], split: str, labels: Labels) -> dict[Id, int]:
    entry_of: dict[Id, int] = {}
    splits = (split,)
    for image in images:
        if image.id in entry_of:
            first = labels.entries[entry_of[image.id]]
            if first.image != image.file_name:
                first.splits = ()
                names = f"{first.image!r} and {image.file_name!r}"
                labels.leave_out(file, f"{names} share the image id {image.id!r}: renumber them")
            continue
        entry_of[image.id] = len(labels.entries)
        size = image.width or 0, image.height or 0
        labels.entries.append(Entry(file, image.file_name, splits, *size, image.id))
    return entry_of


def _look_up(ids: Iterable[Id], known: dict[Id, int]) -> list[int]:
    """-1 stands for an unknown id. Scripts mix 7 and "7", which mean the same."""
    as_text = {str(id): value for id, value in known.items()}
    return [known[id] if id in known else as_text.get(str(id), -1) for id in ids]


def _read_objects(
    file: Path,
    annotations: list[_Annotation],
    entry_of: dict[Id, int],
    label_of: dict[Id, int],
    labels: Labels,
) -> np.ndarray:
    objects = np.zeros(len(annotations), OBJECT)
    objects["number"] = np.arange(1, len(annotations) + 1)
    objects["entry"] = _look_up([a.image_id for a in annotations], entry_of)
    objects["label"] = _look_up([a.category_id for a in annotations], label_of)
    objects["area"] = np.array([a.area for a in annotations], float)
    objects["ignore"] = [
        (is_set(a.iscrowd) or is_set(a.ignore)) if a.iscrowd or a.ignore else False
        for a in annotations
    ]
    missing = (None,) * 4
    written = (a.bbox if a.bbox and len(a.bbox) == 4 else missing for a in annotations)
    boxes = objects["box"]
    boxes[:] = np.fromiter(chain.from_iterable(written), float, boxes.size).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    for index, annotation in enumerate(annotations):
        if annotation.attributes and isinstance(annotation.attributes, _Attributes):
            boxes[index] = turned_box(boxes[index], annotation.attributes.rotation or 0)
    if boxless := [i for i in np.flatnonzero(np.isnan(boxes[:, 0])) if not annotations[i].bbox]:
        outlines = read_json(file, _Outlines).annotations
        boxes[boxless] = [_polygon_box(outlines[i].segmentation) for i in boxless]

    orphan = (objects["entry"] < 0) | (objects["label"] < 0)
    for index in np.flatnonzero(orphan).tolist():
        annotation = annotations[index]
        kind = "image" if objects["entry"][index] < 0 else "category"
        id = getattr(annotation, f"{kind}_id")
        message = f"annotation {index + 1} has the {kind} id {id!r}, which is not listed; dropped"
        labels.drop_object(file, message)
    return objects[~orphan] if orphan.any() else objects


def _polygon_box(segmentation: object) -> list[float]:
    try:
        values = list(chain.from_iterable(msgspec.convert(segmentation, list[list[float]])))
    except msgspec.ValidationError:
        values = []
    return enclosing_box(list(zip(values[::2], values[1::2], strict=False)))
