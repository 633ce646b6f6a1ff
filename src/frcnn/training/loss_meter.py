"""Each epoch's mean losses, and a watch for steps that are not finite."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from frcnn.data.sample import Sample
from frcnn.errors import FrcnnError
from frcnn.progress import console
from frcnn.training.run import State

MAX_BAD_STEPS = 5
_READ_EVERY = 8  # reading a GPU's results waits for it, so steps are read in groups


class Diverged(FrcnnError):
    """Several steps in a row were not finite."""


class LossMeter:
    """Its sums are part of the run's `state`, so that an epoch that resumes is logged whole."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._waiting: list[tuple[Sequence[Sample], dict[str, Tensor]]] = []
        self._bad_steps = 0

    def add(self, images: Sequence[Sample], losses: dict[str, Tensor], gradient: Tensor) -> None:
        self._waiting.append((images, losses | {"gradient": gradient}))
        if len(self._waiting) == _READ_EVERY:
            self.read()

    def means(self) -> dict[str, float]:
        """Each loss's mean over the finite steps since the last call."""
        self.read()
        sums, self._state.loss_sums = self._state.loss_sums, {}
        steps = sums.pop("steps", 0)
        return {name: round(total / steps, 5) for name, total in sums.items()}

    def read(self) -> None:
        waiting, self._waiting, sums = self._waiting, [], self._state.loss_sums
        for images, terms in waiting:
            values = dict(zip(terms, torch.stack(list(terms.values())).tolist(), strict=True))
            broken = next(
                (name for name, value in values.items() if not math.isfinite(value)), None
            )
            if broken is None:
                self._bad_steps = 0
                del values["gradient"]
                for name, value in (values | {"steps": 1}).items():
                    sums[name] = sums.get(name, 0) + value
                continue
            self._bad_steps += 1
            term = broken if broken == "gradient" else f"{broken} loss"
            cause = f"the {term} was not finite on {', '.join(s.path.name for s in images)}"
            if self._bad_steps >= MAX_BAD_STEPS:
                raise Diverged(
                    f"Stopped after {MAX_BAD_STEPS} bad steps in a row: {cause}. "
                    "The last good weights are saved. Lower --learning-rate."
                )
            console.print(f"Skipped a step: {cause}.")
