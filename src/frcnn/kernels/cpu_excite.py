"""MobileNet's squeeze-and-excitation in one call. Its steps are too small to be worth one each."""

import numpy as np

from frcnn.jit import jit
from frcnn.kernels.bfloat16 import load, store


@jit(fastmath={"contract"})
def _add_rows(rows: np.ndarray, weights: np.ndarray, total: np.ndarray) -> None:
    """total += weights @ rows"""
    for index in range(len(rows)):
        row, weight = rows[index], weights[index]
        if weight:
            for c in range(len(total)):
                total[c] += weight * load(row[c])


@jit(fastmath={"contract"})
def excite(
    cells: np.ndarray,
    reduce: np.ndarray,
    reduce_bias: np.ndarray,
    expand: np.ndarray,
    expand_bias: np.ndarray,
    out: np.ndarray,
) -> None:
    """Scale `cells` [N, C] by hardsigmoid(relu(their mean @ `reduce`) @ `expand`), with biases."""
    count, channels = cells.shape
    mean, hidden, gate = np.zeros(channels, np.float32), reduce_bias.copy(), expand_bias.copy()
    _add_rows(cells, np.full(count, 1 / count, np.float32), mean)
    _add_rows(reduce, mean, hidden)
    for c in range(len(hidden)):
        hidden[c] = max(hidden[c], 0)
    _add_rows(expand, hidden, gate)
    for c in range(channels):
        gate[c] = min(max(gate[c] / 6 + 0.5, 0), 1)
    for index in range(count):
        cell, scaled = cells[index], out[index]
        for c in range(channels):
            store(scaled, c, load(cell[c]) * gate[c])
