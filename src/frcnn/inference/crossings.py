"""Counting the tracked objects that cross a line."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.detections import Detections
from frcnn.errors import SettingsError

Line = tuple[float, float, float, float]

_CLEAR = 0.1
"""How much of its own size a centre must be past the line, so that jitter is no crossing."""


class Crossings(NamedTuple):
    """One frame's."""

    line: Line
    totals: dict[str, int]
    """So far, in each of the two directions."""
    crossed: dict[int, str]
    """The direction of each detection that has just crossed, by its row."""


class LineCounter:
    """Directions are as on the screen: left and right, or up and down over a flatter line."""

    def __init__(self, line: Line) -> None:
        self.line, self._start = line, np.array(line[:2], float)
        reach = np.subtract(line[2:], line[:2])
        self._length = float(np.hypot(*reach))
        if not 1.5 < self._length < np.inf:
            raise SettingsError("--line needs two points some way apart, in pixels.")
        along = reach / self._length
        steep = abs(along[1]) >= abs(along[0])
        across = np.array([along[1], -along[0]])
        self._axes = np.stack([along, across * np.sign(across[0 if steep else 1])], 1)
        self._ways = ("left", "right") if steep else ("up", "down")
        self._totals = dict.fromkeys(self._ways, 0)
        self._settled: dict[int, NDArray] = {}
        """Where each track was last clear of the line, along and across it."""

    def count(self, found: Detections, alive: Container[int]) -> Crossings:
        """Take the next frame's tracked detections."""
        assert found.track_ids is not None
        ends = np.reshape(self.line, (2, 2))
        if (ends.min(0) >= (found.width, found.height)).any() or (ends.max(0) <= 0).any():
            raise SettingsError(f"--line lies outside the {found.width}×{found.height} picture.")
        near, far = found.boxes[:, :2], found.boxes[:, 2:]
        places = ((near + far) / 2 - self._start) @ self._axes
        margins = _CLEAR * (far - near) @ np.abs(self._axes[:, 1])
        self._settled = {id: place for id, place in self._settled.items() if id in alive}
        crossed = {}
        for row, (id, now) in enumerate(zip(found.track_ids.tolist(), places, strict=True)):
            before = self._settled.setdefault(id, now)
            if abs(now[1]) <= margins[row]:
                continue
            self._settled[id] = now
            if before[1] * now[1] < 0:
                along = before[0] + (now[0] - before[0]) * before[1] / (before[1] - now[1])
                if 0 <= along <= self._length:
                    crossed[row] = self._ways[int(now[1] > 0)]
                    self._totals[crossed[row]] += 1
        return Crossings(self.line, dict(self._totals), crossed)
