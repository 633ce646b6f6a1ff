"""The events of a run."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Self

import numpy as np

from frcnn.accelerate.distributed import gather
from frcnn.training.run import EpochRecord

if TYPE_CHECKING:
    from frcnn.training.trainer import Trainer


class Callback:
    """It is entered for as long as the trainer runs. Every process calls it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def after_step(self, trainer: "Trainer") -> None:
        """The weights have been updated."""

    def after_epoch(self, trainer: "Trainer", record: EpochRecord) -> None:
        pass

    def after_stage(self, trainer: "Trainer") -> None:
        """A stage has ended, or a callback has stopped the run."""

    def after_divergence(self, trainer: "Trainer") -> None:
        """Too many steps were not finite. They changed no weight, and the run is about to fail."""


class OnEpoch(Callback):
    """A user's function of each epoch's record. It stops the run by returning True."""

    def __init__(self, function: Callable[[EpochRecord], object]) -> None:
        self._function = function

    def after_epoch(self, trainer: "Trainer", record: EpochRecord) -> None:
        answer = self._function(record)
        # Not any true value: a function may pass on what a logger or a write returned.
        trainer.should_stop |= any(gather(answer is True or answer is np.True_))
