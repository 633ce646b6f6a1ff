"""EXIF orientation: whether boxes were drawn on the stored pixels or on the turned photo."""

import math
from collections.abc import Mapping

import numpy as np

from frcnn.data.image_cache import Facts
from frcnn.data.labels import Entry, Labels
from frcnn.data.sample import Boxes
from frcnn.media.image import Size


def drawn_upright(labels: Labels, turned: Mapping[int, Facts]) -> tuple[dict[int, bool], list[int]]:
    """For each entry of a `turned` photo, whether its tool showed it turned; and the unsure ones.

    Where the labels of a photo cannot tell, it goes as the others do. If none can tell, the tool
    is taken to turn photos, as today's LabelImg, LabelMe, CVAT and Ultralytics do.
    """
    reach = np.zeros((len(labels.entries), 2))
    for chunk in labels.objects if turned else ():
        np.fmax.at(reach, chunk["entry"], chunk["box"][:, 2:])
    shown = {n: _evidence(labels.entries[n], facts, reach[n]) for n, facts in turned.items()}
    votes = [vote for vote in shown.values() if vote is not None]
    usual = 2 * sum(votes) >= len(votes)
    unsure = [index for index, vote in shown.items() if vote is None]
    return {index: usual if vote is None else vote for index, vote in shown.items()}, unsure


def _evidence(entry: Entry, facts: Facts, reach: np.ndarray) -> bool | None:
    if entry.shown_upright:
        return True
    if facts.orientation < 5:
        return None
    frames = (facts.width, facts.height), (facts.height, facts.width)
    if entry.states_size:
        upright, stored = (same_shape(entry, *frame) for frame in frames)
    else:
        upright, stored = (entry.relative or bool((reach - 1 <= frame).all()) for frame in frames)
    return upright if upright != stored else None


def same_shape(entry: Entry, width: int, height: int) -> bool:
    slack = 1 / min(width, height, entry.width, entry.height)
    return math.isclose(width / height, entry.width / entry.height, rel_tol=slack)


def upright_boxes(boxes: Boxes, size: Size, orientation: int) -> Boxes:
    """Boxes on stored pixels of this `size`, as they lie once the photo is turned."""
    corners = boxes.reshape(-1, 2, 2).copy()
    for axis, mirrors in enumerate([(2, 3, 7, 8), (3, 4, 6, 7)]):
        if orientation in mirrors:
            corners[..., axis] = size[axis] - corners[..., axis]
    corners = corners[..., ::-1] if orientation > 4 else corners
    return np.sort(corners, 1).reshape(-1, 4)
