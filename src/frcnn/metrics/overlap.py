"""Box overlap on NumPy arrays, for scoring and reports."""

import numpy as np
from numba import njit


@njit(cache=True, error_model="numpy", nogil=True)
def overlaps(boxes: np.ndarray, objects: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """IoU [N, G]. Against a `crowd` object it is the share of the box that lies on it."""
    out = np.zeros((len(boxes), len(objects)))
    for n in range(len(boxes)):
        x1, y1, x2, y2 = boxes[n]
        for g in range(len(objects)):
            width = min(x2, objects[g, 2]) - max(x1, objects[g, 0])
            height = min(y2, objects[g, 3]) - max(y1, objects[g, 1])
            if width > 0 and height > 0:
                whole = (x2 - x1) * (y2 - y1)
                if not crowd[g]:
                    whole += (objects[g, 2] - objects[g, 0]) * (objects[g, 3] - objects[g, 1])
                    whole -= width * height
                out[n, g] = width * height / whole
    return out


def iou(boxes: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """IoU [N, G] of any two arrays of boxes."""
    return overlaps(boxes.astype(float), objects.astype(float), np.zeros(len(objects), bool))
