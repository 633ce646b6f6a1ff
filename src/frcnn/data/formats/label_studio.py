"""Label Studio's JSON and JSON-MIN exports: a list of tasks, with shapes in percent."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote
from xml.etree.ElementTree import Element, SubElement

import msgspec

from frcnn.data.formats.document import Document, Files, credit, json_text, objects_of, xml_text
from frcnn.data.formats.parsing import is_ignored, read_json
from frcnn.data.labels import Entry, Labels, Shape, ellipse_box, enclosing_box, turned_box
from frcnn.data.sample import Sample
from frcnn.data.tree import Tree, image_stem
from frcnn.errors import DataError

SUFFIXES = (".json",)
ONE_FILE_PER_IMAGE = False
IMAGES = "images/{split}"
HOLDS_IGNORED = True
HOLDS_CLASSES = False

_NOT_SHAPES = "choices", "textarea", "relation", "rating", "taxonomy", "number", "datetime", ""


class _Value(msgspec.Struct):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    rotation: float | None = None
    points: list[tuple[float, float]] | None = None
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    ellipselabels: list[str] = []
    radius_x: float | None = msgspec.field(default=None, name="radiusX")
    radius_y: float | None = msgspec.field(default=None, name="radiusY")
    labels: list[str] = []
    format: str = ""
    choices: list[str] = []
    original_width: float | None = None
    original_height: float | None = None


class _Result(msgspec.Struct):
    value: _Value = msgspec.field(default_factory=_Value)
    id: str | int | None = None
    type: str = ""
    original_width: float | None = None
    original_height: float | None = None


class _Annotation(msgspec.Struct):
    result: list[_Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[_Annotation] = []
    completions: list[_Annotation] = []
    """What annotations were called before version 1."""


def recognises(file: Path, text: str) -> bool:
    marks = '"rectanglelabels"', '"polygonlabels"', '"original_width"'
    is_task = '"data"' in text and ('"annotations"' in text or '"predictions"' in text)
    return text.lstrip().startswith("[") and (is_task or any(mark in text for mark in marks))


def read(files: list[Path], tree: Tree, labels: Labels) -> None:
    for file in files:
        before = len(labels.entries)
        for index, written in enumerate(read_json(file, list[dict[str, Any]]), 1):
            try:
                task = msgspec.convert(_in_full(written), _Task, strict=False)
            except msgspec.ValidationError as error:
                raise DataError(f"{file}: task {index}: {error}.") from error
            done = [a for a in task.annotations + task.completions if not a.was_cancelled]
            if not done:
                continue
            image = _image_name(task.data, file, index)
            if len(done) > 1:
                labels.report(
                    file,
                    f"{image} has {len(done)} annotations; using its ground truth or its last",
                    "bad labels",
                )
            chosen = next((a for a in done if a.ground_truth), done[-1])
            _read_results(
                chosen.result, Entry(file, image, [tree.file_split(file)], relative=True), labels
            )
        if len(labels.entries) == before:
            message = (
                "has no annotations. Predictions count once they are submitted in Label Studio"
            )
            labels.leave_out(file, message)


def _in_full(task: dict[str, Any]) -> dict[str, Any]:
    """Give a flat JSON-MIN task the full export's shape."""
    if isinstance(task.get("data"), dict):
        return task
    values = [v for field in task.values() if isinstance(field, list) for v in field]
    results = [{"value": value} for value in values if isinstance(value, dict)]
    return {"data": task, "annotations": [{"result": results}]}


def _image_name(data: dict[str, Any], file: Path, index: int) -> str:
    """The local name behind an upload path, a local-files link or a URL. Nothing is fetched."""
    names = {}
    for key, value in data.items():
        if isinstance(value, str):
            path, _, query = value.partition("?")
            names[key] = parse_qs(query).get("d", [unquote(path)])[0]
    images = [name for name in names.values() if image_stem(name) != name]
    if "image" not in names and len(images) != 1:
        raise DataError(
            f"{file}: task {index} names {len(images)} images. Give one the key 'image'."
        )
    return names["image"] if "image" in names else images[0]


def _read_results(results: list[_Result], entry: Entry, labels: Labels) -> None:
    # A shape and its label can be separate results that share an id.
    regions: dict[object, list[_Result]] = {}
    for index, result in enumerate(results):
        regions.setdefault((index,) if result.id is None else result.id, []).append(result)
        entry.width = result.original_width or result.value.original_width or entry.width
        entry.height = result.original_height or result.value.original_height or entry.height
    shapes = []
    for index, parts in enumerate(regions.values(), 1):
        values, place = [part.value for part in parts], f"{entry.image}, object {index}"
        names = [
            name
            for v in values
            for name in v.rectanglelabels + v.polygonlabels + v.ellipselabels + v.labels
        ]
        outline = next((v for v in values if v.points or v.radius_x or v.height is not None), None)
        if outline is None or parts[0].type.startswith("keypoint"):
            if parts[0].type not in _NOT_SHAPES or values[0].format or values[0].x is not None:
                labels.skip_shape(entry, f"{place} is a {parts[0].type or 'shape'} with no box")
        elif not names:
            labels.drop_shape(entry, f"{place} has no label")
        elif outline.rotation and not (entry.width and entry.height):
            labels.drop_shape(entry, f"{place} is rotated but has no image size")
        else:
            ignore = is_ignored({choice: True for value in values for choice in value.choices})
            shapes.append(Shape(index, names[0], _fractions(outline, entry), ignore))
    labels.add(entry, shapes)


def _fractions(value: _Value, entry: Entry) -> list[float]:
    if value.points:
        return [edge / 100 for edge in enclosing_box(value.points)]
    sides = (value.radius_x, value.radius_y) if value.radius_x else (value.width, value.height)
    x, y, width, height = (math.nan if v is None else v / 100 for v in (value.x, value.y, *sides))
    # Turning keeps its angles only where both axes have the same unit.
    aspect, angle = entry.width / entry.height if value.rotation else 1, value.rotation or 0
    if value.radius_x:
        x1, y1, x2, y2 = ellipse_box(x * aspect, y, width * aspect, height, angle)
    else:
        box = x * aspect, y, (x + width) * aspect, y + height
        x1, y1, x2, y2 = turned_box(box, angle, pivot=box[:2])
    return [x1 / aspect, y1, x2 / aspect, y2]


def write(document: Document) -> Files:
    """A model's boxes are predictions, which become annotations once someone accepts them."""
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image")
    control = SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in document.classes:
        SubElement(control, "Label", value=name)
    flags = SubElement(view, "Choices", name="flags", toName="image", perRegion="true")
    SubElement(flags, "Choice", value="difficult")
    yield "label_config.xml", xml_text(view)
    for split, samples in document.splits.items():
        tasks = []
        for sample in samples:
            link = quote(f"{IMAGES.format(split=split)}/{sample.file}")
            work: dict[str, Any] = {"result": list(_results(sample, document.classes))}
            if document.model:
                work["model_version"] = credit(document.model)
                if sample.scores is not None and len(sample.scores):
                    work["score"] = round(float(sample.scores.mean()), 5)
            key = "predictions" if document.model else "annotations"
            tasks.append({"data": {"image": f"/data/local-files/?d={link}"}, key: [work]})
        yield f"{split}.json", json_text(tasks, 1)


def _results(sample: Sample, classes: Sequence[str]) -> Iterator[dict[str, Any]]:
    across, down = 100 / sample.width, 100 / sample.height
    size = {"original_width": sample.width, "original_height": sample.height, "image_rotation": 0}
    for number, (label, (x1, y1, x2, y2), ignore, score) in enumerate(objects_of(sample), 1):
        place = {
            "x": x1 * across,
            "y": y1 * down,
            "width": (x2 - x1) * across,
            "height": (y2 - y1) * down,
        }
        value = {key: round(share, 6) for key, share in place.items()} | {"rotation": 0}
        region = {"id": f"box{number}", "to_name": "image", **size}
        yield {
            **region,
            "from_name": "label",
            "type": "rectanglelabels",
            "value": value | {"rectanglelabels": [classes[label]]},
            **({} if score is None else {"score": score}),
        }
        if ignore:
            flag = value | {"choices": ["difficult"]}
            yield region | {"from_name": "flags", "type": "choices", "value": flag}
