"""Fixed layers on Numba's kernels. Those that take arrays compute in float32, on [B, H, W, C]."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from frcnn.kernels import cpu_conv, cpu_winograd
from frcnn.kernels.cpu_launch import as_array, empty, launch
from frcnn.kernels.simd import LANES

_NOTHING = np.empty((0, 0), np.float32)
_LONGEST_SUM = 1792  # longer ones go in parts, which stay in the cache
_OWN_TILES, _SHARED_TILES = 48, 384  # at a time, for one thread and for all


def _empty(*shape: int) -> np.ndarray:
    """Unlike NumPy's arrays, torch's start on a cache line."""
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()


def _panels(weight: Tensor) -> np.ndarray:
    """A `weight` [out, ...] as `cpu_conv` wants it."""
    rows = weight.detach().flatten(1).numpy()
    panels = _empty(math.ceil(len(rows) / LANES), rows.shape[1], LANES)
    whole = len(rows) // LANES
    panels[:whole], panels[-1] = rows[: whole * LANES].reshape(whole, LANES, -1).mT, rows[-LANES:].T
    return panels


class _Layer:
    def __init__(self, weight: Tensor, bias: Tensor, activation: str) -> None:
        self.outputs = len(weight)
        self.weights = _panels(weight), as_array(bias), cpu_conv.ACTIVATIONS.index(activation)


class Pointwise(_Layer):
    def __call__(self, x: np.ndarray, onto: np.ndarray = _NOTHING) -> np.ndarray:
        cells, out = x.reshape(-1, x.shape[-1]), _empty(*x.shape[:-1], self.outputs)
        ends = onto.reshape(-1, self.outputs), out.reshape(-1, self.outputs)
        launch(cpu_conv.pointwise, cells, *self.weights, *ends)
        return out


class Depthwise(_Layer):
    def __init__(self, weight: Tensor, bias: Tensor, activation: str, stride: int) -> None:
        super().__init__(weight, bias, activation)
        self.stride = stride

    def __call__(self, x: np.ndarray) -> np.ndarray:
        out = _empty(len(x), *(-(-side // self.stride) for side in x.shape[1:3]), self.outputs)
        launch(cpu_conv.depthwise, x, *self.weights, self.stride, out)
        return out


class Excite:
    """Squeeze-and-excitation, in place."""

    def __init__(self, reduce: Pointwise, expand: Pointwise) -> None:
        self.reduce, self.expand = reduce, expand

    def __call__(self, x: np.ndarray) -> np.ndarray:
        for image in x:
            launch(cpu_conv.row_means, image, means := _empty(len(image), image.shape[2]))
            launch(cpu_conv.scale, image, self.expand(self.reduce(means.mean(0))))
        return x


class LightBlock(nn.Module):
    """Those layers in a row. With a `shortcut`, the last is a `Pointwise` that adds the input."""

    def __init__(self, steps: Sequence[Callable[..., np.ndarray]], shortcut: bool) -> None:
        super().__init__()
        self.steps, self.shortcut = steps, shortcut

    def forward(self, input: Tensor) -> Tensor:
        x = first = as_array(input.float().permute(0, 2, 3, 1))
        *steps, last = self.steps
        for step in steps:
            x = step(x)
        x = last(x, first) if self.shortcut else last(x)
        return torch.from_numpy(x.transpose(0, 3, 1, 2))


class Dense(nn.Module):
    """A linear or 1×1 layer with any number of outputs, in float32."""

    def __init__(self, layer: nn.Linear | nn.Conv2d) -> None:
        super().__init__()
        self._axis, self._outputs = 1 if isinstance(layer, nn.Conv2d) else -1, len(layer.weight)
        weight, bias = layer.weight, layer.bias
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        if self._outputs < LANES:
            weight, bias = (part[torch.arange(LANES) % self._outputs] for part in (weight, bias))
        parts = enumerate(weight.split(_LONGEST_SUM, 1))
        self._parts = [Pointwise(part, bias * (n == 0), "none") for n, part in parts]

    def forward(self, input: Tensor) -> Tensor:
        x, out = as_array(input.float().movedim(self._axis, -1)), _NOTHING
        for n, part in enumerate(self._parts):
            out = part(x[..., n * _LONGEST_SUM : (n + 1) * _LONGEST_SUM], out)
        return torch.from_numpy(out[..., : self._outputs]).movedim(-1, self._axis)


class Winograd:
    """A padded 3×3 convolution of maps [B, H, W, C].

    Given `products`, which makes a function of [T, 36 × in] from 36 weights [out, in], it leaves
    the multiplying to that. Otherwise it is in float32.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor, relu: bool, products: Callable[[Tensor], Any] | None
    ) -> None:
        self._finish = as_array(bias), 0.0 if relu else -np.inf
        self._outputs, self._products = len(weight), None
        if products:
            self._products = products(_spread(weight.flatten(2)))
        else:
            taps = torch.from_numpy(_panels(weight)).unflatten(1, (-1, 9))
            self._panels = _spread(taps.mT).numpy()

    def __call__(self, maps: Tensor) -> Tensor:
        batch, height, width, channels = maps.shape
        out, threads = empty((batch, height, width, self._outputs), maps), torch.get_num_threads()
        total = batch * math.ceil(height / 4) * math.ceil(width / 4)
        source, finish = as_array(maps), (*self._finish, as_array(out))
        # With few tiles, threads do better to share out the weights.
        if not self._products and total > threads * _OWN_TILES:
            rooms = (_empty(threads, 36, _OWN_TILES, n) for n in (channels, self._outputs))
            scratch = (room.swapaxes(1, 2) for room in rooms)  # each product's rows lie together
            launch(cpu_winograd.convolve, source, total, self._panels, *scratch, *finish)
            return out
        for first in range(0, total, _SHARED_TILES):
            tiles = empty((min(_SHARED_TILES, total - first), 36, channels), maps)
            launch(cpu_winograd.to_tiles, source, first, as_array(tiles))
            launch(cpu_winograd.from_tiles, self._multiply(tiles), first, *finish)
        return out

    def _multiply(self, tiles: Tensor) -> np.ndarray:
        count = len(tiles)
        if not self._products:
            out = _empty(count, 36, self._outputs)
            launch(cpu_winograd.multiply, as_array(tiles), self._panels, out)
            return out
        # Each new length costs `products` a set-up, so lengths go in steps.
        tiles = F.pad(tiles, (0, 0, 0, 0, 0, -count % 16)) if count % 16 else tiles
        return as_array(self._products(tiles.flatten(1))[:count]).reshape(count, 36, -1)


def _spread(filters: Tensor) -> Tensor:
    """From 3×3 `filters` [..., 9] to Winograd's 6×6 ones [36, ...]."""
    g = torch.from_numpy(cpu_winograd.FILTER)
    with torch.autocast("cpu", enabled=False):
        return torch.inner(torch.kron(g, g).float(), filters.float()).to(filters.dtype)
