"""Following objects from frame to frame, with Norfair."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from frcnn.detections import Detections
from frcnn.errors import needs_extra

_REACH = 1.6
"""How far an object may be from where it was expected, in lengths of its own side."""
_OTHER_CLASS = 0.4
"""A change of class counts as this far, so a car that is briefly a truck keeps its id."""


class Tracker:
    """Gives each object of one video an id, from 1, which outlasts a second out of sight."""

    def __init__(self, rate: float) -> None:
        with needs_extra("track"):
            import norfair
        self._detection = norfair.Detection
        # A new object's speed is unknown, so its second sighting decides it.
        motion = norfair.OptimizedKalmanFilterFactory(R=4, Q=0.5, vel_variance=100)
        self._tracker = norfair.Tracker(
            "iou",
            _REACH,
            hit_counter_max=max(round(rate), 5),
            initialization_delay=0,
            pointwise_hit_counter_max=max(round(rate), 5),
            filter_factory=motion,
            past_detections_length=0,
        )
        self._tracker.distance_function = cast(Any, _Distance())

    def follow(self, found: Detections) -> Detections:
        """The next frame's detections, with `track_ids`."""
        ids = np.zeros(len(found), np.int64)
        sightings = [
            self._detection(box.reshape(2, 2).astype(float), data=(label, row, ids))
            for row, (box, label) in enumerate(zip(found.boxes, found.labels, strict=True))
        ]
        # The period weighs each sighting, so that even a new track outlasts a few missed frames.
        for track in self._tracker.update(sightings, period=4):
            _, row, seen_in = track.last_detection.data
            if seen_in is ids:
                ids[row] = track.id
        return replace(found, track_ids=ids)

    @property
    def alive(self) -> set[int]:
        """The ids that may still come back."""
        return {track.id for track in self._tracker.tracked_objects if track.id}


class _Distance:
    """Between corners, in object sizes. Unlike overlap, it still links small, fast objects."""

    def get_distances(self, tracks: Sequence[Any], sightings: Sequence[Any]) -> NDArray:
        seen = np.reshape([sighting.points for sighting in sightings], (-1, 1, 2, 2))
        expected = np.reshape([track.estimate for track in tracks], (1, -1, 2, 2))
        last = np.reshape([track.last_detection.points for track in tracks], (1, -1, 2, 2))
        side = np.minimum(np.diff(seen, axis=2), np.diff(last, axis=2)).clip(1).prod((2, 3)) ** 0.5
        changed = np.not_equal.outer(
            [sighting.data[0] for sighting in sightings],
            [track.last_detection.data[0] for track in tracks],
        )
        return np.linalg.norm(seen - expected, axis=3).mean(2) / side + _OTHER_CLASS * changed
