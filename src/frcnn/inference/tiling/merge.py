"""Joining the boxes that overlapping windows give one object.

Two boxes are one object if they agree within the part of the image that both windows see.
"""

from collections.abc import Sequence

import numpy as np

from frcnn.inference.engines.protocol import Output
from frcnn.jit import jit
from frcnn.metrics.coco import overlaps

_SAME_IOU = 0.5


def join(
    outputs: Sequence[Output], frames: np.ndarray, cut: np.ndarray, neighbours: Sequence[np.ndarray]
) -> Output:
    """Keep each object's best box, grown by its other pieces at the edges that are `cut` [N, 4].

    Each window has an output, a row of `frames` and the `neighbours` that it overlaps. Only their
    boxes are compared with its own, so the work grows with the image's area and no faster.
    """
    boxes, scores, labels = (np.concatenate(field) for field in zip(*outputs, strict=True))
    counts = [len(output.scores) for output in outputs]
    rows = np.split(np.arange(len(scores)), np.cumsum(counts)[:-1])
    rivals = [np.concatenate([rows[window] for window in near]) for near in neighbours]
    ends = np.cumsum([len(each) for each in rivals])
    spans = np.repeat(np.column_stack([np.append(0, ends[:-1]), ends]), counts, 0)

    grown, order = boxes.astype(float), np.argsort(-scores, kind="stable")
    seen = np.repeat(frames, counts, 0)
    kept = _join(grown, labels, seen, cut, order, np.concatenate(rivals), spans)
    return Output(grown[kept].astype(np.float32), scores[kept], labels[kept])


@jit()
def _join(
    boxes: np.ndarray,
    labels: np.ndarray,
    frames: np.ndarray,
    cut: np.ndarray,
    order: np.ndarray,
    rivals: np.ndarray,
    spans: np.ndarray,
) -> np.ndarray:
    """The rows of `order` that stand for an object. A row's span of `rivals` may be the same."""
    places = np.empty_like(order)
    for place, row in enumerate(order):
        places[row] = place
    owners = np.arange(len(order))  # each row's object, by way of any that were joined to others
    for new in order:
        own = new
        for rival in rivals[spans[new, 0] : spans[new, 1]]:
            if labels[rival] != labels[new] or places[rival] >= places[new]:
                continue
            other = rival
            while owners[other] != other:
                other = owners[other]
            # Once a box has found its object, it can only link that with further pieces.
            free = own == new or cut[own].any() or cut[other].any()
            if other != own and free and _agree(boxes, frames, other, own):
                own, piece = (own, other) if places[own] < places[other] else (other, own)
                owners[piece] = own
                _grow(boxes, frames, cut, own, piece)
    return order[owners[order] == order]


@jit()
def _grow(boxes: np.ndarray, frames: np.ndarray, cut: np.ndarray, own: int, piece: int) -> None:
    """Move each cut edge to the piece's, if the piece's window sees further that way."""
    for i in range(4):
        outwards = (frames[piece, i] - frames[own, i]) * (-1 if i < 2 else 1)
        if cut[own, i] and outwards > 0:
            boxes[own, i], frames[own, i] = boxes[piece, i], frames[piece, i]
            cut[own, i] = cut[piece, i]


@jit()
def _agree(boxes: np.ndarray, frames: np.ndarray, old: int, new: int) -> bool:
    a, b = boxes[old], boxes[new]
    if a[0] >= b[2] or b[0] >= a[2] or a[1] >= b[3] or b[1] >= a[3]:
        return False
    pair = np.empty((2, 4))
    for i in range(4):
        low = max(frames[old, i % 2], frames[new, i % 2])
        high = min(frames[old, i % 2 + 2], frames[new, i % 2 + 2])
        pair[0, i], pair[1, i] = min(max(a[i], low), high), min(max(b[i], low), high)
    return overlaps(pair[:1], pair[1:], np.zeros(1, np.bool_))[0, 0] > _SAME_IOU
