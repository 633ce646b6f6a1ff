"""Detecting in a large image through windows, and reporting each object once.

The whole image and its tiles come first. Then each object that lies across their seams gets a
second look, through a window centred on it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from frcnn.data.tiles import Window
from frcnn.inference.engines.protocol import Output
from frcnn.inference.tiling.merge import join

_EDGE = 0.04  # of a tile's side: a box this near an inner edge is taken to be cut by it
_CLEAR = 0.06  # and a window holds a box well if it is this far from them
_WORTH_A_LOOK = 0.2  # a score
_CONTEXT = 1.3  # a second look's side, as a multiple of its object's
_COARSEST = 2  # in tiles: a larger window shrinks its objects too much to be trusted over a tile


def detect_tiled(
    whole: Output,
    frame: Window,
    tiles: Sequence[Window],
    look: Callable[[Sequence[Window]], list[Output]],
) -> Output:
    """`whole` is what the image's full `frame` shows, and `look` detects in windows of it."""
    windows, outputs = [frame, *tiles], [whole, *look(tiles)]
    found = merge_windows(outputs, windows)
    if closer := second_looks(found, frame, tiles):
        found = merge_windows([*outputs, *look(closer)], [*windows, *closer])
    return found


def second_looks(found: Output, frame: Window, tiles: Sequence[Window]) -> list[Window]:
    """Windows on the likely objects that no window holds well, at most one for each tile."""
    tile, size = max(tiles[0][2:]), np.array(frame[2:])
    cores, looks = _cores(np.array(tiles), frame, _CLEAR * tile), list[Window]()
    for box in found.boxes[found.scores > _WORTH_A_LOOK]:
        side = max(tile, int(_CONTEXT * (box[2:] - box[:2]).max()))
        if side > _COARSEST * tile or _holding(box[None], cores).any():
            continue
        sides = np.minimum(side, size)
        corner = np.clip((box[:2] + box[2:] - sides) // 2, 0, size - sides).astype(int)
        looks.append(tuple(np.concatenate([corner, corner + sides]).tolist()))
        if len(looks) == len(tiles):
            break
        cores = np.vstack([cores, _cores(np.array(looks[-1]), frame, _CLEAR * tile)])
    return looks


def merge_windows(outputs: Sequence[Output], windows: Sequence[Window]) -> Output:
    """`outputs` are in the image's pixels. The first window is the whole image, then come tiles."""
    frames = np.array(windows, float)
    sides = (frames[:, 2:] - frames[:, :2]).max(1)
    cores = _cores(frames, windows[0], _EDGE * sides[1])
    useful, cuts, neighbours = [], [], []
    for output, frame, core, side in zip(outputs, frames, cores, sides, strict=True):
        near = np.flatnonzero(((frames[:, :2] < frame[2:]) & (frames[:, 2:] > frame[:2])).all(1))
        cut = np.hstack([output.boxes[:, :2] < core[:2], output.boxes[:, 2:] > core[2:]])
        # A box gives way to a window that holds it and is much finer or, if it is cut, fine enough.
        limit = np.where(cut.any(1), _COARSEST * sides[1], side / _COARSEST)
        keep = ~(_holding(output.boxes, cores[near]) & (sides[near] <= limit[:, None])).any(1)
        useful.append(Output(*(field[keep] for field in output)))
        cuts.append(cut[keep])
        neighbours.append(near)
    return join(useful, frames, np.concatenate(cuts), neighbours)


def _cores(windows: np.ndarray, frame: Window, margin: float) -> np.ndarray:
    """Windows less a margin. An edge that is also the image's cuts nothing, so it has no end."""
    return windows + np.where(windows == frame, -np.inf, margin) * [1, 1, -1, -1]


def _holding(boxes: np.ndarray, cores: np.ndarray) -> np.ndarray:
    """Whether each of `boxes` [N, 4] lies inside each of `cores` [W, 4]."""
    inside = (boxes[:, None, :2] >= cores[:, :2]) & (boxes[:, None, 2:] <= cores[:, 2:])
    return inside[..., 0] & inside[..., 1]
