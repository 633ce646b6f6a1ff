"""One stage's model as it learns: its steps, its weight average and its saved state."""

import copy
from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from frcnn.accelerate.device import training_dtype
from frcnn.accelerate.graphs import Function, Replayed
from frcnn.config import Recipe
from frcnn.models.rcnn import RCNN
from frcnn.padded import Batch
from frcnn.training.optimiser import Optimiser
from frcnn.training.stages import Stage, freeze

# An estimate: compiling a shape takes minutes, and saves a millisecond or two an image.
_IMAGES_WORTH_COMPILING = 100_000


class Learner:
    def __init__(
        self,
        model: RCNN,
        recipe: Recipe,
        stage: Stage,
        device: torch.device,
        *,
        compile: bool = False,
    ) -> None:
        freeze(model, stage, recipe.frozen_stride)
        self.model, self.stage, self.device = model.to(device).train(), stage, device
        self.result = copy.deepcopy(model) if recipe.average else model
        """The weights to validate and save: the moving average, if the recipe keeps one."""
        self.optimiser = Optimiser(model, recipe)
        self._weights = list(self.optimiser.weights.values())
        self._averages = [self.result.get_parameter(name) for name in self.optimiser.weights]
        self._dtype = training_dtype(device)
        compiled, after = None, 0 if compile else _IMAGES_WORTH_COMPILING
        if device.type == "cuda":
            compiled = partial(self._learn, torch.compile(self.losses, dynamic=False))
        self.learn = Replayed(partial(self._learn, self.losses), device, compiled, after)
        """Add a batch's gradients to those waiting for `update`, and return its losses."""

    def losses(self, model: RCNN, batch: Batch) -> dict[str, Tensor]:
        with torch.autocast("cuda", self._dtype, self._dtype is not None, cache_enabled=False):
            return model.losses(batch, rpn=self.stage.rpn, head=self.stage.head)

    def _learn(self, losses_of: Function, batch: Batch) -> dict[str, Tensor]:
        losses = losses_of(self.model, batch)
        total = torch.stack(list(losses.values())).sum()
        gradients = torch.autograd.grad(total, self._weights, materialize_grads=True)
        torch._foreach_add_(self.optimiser.gradients, gradients)
        return {name: loss.detach() for name, loss in losses.items()}

    @torch.no_grad()
    def update(self, progress: float, batches: int, updates: int) -> Tensor:
        """Step on the waiting gradients, `updates` steps into the stage. Returns their norm."""
        norm = self.optimiser.update(progress, batches)
        if self.result is not self.model:
            # This weight makes it an average over about the last tenth of the run so far.
            torch._foreach_lerp_(self._averages, self._weights, 9 / (10 + updates))  # type: ignore[arg-type]
        return norm

    def state(self) -> dict[str, Tensor]:
        """What a checkpoint needs besides `result`."""
        raw = {} if self.result is self.model else self.optimiser.weights
        return self.optimiser.state() | {f"weights/{name}": weight for name, weight in raw.items()}

    @torch.no_grad()
    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(saved[name])
