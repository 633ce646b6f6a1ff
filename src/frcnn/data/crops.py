"""Small pictures of parts of a labelled image."""

import numpy as np
from PIL import Image

from frcnn.config import Intensity
from frcnn.data.sample import Sample
from frcnn.media.image import Size


def widened(sample: Sample, boxes: np.ndarray, margins: np.ndarray | float) -> np.ndarray:
    """`boxes` [N, 4] with `margins` [N, 2] on every side, as far as the image goes."""
    corners = np.hstack([boxes[:, :2] - margins, boxes[:, 2:] + margins])
    return corners.clip(0, np.tile([sample.width, sample.height], 2))


def read_crops(
    sample: Sample, windows: np.ndarray, size: Size, intensity: Intensity | None = None
) -> list[Image.Image]:
    """Each of `windows` [N, 4] stretched to `size`, from no more pixels than that needs."""
    shrink = min(max(size) / float((windows[:, 2:] - windows[:, :2]).max(1).min()), 1)
    image = sample.read(lambda w, h: (int(w * shrink) + 1, int(h * shrink) + 1), intensity)
    scaled = windows / np.tile([sample.width, sample.height], 2) * np.tile(image.size, 2)
    return [image.resize(size, Image.Resampling.BILINEAR, tuple(box)) for box in scaled.tolist()]
