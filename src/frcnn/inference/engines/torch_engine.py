"""Running a model in torch."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from frcnn.accelerate.device import choose_device
from frcnn.accelerate.folding import folded, packed
from frcnn.accelerate.graphs import Replayed
from frcnn.inference.engines.protocol import Input, Output
from frcnn.models.rcnn import RCNN
from frcnn.padded import PaddedBoxes, stack_padded

# An estimate: compiling a shape takes about half a minute, and saves about a millisecond an image.
_IMAGES_WORTH_COMPILING = 30_000


class TorchEngine:
    def __init__(
        self,
        model: RCNN,
        device: str | torch.device | None = None,
        *,
        half: bool = True,
        compile: bool | None = None,
    ) -> None:
        self.model, self.config, self.classes = model, model.config, model.classes
        self.held_out = model.held_out
        self.device = choose_device(device)
        self._on_gpu = self.device.type == "cuda"
        self._half, self._compile = half and self._on_gpu, compile
        self.batch_size = 8 if self._on_gpu else 1

    @cached_property
    def network(self) -> RCNN:
        """The model in its fastest form."""
        fixed = folded(self.model, self.device, torch.float16 if self._half else torch.float32)
        return packed(fixed) if self.device.type == "cpu" else fixed

    @cached_property
    def _detect(self) -> Replayed:
        network = self.network

        def detect(*arguments: Any) -> PaddedBoxes:
            with torch.autocast("cuda", torch.float16, self._half, cache_enabled=False):
                return network(*arguments)

        if not self._on_gpu or self._compile is False:
            return Replayed(detect, self.device)
        after = 0 if self._compile else _IMAGES_WORTH_COMPILING
        return Replayed(detect, self.device, torch.compile(detect, dynamic=False), after)

    @torch.inference_mode()
    def run(self, inputs: Sequence[Input], min_score: float) -> list[Output]:
        given = [item.proposals for item in inputs if item.proposals is not None]
        proposals = PaddedBoxes.unscored(*stack_padded(given)) if given else None
        return _unpad(self._detect(*self.stack(inputs), torch.tensor(min_score), proposals))

    @torch.inference_mode()
    def propose(self, item: Input, top: tuple[int, int]) -> Output:
        """The RPN's proposals, scored by objectness."""
        assert self.network.rpn is not None
        images, sizes = (tensor.to(self.device) for tensor in self.stack([item]))
        with torch.autocast("cuda", torch.float16, self._half):
            found = self.network.rpn.propose(self.network.features(images, sizes), sizes, top)
        return _unpad(found)[0]

    def stack(self, inputs: Sequence[Input]) -> tuple[Tensor, Tensor]:
        """The network's images and sizes."""
        settings = self.config.input
        width, height = map(settings.padded, inputs[0].size)
        shape = len(inputs), height, width, 3
        if settings.resize == "bilinear":
            images = torch.zeros(shape, device=self.device)
        else:
            images = torch.zeros(shape, dtype=torch.uint8, pin_memory=self._on_gpu)
        for canvas, (pixels, (width, height), _) in zip(images, inputs, strict=True):
            if settings.resize == "bilinear":
                whole = torch.tensor(pixels).to(self.device)[None].permute(0, 3, 1, 2).float()
                resized = F.interpolate(whole, (height, width), mode="bilinear")
                canvas[:height, :width] = resized[0].permute(1, 2, 0)
            else:
                canvas.numpy()[:height, :width] = pixels
        return images, torch.tensor([item.size for item in inputs], dtype=torch.float32)


def _unpad(found: PaddedBoxes) -> list[Output]:
    return [
        Output(boxes[valid], scores[valid], labels[valid])
        for boxes, scores, labels, valid in zip(*(t.cpu().numpy() for t in found), strict=True)
    ]
