"""Checking that an exported file finds what its source does."""

import numpy as np

from frcnn.detections import Detections
from frcnn.errors import ModelError
from frcnn.inference.detector import Detector
from frcnn.inference.inputs import prepare
from frcnn.media.image import EXAMPLE, read_image
from frcnn.metrics.overlap import iou

_SCORE_SLACK = 5e-3
_LEAST_AGREEMENT = 0.9


def agreement(expected: Detections, actual: Detections, floor: float) -> float:
    """The share of `expected` that `actual` has too, apart from those too close to a cut-off."""
    sure = expected[expected.scores > floor + _SCORE_SLACK]
    same = (
        (iou(sure.boxes, actual.boxes) > 0.95)
        & (sure.labels[:, None] == actual.labels)
        & (np.abs(sure.scores[:, None] - actual.scores) < _SCORE_SLACK)
    )
    return float(same.any(1).mean()) if len(sure) else 1.0


def verify(source: Detector, exported: Detector) -> None:
    """Compare them on a wide photo, a batch of four tall images, and an empty scene."""
    photo, config = read_image(EXAMPLE), source.config
    wide, tall = np.asarray(photo.resize((500, 281))), np.asarray(photo.resize((301, 400)))
    scenes = {
        "a wide photo": [wide],
        "a batch of tall photos": [tall, tall[:, ::-1], tall[::-1], 255 - tall],
        "an empty scene": [np.full((200, 200, 3), 128, np.uint8)],
    }
    floor, limit = config.head.min_score, config.head.max_detections
    for scene, images in scenes.items():
        prepared = [prepare(image, config, tile=0) for image in images]
        for ours, theirs in zip(
            *(each.run(prepared, floor, widen=False) for each in (source, exported)), strict=True
        ):
            cut = max(
                [floor, *(found.scores[-1] for found in (ours, theirs) if len(found) == limit)]
            )
            if scene == "an empty scene":
                # Every place ties there, so runtimes may choose other boxes; only scores compare.
                agrees = (
                    abs(ours.scores.max(initial=floor) - theirs.scores.max(initial=floor)) < 0.1
                )
            else:
                agrees = (
                    min(agreement(ours, theirs, cut), agreement(theirs, ours, cut))
                    >= _LEAST_AGREEMENT
                )
            if not agrees:
                raise ModelError(
                    f"The exported model disagrees with its source on {scene}, so it was not saved."
                )
