"""COCO JSON: a file for each split. Ids are opaque, and only ever compared."""

import json
import re
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from frcnn.data.formats.document import Document, Files, credit, objects_of
from frcnn.data.formats.parsing import is_set, read_json
from frcnn.data.labels import OBJECT, Entry, Labels, enclosing_box, turned_box
from frcnn.data.tree import Tree
from frcnn.garbage import collector_paused

SUFFIXES = (".json",)
ONE_FILE_PER_IMAGE = False
IMAGES = "images/{split}"
HOLDS_IGNORED = True
HOLDS_CLASSES = True

_HAS_BOXES = re.compile("(person_)?keypoints_|stuff_")
_OTHER_TASKS = re.compile(f"{_HAS_BOXES.pattern}|captions_|panoptic_|image_info_")

Id = int | str


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str = ""
    coco_url: str | None = None
    """LVIS has only this."""
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: Id
    name: str | int | float
    supercategory: str | int | None = None


class _Attributes(msgspec.Struct, gc=False):
    rotation: float | None = None
    difficult: object = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float | None, ...] | None = None
    area: float | None = None
    iscrowd: bool | int | float | str | None = None
    ignore: bool | int | float | str | None = None
    score: float | None = None
    attributes: _Attributes | tuple[object, ...] | None = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] | None = None
    info: object = None


class _Outline(msgspec.Struct, gc=False):
    segmentation: object = None


class _Outlines(msgspec.Struct):
    annotations: list[_Outline]


def recognises(file: Path, text: str) -> bool:
    is_list = text.lstrip().startswith("[")
    return not is_list and bool(re.search(r'"(images|annotations)"\s*:', text))


@collector_paused()
def read(files: list[Path], tree: Tree, labels: Labels) -> None:
    labels.unit = "annotation"
    others = [file for file in files if _OTHER_TASKS.match(file.name.lower())]
    for file in files:
        if file in others and (len(others) < len(files) or not _HAS_BOXES.match(file.name.lower())):
            labels.report(
                file, "is for one of COCO's other tasks, so it is passed over", "skipped file"
            )
            continue
        content = read_json(file, _File)
        if content.annotations is None:
            labels.report(
                file, "has no annotations, so its images count as not labelled", "skipped file"
            )
            continue
        split = tree.file_split(file)
        label_of = _read_categories(content.categories, content.annotations, split, labels)
        entry_of = _read_images(file, content.images, split, labels)
        if "label studio" in str(content.info).lower():
            for index in entry_of.values():
                labels.entries[index].shown_upright = True
        labels.objects.append(_read_objects(file, content.annotations, entry_of, label_of, labels))


def _read_categories(
    categories: list[_Category], annotations: list[_Annotation], split: str, labels: Labels
) -> dict[Id, int]:
    parents = {str(c.supercategory) for c in categories if c.supercategory != c.name}
    # A parent that shares its name with a real class simply merges with it.
    suspects = {str(c.id) for c in categories if str(c.name) in parents}
    unused = suspects and suspects - set(map(str, {a.category_id for a in annotations}))
    label_of = {}
    for category in categories:
        if str(category.id) not in unused:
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
        labels.entries.append(
            Entry(file, image.file_name or image.coco_url or "", splits, *size, image.id)
        )
    return entry_of


def _look_up(ids: list[Id], known: dict[Id, int]) -> np.ndarray:
    """-1 stands for an unknown id. Scripts mix 7 and "7", which mean the same."""
    places = np.fromiter(map(known.get, ids, repeat(-1)), np.int32, len(ids))
    if strays := np.flatnonzero(places < 0).tolist():
        as_text = {str(id): value for id, value in known.items()}
        places[strays] = [as_text.get(str(ids[index]), -1) for index in strays]
    return places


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
    objects["area"] = np.fromiter([a.area or np.nan for a in annotations], float, len(objects))
    written = [a.bbox if a.bbox and len(a.bbox) == 4 else (None,) * 4 for a in annotations]
    boxes = np.fromiter(chain.from_iterable(written), float, 4 * len(objects)).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    objects["score"] = np.nan
    for index, a in enumerate(annotations):
        if a.score is not None:
            objects["score"][index] = a.score
        if a.iscrowd or a.ignore:
            objects["ignore"][index] = is_set(a.iscrowd) or is_set(a.ignore)
        if a.attributes and isinstance(a.attributes, _Attributes):
            boxes[index] = turned_box(boxes[index], a.attributes.rotation or 0)
            objects["ignore"][index] |= is_set(a.attributes.difficult)
    if boxless := [i for i in np.flatnonzero(np.isnan(boxes[:, 0])) if not annotations[i].bbox]:
        outlines = read_json(file, _Outlines).annotations
        boxes[boxless] = [_polygon_box(outlines[i].segmentation) for i in boxless]
    objects["box"] = boxes

    orphan = (objects["entry"] < 0) | (objects["label"] < 0)
    for index in np.flatnonzero(orphan).tolist():
        annotation = annotations[index]
        kind = "image" if objects["entry"][index] < 0 else "category"
        id = getattr(annotation, f"{kind}_id")
        message = f"annotation {index + 1} has the {kind} id {id!r}, which is not listed; dropped"
        labels.drop_object(file, message)
        if kind == "category":
            labels.entries[objects["entry"][index]].incomplete = True
    return objects[~orphan] if orphan.any() else objects


def _polygon_box(segmentation: object) -> list[float]:
    try:
        values = list(chain.from_iterable(msgspec.convert(segmentation, list[list[float]])))
    except msgspec.ValidationError:
        values = []
    return enclosing_box(list(zip(values[::2], values[1::2], strict=False)))


def write(document: Document) -> Files:
    categories = [{"id": k, "name": name} for k, name in enumerate(document.classes, 1)]
    info = {"description": credit(document.model) if document.model else ""}
    for split, samples in document.splits.items():
        own_ids = len({s.id for s in samples if isinstance(s.id, int)}) == len(samples)
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for place, s in enumerate(samples, 1):
            id = s.id if own_ids else place
            images.append({"id": id, "file_name": s.file, "width": s.width, "height": s.height})
            for row, (label, (x1, y1, x2, y2), ignore, score) in enumerate(objects_of(s)):
                area = (x2 - x1) * (y2 - y1) if s.areas is None else float(s.areas[row])
                annotation = {
                    "id": len(annotations) + 1,
                    "image_id": id,
                    "category_id": label + 1,
                    "bbox": [x1, y1, round(x2 - x1, 3), round(y2 - y1, 3)],
                    "area": round(area, 3),
                    "iscrowd": int(ignore),
                    "segmentation": [],
                }
                annotations.append(annotation | ({} if score is None else {"score": score}))
        content = {"info": info, "licenses": [], "categories": categories, "images": images}
        # pycocotools opens files in the system's encoding, so they are kept to ASCII.
        yield (
            f"annotations/instances_{split}.json",
            json.dumps(content | {"annotations": annotations}),
        )
