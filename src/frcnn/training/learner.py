"""One stage's model as it learns: its steps, its EMA and its saved state."""

import math
from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from frcnn.accelerate.device import using
from frcnn.accelerate.folding import light_copy
from frcnn.accelerate.graphs import Function, Replayed, compiled
from frcnn.accelerate.precision import autocast, half_precision, resolve_precision
from frcnn.config import Precision, Recipe
from frcnn.fallback import is_out_of_memory
from frcnn.models.rcnn import RCNN
from frcnn.padded import Batch
from frcnn.progress import console
from frcnn.training.optimiser import LOG_SCALE, READER, Optimiser
from frcnn.training.stages import Stage, freeze

# An estimate: compiling a shape takes minutes, and saves a millisecond or two an image.
_IMAGES_WORTH_COMPILING = 100_000

Losses = dict[str, Tensor]


class Learner:
    def __init__(
        self,
        model: RCNN,
        recipe: Recipe,
        stage: Stage,
        device: torch.device,
        *,
        compile: bool = False,
        hint_width: int = 0,
    ) -> None:
        """With a `hint_width`, a layer outside the model learns to read hints from its maps."""
        freeze(model, stage, recipe.frozen_stride)
        self.model, self.stage, self.device = model.to(device).train(), stage, device
        frozen = {id(p): p for p in model.parameters() if not p.requires_grad}
        self.result = light_copy(model, frozen) if recipe.average else model
        """The weights to validate and save: the EMA, if the recipe keeps one."""
        self._precision = resolve_precision(recipe.precision, device, training=True)
        self.half = half_precision(self._precision)
        weights: dict[str, Tensor] = {n: p for n, p in model.named_parameters() if p.requires_grad}
        self._weights = list(weights.values())
        self._ema = [self.result.get_parameter(name) for name in weights]
        if hint_width:
            shape = 1 + model.pyramid.channels, hint_width
            weights[READER] = torch.zeros(shape, device=device, requires_grad=True)
        self.optimiser = Optimiser(weights, recipe, scaled=self._precision == "float16")
        self._compile_after = 0 if compile else _IMAGES_WORTH_COMPILING
        self._steps: dict[Precision, Replayed] = {}
        self._most_images = math.inf

    @property
    def precision(self) -> Precision:
        """The type that the dense layers run in."""
        return "float32" if self.half.failure else self._precision

    def losses(self, model: RCNN, batch: Batch) -> Losses:
        return _losses(self.stage, self.precision, model, None, batch)

    def learn(self, batch: Batch) -> Losses:
        """Add a batch's gradients to those waiting for `update`, and return its losses.

        A batch too large for the memory goes in parts, whose gradients add up to its own.
        """
        with using(self.device):
            return self._learn(batch, 1.0)

    def _learn(self, batch: Batch, share: float) -> Losses:
        images = max(len(leaf) for leaf in tree_leaves(batch) if isinstance(leaf, Tensor))
        if images <= self._most_images:
            exact = partial(self._step, "float32", batch, share)
            try:
                if self._precision == "float32":
                    return exact()
                return self.half.attempt(partial(self._step, self._precision, batch, share), exact)
            except (RuntimeError, MemoryError) as error:
                if images == 1 or not is_out_of_memory(error):
                    raise
            self._most_images = math.ceil(images / 2)
            console.print(f"Memory ran out, so a batch now goes in parts of {self._most_images}.")
        portion = math.ceil(images / 2) / images
        first = self._learn(tree_map_only(Tensor, partial(_half, 0), batch), share * portion)
        second = self._learn(tree_map_only(Tensor, partial(_half, 1), batch), share * (1 - portion))
        return {name: loss + second[name] for name, loss in first.items()}

    def _step(self, precision: Precision, batch: Batch, share: float) -> Losses:
        if precision not in self._steps:
            # These refer to the learner's parts and not to it, so that its graphs go when it does.
            reader = self.optimiser.weights.get(READER)
            forward = partial(_losses, self.stage, precision, self.model, reader)
            backward = partial(_backward, self.optimiser)
            step = Replayed(
                partial(backward, forward),
                self.device,
                lambda: partial(backward, compiled(forward)),
                self._compile_after,
            )
            self._steps = {precision: step}
        losses = self._steps[precision](batch, share)
        if precision == "float16" and not torch.stack(list(losses.values())).isfinite().all():
            self.optimiser.discard()
            raise OverflowError("its losses were not finite")
        return losses

    @torch.no_grad()
    def update(self, progress: float, batches: int, updates: int) -> Tensor:
        """Step on the waiting gradients, `updates` steps into the stage. Returns their norm."""
        with using(self.device):
            norm = self.optimiser.update(progress, batches)
            if self.result is not self.model:
                # This weight makes it an average over about the last tenth of the run so far.
                torch._foreach_lerp_(self._ema, self._weights, 9 / (10 + updates))  # type: ignore[arg-type]
        return norm

    def state(self) -> dict[str, Tensor]:
        """What a checkpoint needs besides `result`."""
        return self.optimiser.state() | {
            f"weights/{name}": weight
            for name, weight in self.optimiser.weights.items()
            if self.result is not self.model or name == READER
        }

    @torch.no_grad()
    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            # A checkpoint may have been saved without a loss scale or a reader. Both start anew.
            if name in saved or not name.endswith((LOG_SCALE, READER)):
                tensor.copy_(saved[name])


def _losses(
    stage: Stage, precision: Precision, model: RCNN, reader: Tensor | None, batch: Batch
) -> Losses:
    with autocast(batch.images.device, precision):
        return model.losses(batch, rpn=stage.rpn, head=stage.head, reader=reader)


@torch.enable_grad()
def _backward(optimiser: Optimiser, forward: Function, batch: Batch, share: float) -> Losses:
    """Gradients are added last and at once, so that a step that fails leaves none behind."""
    losses = forward(batch)
    total = torch.stack(list(losses.values())).sum() * share * optimiser.loss_scale
    gradients = torch.autograd.grad(total, list(optimiser.weights.values()), materialize_grads=True)
    torch._foreach_add_(optimiser.gradients, gradients)
    return {name: loss.detach() * share for name, loss in losses.items()}


def _half(which: int, rows: Tensor) -> Tensor:
    """A branch's batch may be the smaller. Once it is one image, both halves take that."""
    return rows.tensor_split(2)[which] if len(rows) > 1 else rows
