"""Choosing the next images to label: uncertain, and unlike each other."""

from collections.abc import Sequence

import numpy as np

from frcnn.detections import Detections

_BLANK = 0.05  # an image in which the model sees nothing may still hold something new


def class_doubts(found: Detections, thresholds: np.ndarray) -> np.ndarray:
    """[K]: how many detections of each class could go either way. One on its threshold counts 1."""
    own = thresholds[found.labels].clip(0.02, 0.98)
    doubt = np.minimum(found.scores / own, (1 - found.scores) / (1 - own)) ** 2
    return np.bincount(found.labels, doubt, len(thresholds)).astype(np.float32)


def pick_images(doubts: np.ndarray, thumbnails: Sequence[bytes], count: int) -> list[int]:
    """The `count` best of N images, best first, from their `doubts` [N, K].

    A class's doubts are worth less with each one already picked, so that rare classes get their
    turn. An image is worth less the more it looks like one already picked, and a copy nothing.
    """
    looks = np.array([np.frombuffer(pixels, np.uint8) for pixels in thumbnails], np.float32)
    looks -= looks.mean(0)
    squares = np.square(looks).sum(1)
    typical = max(float(np.median(squares)), 1.0)
    nearest, settled = np.ones(len(looks)), np.ones(doubts.shape[1], np.float32)
    picked: list[int] = []
    for _ in range(count):
        gain = (np.sqrt(settled + doubts) - np.sqrt(settled)).sum(1) + _BLANK / settled.mean()
        worth = gain * np.sqrt(nearest)
        worth[picked] = -1
        picked.append(best := int(worth.argmax()))
        settled += doubts[best]
        apart = squares + squares[best] - 2 * (looks @ looks[best])
        nearest = np.minimum(nearest, apart.clip(0) / typical)
    return picked
