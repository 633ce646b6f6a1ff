"""Hierarchical grouping: merge the two most similar neighbours until one region is left.

R segments give 2R - 1 regions, numbered in the order they appear.
"""

import heapq

import numpy as np

from frcnn.jit import jit
from frcnn.proposals.colour import COLOUR_BINS, DIRECTIONS, TEXTURE_BINS
from frcnn.proposals.segmentation import root

Regions = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Sizes, boxes, colour histograms, texture histograms, and the [R, R] table of who touches whom."""


@jit(error_model="numpy")
def describe(labels: np.ndarray, bins: np.ndarray) -> Regions:
    """The segments of `labels` [H, W], with room for the regions that merging will add."""
    height, width = labels.shape
    count, channels = labels.max() + 1, len(bins)
    total = 2 * count - 1
    sizes = np.zeros(total, np.float32)
    boxes = np.zeros((total, 4), np.int32)
    boxes[:, :2] = max(height, width)
    touching = np.zeros((count, count), np.bool_)
    for y in range(height):
        for x in range(width):
            r = labels[y, x]
            sizes[r] += 1
            right, below = labels[y, min(x + 1, width - 1)], labels[min(y + 1, height - 1), x]
            if right != r or below != r or x == 0 or y == height - 1 or x == width - 1 or y == 0:
                touching[r, right] = touching[right, r] = touching[r, below] = touching[
                    below, r
                ] = True
                boxes[r, 2], boxes[r, 3] = max(boxes[r, 2], x + 1), y + 1
                boxes[r, 0], boxes[r, 1] = min(boxes[r, 0], x), min(boxes[r, 1], y)
                boxes[right, 0] = min(boxes[right, 0], min(x + 1, width - 1))
                boxes[below, 1] = min(boxes[below, 1], min(y + 1, height - 1))

    colour = np.empty((total, channels, COLOUR_BINS), np.float32)
    texture = np.empty((total, channels, DIRECTIONS, 2, TEXTURE_BINS), np.float32)
    flat = labels.ravel().view(np.uint32)
    for c in range(channels):
        tally = np.zeros((count, 1 + DIRECTIONS, 32), np.int32)
        for p in range(len(flat)):
            for k in range(1 + DIRECTIONS):
                tally[flat[p], k, bins[c, p, k]] += 1
        for r in range(count):
            share = 1 / (sizes[r] * channels)
            for i in range(COLOUR_BINS):
                colour[r, c, i] = tally[r, 0, i] * share
            for k in range(DIRECTIONS):
                # An orientation sees the slopes of its own sign; the others count as zero for it.
                for sign in range(2):
                    rest = sizes[r]
                    for i in range(1, TEXTURE_BINS):
                        found = tally[r, 1 + k, TEXTURE_BINS + i if sign else TEXTURE_BINS - 1 - i]
                        texture[r, c, k, sign, i] = found * share / (2 * DIRECTIONS)
                        rest -= found
                    texture[r, c, k, sign, 0] = rest * share / (2 * DIRECTIONS)
    return sizes, boxes, colour.reshape(total, -1), texture.reshape(total, -1), touching


@jit(fastmath=True, inline="always")
def _intersection(histograms: np.ndarray, a: int, b: int) -> float:
    shared = np.float32(0)
    for i in range(histograms.shape[1]):
        shared += min(histograms[a, i], histograms[b, i])
    return float(shared)


@jit(fastmath=True)
def similarity(regions: Regions, a: int, b: int, terms: np.ndarray, pixels: float) -> float:
    """The sum of the chosen `terms`: colour, texture, size and fill."""
    sizes, boxes, colour, texture, _ = regions
    width = max(boxes[a, 2], boxes[b, 2]) - min(boxes[a, 0], boxes[b, 0])
    height = max(boxes[a, 3], boxes[b, 3]) - min(boxes[a, 1], boxes[b, 1])
    both = sizes[a] + sizes[b]
    return (
        (_intersection(colour, a, b) if terms[0] else 0.0)
        + (_intersection(texture, a, b) if terms[1] else 0.0)
        + terms[2] * (1 - both / pixels)
        + terms[3] * (1 - (width * height - both) / pixels)
    )


@jit(error_model="numpy")
def group(regions: Regions, terms: np.ndarray) -> np.ndarray:
    """Every region's box [2R - 1, 4]. Only the rows that `describe` left free are written to."""
    sizes, boxes, colour, texture, touching = regions
    count = len(touching)
    pixels = float(sizes[:count].sum())
    neighbours = [np.flatnonzero(touching[r]) for r in range(count)]
    pairs = [
        (-similarity(regions, a, b, terms, pixels), a, b)
        for a in range(count)
        for b in map(int, neighbours[a])
        if a < b
    ]
    heapq.heapify(pairs)
    parent, seen_by = np.arange(len(sizes)), np.full(len(sizes), -1)
    for new in range(count, len(sizes)):
        _, a, b = heapq.heappop(pairs)
        while parent[a] != a or parent[b] != b:  # one of them has been merged since
            _, a, b = heapq.heappop(pairs)
        parent[a] = parent[b] = seen_by[new] = new
        sizes[new] = sizes[a] + sizes[b]
        for i in range(2):
            boxes[new, i] = min(boxes[a, i], boxes[b, i])
            boxes[new, i + 2] = max(boxes[a, i + 2], boxes[b, i + 2])
        share = sizes[a] / sizes[new]
        for histograms in (colour, texture):
            for i in range(histograms.shape[1]):
                histograms[new, i] = histograms[b, i] + share * (
                    histograms[a, i] - histograms[b, i]
                )
        around, found = np.concatenate((neighbours[a], neighbours[b])), 0
        for old in around:
            other = root(parent, old)
            if seen_by[other] != new:
                seen_by[other], around[found] = new, other
                found += 1
                heapq.heappush(pairs, (-similarity(regions, other, new, terms, pixels), other, new))
        neighbours.append(around[:found])
    return boxes.copy()
