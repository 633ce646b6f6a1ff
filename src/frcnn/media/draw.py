"""Drawing boxes on pictures."""

import colorsys
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from frcnn.detections import Detections
from frcnn.media.image import ImageLike, read_image

Colour = tuple[int, int, int]


def class_colour(label: int) -> Colour:
    """Golden-ratio steps round the colour wheel keep neighbouring labels apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.08 + label * 0.618034) % 1, 0.7, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_boxes(
    image: Image.Image, boxes: ArrayLike, colours: Sequence[Colour], captions: Sequence[str] = ()
) -> None:
    """Draw on `image` itself. The first box ends up on top."""
    pen = ImageDraw.Draw(image)
    line = max(round(max(image.size) / 300), 1)
    font = ImageFont.load_default(max(round(max(image.size) / 40), 11))
    rows = list(zip(np.reshape(boxes, (-1, 4)).tolist(), colours, strict=True))
    for box, colour in reversed(rows):
        pen.rectangle(box, outline=colour, width=line)
    for (box, colour), caption in reversed(list(zip(rows, captions, strict=False))):
        _, _, width, height = pen.textbbox((2 * line, line), caption, font)
        x, y = max(min(box[0], image.width - width), 0), max(box[1] - height - line, 0)
        pen.rectangle((x, y, x + width + line, y + height + line), fill=colour)
        pen.text((x + line, y), caption, fill="black", font=font)


def draw(source: ImageLike, found: Detections) -> Image.Image:
    """A copy of the image, at any scale, with the detections on it."""
    image = read_image(source)
    image = image.copy() if image is source else image
    scale = np.tile(np.divide(image.size, (found.width, found.height)), 2)
    captions = [
        f"{name} {score:.2f}" for name, score in zip(found.names, found.scores, strict=True)
    ]
    draw_boxes(image, found.boxes * scale, [class_colour(n) for n in found.labels], captions)
    return image
