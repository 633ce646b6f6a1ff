"""A model in its fastest form for one device and precision."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from frcnn.accelerate.folding import folded
from frcnn.accelerate.graphs import Function, Replayed, compiled
from frcnn.accelerate.packing import packed
from frcnn.accelerate.precision import autocast
from frcnn.config import Config, Precision
from frcnn.models.box_head import OUTPUT_LAYERS
from frcnn.models.rcnn import RCNN
from frcnn.padded import PaddedBoxes

Pending = Callable[[], np.ndarray]
"""Waits for a table [B, N, 7] of `PaddedBoxes`' fields."""


class FastNetwork:
    @torch.inference_mode()
    def __init__(
        self,
        model: RCNN,
        device: torch.device,
        precision: Precision,
        pack: bool = False,
        graphs: bool = False,
        compile_after: int | None = None,
    ) -> None:
        self.device, self.precision = device, precision
        dtype = getattr(torch, precision)
        self.layers = packed(model, dtype) if pack else folded(model, device, dtype)
        self._outputs: list[Tensor] = []
        if precision == "float16":
            for name, layer in self.layers.named_modules():
                if name.rpartition(".")[2] in OUTPUT_LAYERS:
                    layer.register_forward_hook(partial(_add_sum, self._outputs))
        forward = partial(_watched, self._outputs, self.layers.forward)
        compile = None if compile_after is None else partial(compiled, forward)
        replayed = Replayed(forward, device, compile, compile_after or 0, graphs=graphs)
        self._forward: Function = forward if _is_direct(device) else replayed

    def detect(self, *arguments: Any) -> Pending:
        """Start `RCNN.forward`, on tensors that may be on any device."""
        with torch.inference_mode(), autocast(self.device, self.precision):
            return _fetch(*self._forward(*arguments))

    def propose(self, images: Tensor, sizes: Tensor, top: tuple[int, int]) -> Pending:
        def propose(images: Tensor, sizes: Tensor) -> PaddedBoxes:
            assert self.layers.rpn is not None
            return self.layers.rpn.propose(self.layers.features(images, sizes), sizes, top)

        with torch.inference_mode(), autocast(self.device, self.precision):
            given = images.to(self.device), sizes.to(self.device)
            return _fetch(*_watched(self._outputs, propose, *given))

    def with_limits(self, config: Config) -> Self:
        """The same layers under other limits. It runs too seldom for graphs of its own."""
        other = copy.copy(self)
        other.layers = copy.copy(self.layers)
        other.layers.config = config
        forward = partial(_watched, self._outputs, other.layers.forward)
        other._forward = Replayed(forward, self.device, graphs=False)
        return other


def _is_direct(device: torch.device) -> bool:
    """Whether there is nothing to move, record or compile."""
    return device.type == "cpu"


def _add_sum(sums: list[Tensor], layer: nn.Module, inputs: Any, output: Tensor) -> None:
    sums.append(output.sum(dtype=torch.float32))


def _watched(sums: list[Tensor], function: Function, *arguments: Any) -> tuple[Tensor, Tensor]:
    """The boxes as one table, and a total that is not finite if any output layer overflowed.

    Scores that overflow would otherwise read as nothing found.
    """
    sums.clear()
    boxes, *columns = function(*arguments)
    table = torch.cat([boxes, *(column[..., None] for column in columns)], 2)
    return table, torch.stack(sums).sum() if sums else table.new_zeros(())


def _fetch(table: Tensor, total: Tensor) -> Pending:
    """Start a copy to the host, so that a GPU need not be waited for until its result is needed."""
    copied = torch.cuda.Event() if table.is_cuda else None
    table, total = (tensor.to("cpu", non_blocking=table.is_cuda) for tensor in (table, total))
    if copied is not None:
        copied.record()

    def result() -> np.ndarray:
        if copied is not None:
            copied.synchronize()
        if not math.isfinite(total):
            raise OverflowError("its scores were not finite")
        return table.numpy()

    return result
