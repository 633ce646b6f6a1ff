"""A model in its fastest form for one device and precision."""

import copy
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from frcnn.accelerate.folding import folded
from frcnn.accelerate.graphs import Function, Replayed, compiled
from frcnn.accelerate.packing import OUTPUT_LAYERS, packed
from frcnn.accelerate.precision import autocast
from frcnn.config import Config, Precision
from frcnn.models.rcnn import RCNN
from frcnn.padded import PaddedBoxes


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
        # Scores that overflow would read as nothing found, so their sum is kept and checked.
        self._score_sum = torch.zeros((), device=device) if precision == "float16" else None
        if self._score_sum is not None:
            for name, layer in self.layers.named_modules():
                if name.rpartition(".")[2] in OUTPUT_LAYERS:
                    layer.register_forward_hook(partial(_add_output, self._score_sum))
        forward = self.layers.forward
        compile = None if compile_after is None else partial(compiled, forward)
        replayed = Replayed(forward, device, compile, compile_after or 0, graphs=graphs)
        self._forward: Function = forward if _is_direct(device) else replayed

    def detect(self, *arguments: Any) -> PaddedBoxes:
        """`RCNN.forward`, on tensors that may be on any device."""
        with torch.inference_mode(), autocast(self.device, self.precision):
            return self._checked(self._forward(*arguments))

    def propose(self, images: Tensor, sizes: Tensor, top: tuple[int, int]) -> PaddedBoxes:
        assert self.layers.rpn is not None
        images, sizes = images.to(self.device), sizes.to(self.device)
        with torch.inference_mode(), autocast(self.device, self.precision):
            features = self.layers.features(images, sizes)
            return self._checked(self.layers.rpn.propose(features, sizes, top))

    def with_limits(self, config: Config) -> Self:
        """The same layers under other limits. It runs too seldom for graphs of its own."""
        other = copy.copy(self)
        other.layers = copy.copy(self.layers)
        other.layers.config = config
        other._forward = Replayed(other.layers.forward, self.device, graphs=False)
        return other

    def _checked(self, found: PaddedBoxes) -> PaddedBoxes:
        if self._score_sum is not None:
            finite = bool(self._score_sum.isfinite())
            self._score_sum.zero_()
            if not finite:
                raise OverflowError("its scores were not finite")
        return found


def _is_direct(device: torch.device) -> bool:
    """Whether there is nothing to move, record or compile."""
    return device.type == "cpu"


def _add_output(total: Tensor, layer: nn.Module, inputs: Any, output: Tensor) -> None:
    total += output.sum(dtype=torch.float32)
