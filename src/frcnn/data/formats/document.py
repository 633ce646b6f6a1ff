"""What a writer is given, and the pieces that several writers share."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from frcnn.data.sample import Sample

Files = Iterator[tuple[str, str]]
"""Each file's path inside the dataset's folder, and its text."""

_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Document:
    """A dataset to write. Each sample's `file` is its name in the format's `IMAGES` folder."""

    classes: Sequence[str]
    splits: Mapping[str, Sequence[Sample]]
    model: str | None = None
    """The model that drew the boxes, if one did."""


class Object(NamedTuple):
    label: int
    box: list[float]
    ignore: bool
    score: float | None


def objects_of(sample: Sample, digits: int = 3) -> Iterator[Object]:
    boxes = sample.boxes.astype(float).round(digits).tolist()
    scores = (
        [None] * len(boxes)
        if sample.scores is None
        else sample.scores.astype(float).round(5).tolist()
    )
    return map(Object, sample.labels.tolist(), boxes, sample.ignore.tolist(), scores)


def credit(model: str) -> str:
    return f"model-labelled by {model}"


def numeral(value: float) -> str:
    """Whole numbers go without a point, which many tools need."""
    return f"{value:.6f}".rstrip("0").rstrip(".")


def one_line(name: str) -> str:
    return " ".join(name.splitlines())


def json_text(content: Any, indent: int | None = None) -> str:
    return json.dumps(content, ensure_ascii=False, indent=indent) + "\n"


def fill(parent: Element, **children: object) -> Element:
    for tag, value in children.items():
        SubElement(parent, tag).text = str(value)
    return parent


def xml_text(root: Element) -> str:
    indent(root)
    return _NOT_XML.sub("", tostring(root, encoding="unicode")) + "\n"
