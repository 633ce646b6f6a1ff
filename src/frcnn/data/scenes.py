"""Scenes: groups of near-identical images, such as a video's frames, which a split keeps whole."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image

from frcnn.data.sample import Sample

_SIDE = 8
_NEAR = 0.2  # two frames of a scene differ by less than this share of their contrast
_BLOCK = 512
_RUNS = 5
_LEAST_FREE = 0.1


def thumbnail(image: Image.Image) -> bytes:
    return image.resize((_SIDE, _SIDE), Image.Resampling.BOX).tobytes()


def find_scenes(samples: Sequence[Sample]) -> tuple[list[int], set[int]]:
    """The same number for the images of one scene, and the scenes that training cannot spare.

    Those hold most images of some class. If hardly anything else is left to validate on, as with
    one fixed camera, they are cut into runs of consecutive file names instead.
    """
    names = [re.sub(r"\d+", lambda n: n[0].zfill(20), str(sample.file)) for sample in samples]
    by_name = np.array(sorted(range(len(names)), key=names.__getitem__))
    seen = by_name[[bool(samples[index].thumbnail) for index in by_name]]
    numbers = np.arange(len(samples))
    numbers[seen] = seen[_components(_pixels([samples[index] for index in seen]))]
    scenes: list[int] = numbers.tolist()

    shown = [set(sample.labels.tolist()) or {-1} for sample in samples]
    totals = Counter(label for labels in shown for label in labels)
    within = Counter(
        (s, label) for s, labels in zip(scenes, shown, strict=True) for label in labels
    )
    needed = {s for (s, label), count in within.items() if count > max(totals[label] / 2, 1)}
    if sum(scene not in needed for scene in scenes) >= _LEAST_FREE * len(scenes):
        return scenes, needed
    strands = defaultdict(list)
    for index in by_name.tolist():
        if scenes[index] in needed:
            strands[scenes[index], min(shown[index], key=totals.__getitem__)].append(index)
    for strand in strands.values():
        for run in np.array_split(strand, min(_RUNS, len(strand))):
            numbers[run] = run[0]
    return numbers.tolist(), set()


def resemble(samples: Sequence[Sample], others: Sequence[Sample]) -> list[bool]:
    """For each of `samples`, whether it is near-identical to any of `others`."""
    own, theirs = _pixels(samples), _pixels(others)
    blocks = (own[start : start + _BLOCK] for start in range(0, len(own), _BLOCK))
    return [bool(row.any()) for block in blocks for row in _near(block, theirs)]


def _pixels(samples: Sequence[Sample]) -> np.ndarray:
    """[N, cells, 3]. An image that has no thumbnail is blank, and so near no other."""
    joined = b"".join(sample.thumbnail or bytes(3 * _SIDE**2) for sample in samples)
    return np.frombuffer(joined, np.uint8).reshape(len(samples), _SIDE**2, 3).astype(np.float32)


def _near(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """[R, C], from two sets of thumbnails."""
    a, b = (pixels.reshape(len(pixels), 3 * _SIDE**2) - 128 for pixels in (rows, columns))
    distances = (a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T
    contrast = np.minimum(rows.var(1).sum(1)[:, None], columns.var(1).sum(1))
    return distances < _NEAR**2 * contrast * _SIDE**2


def _components(pixels: np.ndarray) -> np.ndarray:
    """Link each of the [N, cells, 3] thumbnails to those near it, and return each one's root."""
    parents = np.arange(len(pixels))

    def roots(indices: np.ndarray) -> np.ndarray:
        while ((above := parents[indices]) != indices).any():
            indices = above
        return indices

    # Looking only at neighbours, by name and then by brightness, keeps the cost linear.
    for order in (parents.copy(), np.argsort(pixels.sum((1, 2)), kind="stable")):
        for start in range(0, len(order), _BLOCK):
            rows, columns = order[start : start + _BLOCK], order[start : start + 2 * _BLOCK]
            near = _near(pixels[rows], pixels[columns])
            for row in np.flatnonzero(near.sum(1) > 1):
                found = roots(members := columns[near[row]])
                parents[found] = parents[members] = found.min()
    return roots(np.arange(len(pixels)))
