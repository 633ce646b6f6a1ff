"""Updating weights: the rate schedule, clipping, and the skipping of non-finite steps."""

import math

import torch
from torch import Tensor

from frcnn.accelerate.distributed import add_across, ranks
from frcnn.config import Recipe

LOG_SCALE = "log_scale"
READER = "hint_reader"

_TRUNK_RATE = 0.1
_READER_RATE = 4.0
_HIGHEST_LOG_SCALE = 16.0
_STEPS_TO_DOUBLE = 1000
_FUSED_SKIPPING = "cpu", "cuda"  # Apple's fused optimisers may ignore the scale and the skip


def rate_factor(recipe: Recipe, progress: float) -> float:
    """The share of the peak rate that applies at `progress`, from 0 to 1."""
    warm = min(0.01 + progress / recipe.warmup, 1) if recipe.warmup else 1
    if recipe.drop_at is not None:
        return warm * (0.1 if progress >= recipe.drop_at else 1)
    return warm * (0.01 + 0.99 * (1 + math.cos(math.pi * min(progress, 1))) / 2)


class Optimiser:
    """AdamW or SGD over the trainable weights, whose gradients are views of one flat tensor.

    That makes summing across processes, clipping and the check for NaN one operation each, and it
    gives a CUDA graph a fixed place to write to.
    """

    def __init__(self, weights: dict[str, Tensor], recipe: Recipe, *, scaled: bool = False) -> None:
        """If `scaled`, losses come multiplied by `loss_scale`, so that float16 keeps them."""
        self.weights, self.recipe, self._scaled = weights, recipe, scaled
        sizes = [weight.numel() for weight in self.weights.values()]
        self._flat = torch.zeros(sum(sizes), device=next(iter(weights.values())).device)
        self._factor = torch.zeros((), dtype=torch.float64)
        self._log_scale = self._flat.new_tensor(_HIGHEST_LOG_SCALE * scaled)
        self.gradients: list[Tensor] = []
        rates = {
            "backbone.": recipe.backbone_rate,
            "trunk.backbone.": _TRUNK_RATE,
            READER: _READER_RATE,
        }
        runs: dict[str, Tensor] = {}
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for (name, weight), piece in zip(
            self.weights.items(), self._flat.split(sizes), strict=True
        ):
            weight.grad = piece.as_strided(weight.shape, weight.stride())
            self.gradients.append(weight.grad)
            runs[name] = _as_stored(weight)
            runs[name].grad = piece
            rate = next((rate for part, rate in rates.items() if name.startswith(part)), 1)
            rate *= recipe.bias_rate if name.endswith("bias") else 1
            decay = recipe.weight_decay if weight.ndim > 1 or recipe.decay_biases else 0
            groups.setdefault((rate * recipe.learning_rate, decay), []).append(runs[name])
        settings = [
            {"params": p, "peak": rate, "weight_decay": decay}
            for (rate, decay), p in groups.items()
        ]

        # State exists from the start, so a skipped first step or a checkpoint has it to rely on.
        self._inner: torch.optim.Optimizer
        if recipe.optimiser == "sgd":
            self._inner, slots = (
                torch.optim.SGD(settings, momentum=0.9, fused=True),
                ["momentum_buffer"],
            )
        else:
            self._inner, slots = torch.optim.AdamW(settings, fused=True), ["exp_avg", "exp_avg_sq"]
        self._slots: dict[str, Tensor] = {}
        for name, weight in self.weights.items():
            own = {slot: torch.zeros_like(weight) for slot in slots}
            own["step"] = self._flat.new_zeros(())
            self._slots |= {f"{slot}/{name}": tensor for slot, tensor in own.items()}
            self._inner.state[runs[name]] = own | {slot: _as_stored(own[slot]) for slot in slots}

    @property
    def loss_scale(self) -> Tensor:
        return self._log_scale.floor().exp2()

    def state(self) -> dict[str, Tensor]:
        """The live tensors that make up its state. Copying into them restores it."""
        own = {"rate": self._factor} | ({LOG_SCALE: self._log_scale} if self._scaled else {})
        return own | self._slots

    def update(self, progress: float, batches: int) -> Tensor:
        """Apply the gradients summed over `batches`, if all are finite. Returns their norm."""
        factor, before = rate_factor(self.recipe, progress), float(self._factor)
        if self.recipe.optimiser == "sgd" and before not in (0, factor):
            # Caffe keeps the rate inside the velocity, so a change reaches it gradually.
            velocities = [state["momentum_buffer"] for state in self._inner.state.values()]
            torch._foreach_mul_(velocities, before / factor)
        self._factor.fill_(factor)
        for group in self._inner.param_groups:
            group["lr"] = group["peak"] * factor

        add_across(self._flat)
        if self._scaled:
            self._flat /= self.loss_scale
        count = batches * ranks()
        norm = torch.dot(self._flat, self._flat).sqrt() / count
        finite = norm.isfinite()
        self._step(count * (norm / self.recipe.clip_norm).clamp(min=1), finite)
        self.discard()
        return self._adjust_scale(norm, finite) if self._scaled else norm

    def discard(self) -> None:
        """Forget the waiting gradients."""
        self._flat.zero_()

    def _step(self, divisor: Tensor, finite: Tensor) -> None:
        if self._flat.device.type in _FUSED_SKIPPING:
            # Fused optimisers divide by the one and skip on the other, without a wait.
            vars(self._inner).update(grad_scale=divisor, found_inf=(~finite).float())
            self._inner.step()
        elif finite:
            self._flat /= divisor
            self._inner.step()

    def _adjust_scale(self, norm: Tensor, finite: Tensor) -> Tensor:
        """Halve the scale after an overflow, which is no bad step, and let it creep back up."""
        overflowed = ~finite & (self._log_scale >= 1)
        self._log_scale += torch.where(overflowed, -1.0, 1 / _STEPS_TO_DOUBLE)
        self._log_scale.clamp_(max=_HIGHEST_LOG_SCALE)
        return norm.where(~overflowed, 0.0)


def _as_stored(tensor: Tensor) -> Tensor:
    """Its memory as one run. Fused optimisers would first copy a gradient of any other layout."""
    return tensor.detach().as_strided((tensor.numel(),), (1,))
