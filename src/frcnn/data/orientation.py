"""EXIF orientation: whether boxes were drawn on the stored pixels or on the turned photo."""

import numpy as np

from frcnn.data.sample import Boxes
from frcnn.media.image import Size


def upright_boxes(boxes: Boxes, size: Size, orientation: int) -> Boxes:
    """Boxes on stored pixels of this `size`, as they lie once the photo is turned."""
    corners = boxes.reshape(-1, 2, 2).copy()
    for axis, mirrors in enumerate([(2, 3, 7, 8), (3, 4, 6, 7)]):
        if orientation in mirrors:
            corners[..., axis] = size[axis] - corners[..., axis]
    corners = corners[..., ::-1] if orientation > 4 else corners
    return np.sort(corners, 1).reshape(-1, 4)
