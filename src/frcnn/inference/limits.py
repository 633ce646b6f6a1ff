"""Noticing that an image has more objects than a model's proposal or detection limits allow."""

import numpy as np
from msgspec.structs import replace

from frcnn.config import Config

_GROWTH = 4
_HIGHEST = 20_000
_PROPOSALS_AN_OBJECT = 4  # with fewer, one object's duplicates crowd out another's only proposal
_MOST_TO_JUDGE = 200
_MOST_TO_COMPARE = 1000  # Soft-NMS and voting compare every pair of boxes


def count_objects(boxes: np.ndarray) -> int:
    """How many `boxes` there are, or 0 if most lie on better ones: a weak model's guesses."""
    best = boxes[:_MOST_TO_JUDGE]
    sides = np.minimum(best[:, None, 2:], best[:, 2:]) - np.maximum(best[:, None, :2], best[:, :2])
    shared = sides[..., 0].clip(0) * sides[..., 1].clip(0)
    areas = shared.diagonal()
    piled = np.triu(2 * shared > np.minimum(areas[:, None], areas), 1).any(0)
    return 0 if 2 * piled.sum() > len(best) else len(boxes)


def is_crowded(config: Config, sure: int, reported: int) -> bool:
    """Whether limits may have cut a result with `sure` confident boxes, and `reported` in all."""
    return _lacks_proposals(config, sure) or _lacks_detections(config, sure, reported)


def raised_limits(config: Config, sure: int, reported: int) -> Config:
    """`config` with more room wherever such a result lacks it, as far as there is any."""
    rpn, head = config.rpn, config.head
    if rpn and _lacks_proposals(config, sure):
        before, after = rpn.test_top
        rpn = replace(rpn, test_top=(_grown(before), _grown(after)))
    head = replace(head, max_detections=max(head.max_detections, _grown(max(sure, reported))))
    if head.max_detections > max(_MOST_TO_COMPARE, config.head.max_detections):
        overlap = min(head.nms_iou, 0.5) if head.soft_sigma else head.nms_iou
        head = replace(head, soft_sigma=0.0, vote_sigma=0.0, nms_iou=overlap)
    return replace(config, rpn=rpn, head=head)


def _lacks_proposals(config: Config, sure: int) -> bool:
    return config.rpn is not None and sure * _PROPOSALS_AN_OBJECT >= config.rpn.test_top[1]


def _lacks_detections(config: Config, sure: int, reported: int) -> bool:
    # Soft-NMS picks its candidates before it drops their duplicates, so it runs short sooner.
    share = 0.75 if config.head.soft_sigma else 1
    return max(sure / share, reported) >= config.head.max_detections


def _grown(limit: int) -> int:
    return max(min(limit * _GROWTH, _HIGHEST), limit)
