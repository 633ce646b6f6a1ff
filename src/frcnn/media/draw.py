"""Drawing boxes on pictures."""

import colorsys
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

from frcnn.detections import Detections
from frcnn.media.captions import Caption, Colour, place_captions, place_legend, text_size
from frcnn.media.image import ImageLike, read_image

_FEW = 4
_MOST_COVERED = 0.15


def class_colour(label: int) -> Colour:
    """Golden-ratio steps round the colour wheel keep neighbouring labels apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.08 + label * 0.618034) % 1, 0.7, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw(source: ImageLike, found: Detections, *, captions: bool = True) -> Image.Image:
    """A copy of `source`, a path, PIL image or RGB array at any scale, with `found` drawn on it.

    `captions` give each name and score. In a crowd they shrink, and then give way to a legend.
    Raises `FrcnnError` for an unreadable image.
    """
    image = read_image(source)
    image = image.copy() if image is source else image
    draw_detections(image, found, captions=captions)
    return image


def draw_detections(image: Image.Image, found: Detections, *, captions: bool = True) -> None:
    """`draw`, on `image` itself."""
    boxes = found.boxes * np.tile(np.divide(image.size, (found.width, found.height)), 2)
    labels = found.labels.tolist()
    draw_boxes(image, boxes, [class_colour(label) for label in labels])
    if not captions or not labels:
        return
    chosen = _captions(image, found, text_size(image, _typical_side(boxes)))
    if not chosen or place_captions(image, boxes, chosen) or found.names[0] not in chosen[0].words:
        size = max(text_size(image) * 3 // 4, 11)
        legend = [
            Caption((str(count), found.classes[label]), class_colour(label), size)
            for label, count in Counter(labels).most_common()
        ]
        place_legend(image, legend)


def draw_boxes(
    image: Image.Image, boxes: ArrayLike, colours: Sequence[Colour], captions: Sequence[str] = ()
) -> None:
    """Draw on `image` itself. The first box ends up on top."""
    boxes = np.reshape(boxes, (-1, 4))
    pen, side = ImageDraw.Draw(image), _typical_side(boxes)
    line = max(round(min(max(image.size) / 300, side / 10)), 1)
    for box, colour in reversed(list(zip(boxes.tolist(), colours, strict=True))):
        pen.rectangle(box, outline=colour, width=line)
    size = text_size(image, side)
    texts = [
        Caption((text,), colour, size) for text, colour in zip(captions, colours, strict=False)
    ]
    place_captions(image, boxes[: len(texts)], texts)


def draw_line(image: Image.Image, line: Sequence[float], counts: dict[str, int]) -> None:
    """A counting line, and how many have crossed it each way."""
    pen, width = ImageDraw.Draw(image), max(round(max(image.size) / 300), 1)
    pen.line(line, "black", 3 * width)
    pen.line(line, "white", width)
    totals = [
        Caption((way, str(n)), (255, 255, 255), text_size(image)) for way, n in counts.items()
    ]
    place_legend(image, totals, top=True)


def _typical_side(boxes: NDArray) -> float:
    return float(np.median(np.abs(boxes[:, 2:] - boxes[:, :2]))) if len(boxes) else 0


def _captions(image: Image.Image, found: Detections, size: int) -> list[Caption]:
    """The fullest captions that leave most of the picture in view."""
    names = found.names.tolist()
    if found.track_ids is None:
        choices = [names, [f"{score:.2f}" for score in found.scores]], [names]
    else:
        ids = [f"#{id}" for id in found.track_ids]
        choices = [ids, names], [ids]
    colours = [class_colour(label) for label in found.labels]
    small = max(size // 2, text_size(image, 0))
    for columns, points in (choices[0], size), (choices[0], small), (choices[1], small):
        captions = [Caption(words, c, points) for *words, c in zip(*columns, colours, strict=True)]
        covered = sum(math.prod(caption.extent) for caption in captions) / math.prod(image.size)
        if len(found) <= _FEW or covered <= _MOST_COVERED:
            return captions
    return []
