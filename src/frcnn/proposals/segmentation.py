"""Felzenszwalb and Huttenlocher's graph segmentation, on a four-connected grid."""

import numpy as np

from frcnn.jit import jit

_STEPS = 16  # weights are rounded to sixteenths, so that counting can sort them


@jit(fastmath=True)
def sorted_edges(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges of `image` [C, H, W] from lightest to heaviest, and their weights.

    Edge 2p joins pixel p to the one on its right, and edge 2p + 1 to the one below.
    """
    channels, height, width = image.shape
    pixels = height * width
    planes = image.reshape(channels, pixels)
    absent = 512 * _STEPS
    keys = np.full((2, pixels), absent, np.uint16)
    for down, reach in enumerate((1, width)):
        squares = np.zeros(max(pixels - reach, 0), np.float32)
        for c in range(channels):
            here, there = planes[c], planes[c, reach:]
            for p in range(len(squares)):
                squares[p] += (here[p] - there[p]) * (here[p] - there[p])
        for p in range(len(squares)):
            keys[down, p] = np.int32(np.sqrt(squares[p]) * np.float32(_STEPS) + np.float32(0.5))
    keys[0, width - 1 :: width] = absent

    tally = np.zeros(absent + 2, np.uint32)
    for key in keys.ravel():
        tally[key + 1] += 1
    places = tally.cumsum()
    count = places[absent]
    edges, weights = np.empty(2 * pixels, np.uint32), np.empty(2 * pixels, np.float32)
    for key in range(absent):
        weights[places[key] : places[key + 1]] = key / _STEPS
    for p in range(pixels):
        for down in range(2):
            key = keys[down, p]
            edges[places[key]] = 2 * p + down
            places[key] += 1
    return edges[:count], weights[:count]


@jit(inline="always")
def root(parent: np.ndarray, node: int) -> int:
    """The set that `node` belongs to. Paths halve on the way."""
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@jit(error_model="numpy")
def segment(
    edges: np.ndarray, weights: np.ndarray, height: int, width: int, k: float, min_size: int
) -> np.ndarray:
    """Each pixel's segment [H, W], numbered from 0. A larger `k` prefers larger segments."""
    pixels = height * width
    parent = np.arange(pixels).astype(np.uint32)
    size = np.ones(pixels, np.uint32)
    tolerance = np.full(pixels, k, np.float32)
    refused, count = edges.copy(), len(edges)
    # The second pass, over the edges that the first refused, absorbs segments that are too small.
    for absorbing in (False, True):
        waiting, count = count, 0
        for i in range(waiting):
            edge = refused[i]
            one = np.uint32(edge >> 1)
            a, b = root(parent, one), root(parent, np.uint32(one + (width if edge & 1 else 1)))
            if a == b:
                continue
            if (
                min(size[a], size[b]) < min_size
                if absorbing
                else weights[i] <= min(tolerance[a], tolerance[b])
            ):
                if size[a] < size[b]:
                    a, b = b, a
                parent[b] = a
                size[a] += size[b]
                tolerance[a] = weights[i] + np.float32(k) / np.float32(size[a])
            else:
                refused[count] = edge
                count += 1

    labels, numbers = np.empty(pixels, np.int32), np.full(pixels, -1, np.int32)
    count = 0
    for pixel in range(pixels):
        top = root(parent, np.uint32(pixel))
        if numbers[top] < 0:
            numbers[top] = count
            count += 1
        labels[pixel] = numbers[top]
    return labels.reshape(height, width)
