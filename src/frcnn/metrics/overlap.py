"""Box overlap on NumPy arrays, for scoring and reports."""

from typing import Any

import numpy as np


def overlap(box: Any, other: Any, crowd: Any) -> Any:
    """IoU or, against a `crowd`, the share of `box` that lies on it. Corners come first: [4, ...].

    Numba compiles this for one pair, and NumPy broadcasts it over many.
    """
    width = np.maximum(np.minimum(box[2], other[2]) - np.maximum(box[0], other[0]), 0.0)
    height = np.maximum(np.minimum(box[3], other[3]) - np.maximum(box[1], other[1]), 0.0)
    beyond = (other[2] - other[0]) * (other[3] - other[1]) - width * height
    whole = (box[2] - box[0]) * (box[3] - box[1]) + beyond * (1 - crowd)
    return width * height / np.maximum(whole, 1e-30)


def overlaps(boxes: np.ndarray, objects: np.ndarray, crowd: np.ndarray | bool) -> np.ndarray:
    """`overlap` [N, G] of any two arrays of boxes."""
    return overlap(boxes.T.astype(float)[..., None], objects.T.astype(float), crowd)


def iou(boxes: np.ndarray, objects: np.ndarray) -> np.ndarray:
    return overlaps(boxes, objects, False)
