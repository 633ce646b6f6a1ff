"""Scenes: groups of near-identical images, such as a video's frames, which a split keeps whole."""

import re
from collections.abc import Sequence

import numpy as np
from PIL import Image

from frcnn.data.sample import Sample

_SIDE = 8
_NEAR = 0.2  # two frames of a scene differ by less than this share of their contrast
_BLOCK = 512
_RUNS = 10


def thumbnail(image: Image.Image) -> bytes:
    return image.resize((_SIDE, _SIDE), Image.Resampling.BOX).tobytes()


def find_scenes(samples: Sequence[Sample]) -> np.ndarray:
    """[N], the same number for the images of one scene.

    A scene that holds most of the images, as one fixed camera's does, could not be split at all.
    It is cut into runs of consecutive file names.
    """
    names = [re.sub(r"\d+", lambda n: n[0].zfill(20), str(sample.file)) for sample in samples]
    by_name = np.array(sorted(range(len(names)), key=names.__getitem__))
    seen = by_name[[bool(samples[index].thumbnail) for index in by_name]]
    pixels = np.frombuffer(b"".join(samples[index].thumbnail for index in seen), np.uint8)
    scenes = np.arange(len(samples))
    scenes[seen] = seen[_components(pixels.reshape(len(seen), _SIDE**2, 3).astype(np.float32))]
    largest = by_name[scenes[by_name] == np.bincount(scenes).argmax()]
    if 2 * len(largest) > len(samples):
        for run in np.array_split(largest, min(_RUNS, len(largest))):
            scenes[run] = run[0]
    return scenes


def _components(pixels: np.ndarray) -> np.ndarray:
    """Link each of the [N, cells, 3] thumbnails to those near it, and return each one's root."""
    vectors = pixels.reshape(len(pixels), 3 * _SIDE**2) - 128
    reach = _NEAR**2 * pixels.var(1).sum(1) * _SIDE**2
    norms = (vectors**2).sum(1)
    parents = np.arange(len(pixels))

    def roots(indices: np.ndarray) -> np.ndarray:
        while ((above := parents[indices]) != indices).any():
            indices = above
        return indices

    # Looking only at neighbours, by name and then by brightness, keeps the cost linear.
    for order in (parents.copy(), np.argsort(vectors.sum(1), kind="stable")):
        for start in range(0, len(order), _BLOCK):
            rows, columns = order[start : start + _BLOCK], order[start : start + 2 * _BLOCK]
            distances = norms[rows, None] + norms[columns] - 2 * vectors[rows] @ vectors[columns].T
            near = distances < np.minimum(reach[rows, None], reach[columns])
            for row in np.flatnonzero(near.sum(1) > 1):
                found = roots(members := columns[near[row]])
                parents[found] = parents[members] = found.min()
    return roots(np.arange(len(pixels)))
