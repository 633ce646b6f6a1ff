"""How large a dataset's objects are to the network, and what follows for the settings."""

from collections.abc import Sequence

import numpy as np

from frcnn.config import Config, InputConfig
from frcnn.data.sample import Sample

TINY = 16
"""Objects below this many pixels after resizing are seldom found."""


def object_sizes(samples: Sequence[Sample], config: InputConfig) -> np.ndarray:
    """The width and height [N, 2] of each object after resizing."""
    boxes = [sample.boxes[~sample.ignore] for sample in samples]
    scales = [config.resized(s.width, s.height)[0] / s.width for s in samples]
    every = np.concatenate(boxes)
    return (every[:, 2:] - every[:, :2]) * np.repeat(scales, [len(b) for b in boxes])[:, None]


def anchor_overlaps(sizes: np.ndarray, config: Config) -> np.ndarray:
    """Each object's IoU with the anchor of the closest shape, when their centres coincide."""
    best = np.zeros(len(sizes))
    for size in np.ravel(config.rpn.anchor_sizes) if config.rpn else ():
        for ratio in config.rpn.anchor_ratios if config.rpn else ():
            shared = np.minimum(sizes, (size / ratio**0.5, size * ratio**0.5)).prod(1)
            best = np.maximum(best, shared / (sizes.prod(1) + size**2 - shared))
    return best


def advise(samples: Sequence[Sample], config: Config) -> list[str]:
    """Sentences on object sizes, anchor coverage, and the image size or tiling to use."""
    sizes = object_sizes(samples, config.input)
    if not len(sizes):
        return ["There are no objects to learn from."]
    short_side = config.input.short_side
    low, middle, high = np.percentile(np.sqrt(sizes.prod(1)), (10, 50, 90))
    advice = [
        f"At an image size of {short_side}, a typical object is {middle:.0f} px across; "
        f"four in five lie between {low:.0f} and {high:.0f}."
    ]
    if config.rpn:
        covered = (anchor_overlaps(sizes, config) >= 0.5).mean()
        advice.append(f"{covered:.0%} of objects have an anchor of a similar shape (IoU 0.5).")
    native = float(np.median([min(sample.width, sample.height) for sample in samples]))
    wanted = min(short_side * TINY / low, native)
    if 1.1 * low >= TINY:
        advice.append("The image size suits these objects.")
    elif wanted < 1.1 * short_side:
        advice.append(f"Many objects are under {TINY} px, and the images hold no more detail.")
    elif wanted <= 1024:
        advice.append(
            f"Many objects are under {TINY} px: train with --image-size {round(wanted / 32) * 32}."
        )
    else:
        tile = round(native * short_side / wanted / 32) * 32
        advice.append(f"Many objects are under {TINY} px: train with --tile {tile}.")
    return advice
