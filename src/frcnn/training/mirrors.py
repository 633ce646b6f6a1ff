"""Finding the classes that a horizontal flip turns into each other, such as b and d.

A few objects of each class are described by several cues, as they are and flipped. Two classes
mirror each other if, by some cue, the flipped objects of each lie nearer to the other's.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from frcnn.config import Intensity
from frcnn.data.crops import read_crops, widened
from frcnn.data.sample import Sample
from frcnn.parallel import map_ahead

_PER_CLASS = 12, 40
_OBJECTS = 480
_PER_IMAGE = 3
_FEWEST = 3
_SIDE, _CELLS = 32, 8
_KEPT = 0.8


class _Votes(NamedTuple):
    """[K, K] each: how the objects of the row's class choose between it and the column's."""

    kept: np.ndarray
    """The share that lie nearer to their own class when flipped."""
    turned: np.ndarray
    """The share that a flip takes from their own class to the other, less those it brings back."""
    voters: np.ndarray
    distance: np.ndarray
    """The mean distance of the flipped objects from the column's class."""

    def swapped(self, share: float, sigmas: float) -> np.ndarray:
        """Pairs in which a `share` of each class turns, `sigmas` more often than by chance."""
        net = self.turned * self.voters
        sure = net + net.T > sigmas * np.sqrt(self.voters + self.voters.T)
        return sure & (np.minimum(self.turned, self.turned.T) >= share)


def mirrored_classes(
    samples: Sequence[Sample], classes: Sequence[str], intensity: Intensity | None = None
) -> list[tuple[int, int]]:
    """The pairs of labels that a flip would teach as each other."""
    chosen = _choose(samples, len(classes))
    swapped = _opposite_names(classes)
    if chosen:
        labels = np.concatenate([sample.labels[rows] for sample, rows in chosen])
        images = np.repeat(np.arange(len(chosen)), [len(rows) for _, rows in chosen])
        crops = np.concatenate(list(map_ahead(lambda job: _crops(*job, intensity), chosen)))
        places = np.concatenate([_places(*job) for job in chosen])

        def votes(plain: np.ndarray, flipped: np.ndarray) -> _Votes:
            return _vote(np.stack([plain, flipped]), labels, images, len(classes))

        looks = [votes(cue(crops), cue(crops[:, :, ::-1])) for cue in (_edges, _colours)]
        for side in places.T[..., None]:
            swapped |= votes(side, -side).swapped(share=0.7, sigmas=4)
        # Places and names decide only between classes whose flipped objects look alike.
        for look in looks:
            swapped &= np.minimum(look.kept, look.kept.T) < _KEPT
        # A flipped d is more like h than like d, but it is most like b.
        distance = np.sum([look.distance for look in looks], 0)
        best = distance == np.min(distance, 1, keepdims=True)
        for look in looks:
            swapped |= look.swapped(share=0.4, sigmas=3) & best & best.T
    return [(first, second) for first, second in np.argwhere(np.triu(swapped, 1)).tolist()]


def _choose(samples: Sequence[Sample], classes: int) -> list[tuple[Sample, np.ndarray]]:
    """Images, each with the rows of its chosen objects. A class needs to be in a few of them."""
    wanted = np.full(classes, np.clip(_OBJECTS // max(classes, 1), *_PER_CLASS))
    rng, holders = np.random.default_rng(0), defaultdict(list)
    for index in rng.permutation(len(samples)).tolist():
        sample = samples[index]
        for label in set(sample.labels[~sample.ignore].tolist()):
            if wanted[label] > 0:
                rows = np.flatnonzero((sample.labels == label) & ~sample.ignore)
                holders[label].append((index, rng.permutation(rows)[:_PER_IMAGE]))
                wanted[label] -= min(len(rows), _PER_IMAGE)
    usable = [held for held in holders.values() if len(held) >= _FEWEST]
    chosen = defaultdict(list)
    for held in usable if len(usable) > 1 else ():
        for index, rows in held:
            chosen[index].append(rows)
    return [(samples[index], np.concatenate(rows)) for index, rows in chosen.items()]


def _crops(sample: Sample, rows: np.ndarray, intensity: Intensity | None) -> np.ndarray:
    """[N, side, side, 3], with a margin that shows each object's outline."""
    boxes = sample.boxes[rows]
    windows = widened(sample, boxes, (boxes[:, 2:] - boxes[:, :2]) / 8)
    return np.array(read_crops(sample, windows, (_SIDE, _SIDE), intensity), np.float32)


def _places(sample: Sample, rows: np.ndarray) -> np.ndarray:
    """[N, 2]: how far right each lies of the image's middle, and of its nearest other class."""
    centres = (sample.boxes[:, :2] + sample.boxes[:, 2:]) / 2
    offsets = centres[rows, None] - centres
    other = sample.labels[rows, None] != sample.labels
    nearest = np.where(other, np.linalg.norm(offsets, axis=2), np.inf).argmin(1)
    beside = offsets[np.arange(len(rows)), nearest, 0] * other.any(1)
    widths = sample.boxes[rows, 2] - sample.boxes[rows, 0]
    return np.column_stack([2 * centres[rows, 0] / sample.width - 1, np.tanh(beside / widths)])


def _edges(crops: np.ndarray) -> np.ndarray:
    """The strength and direction of edges in each cell, whatever their colours."""
    dy, dx = np.gradient(crops, axis=(1, 2))
    xx, yy, xy = ((a * b).sum(3) for a, b in ((dx, dx), (dy, dy), (dx, dy)))
    strength = np.sqrt(xx + yy + 1e-6)
    return _unit(np.stack([xx + yy, xx - yy, 2 * xy], 3) / strength[..., None])


def _colours(crops: np.ndarray) -> np.ndarray:
    return _unit(crops - crops.mean((1, 2, 3), keepdims=True))


def _unit(maps: np.ndarray) -> np.ndarray:
    """Maps [N, side, side, C], averaged within cells, as vectors of length one."""
    step = _SIDE // _CELLS
    cells = maps.reshape(len(maps), _CELLS, step, _CELLS, step, -1).mean((2, 4))
    vectors = cells.reshape(len(maps), -1)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)


def _vote(cues: np.ndarray, labels: np.ndarray, images: np.ndarray, classes: int) -> _Votes:
    """`cues` [2, N, C] are plain, then flipped. No object is compared with its own image's."""
    members = {label: np.flatnonzero(labels == label) for label in np.unique(labels).tolist()}
    squares = np.square(cues).sum(2)
    distances = np.full((2, len(labels), classes), np.inf)
    for label, rows in members.items():
        each = squares[..., None] + squares[0, rows] - 2 * cues @ cues[0, rows].T
        each[:, images[:, None] == images[rows]] = np.inf
        distances[..., label] = np.sqrt(np.sort(each)[..., : _FEWEST - 1].clip(0)).mean(2)
    votes = _Votes(*np.zeros((4, classes, classes)))
    for label, rows in members.items():
        plain, flipped = (distances[:, rows, label, None] < distances[:, rows]).mean(1)
        votes.kept[label], votes.turned[label] = flipped, plain - flipped
        votes.voters[label], votes.distance[label] = len(rows), distances[1, rows].mean(0)
    return votes


def _opposite_names(classes: Sequence[str]) -> np.ndarray:
    """[K, K], true where two names differ only by left and right."""
    names = np.array([name.casefold() for name in classes], str)
    opposite = {"left": "right", "right": "left"}
    turned = np.array([re.sub("left|right", lambda m: opposite[m[0]], n) for n in names], str)
    return turned[:, None] == names
