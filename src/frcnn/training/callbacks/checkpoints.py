"""Saving the run now and then, at each stage's end, and when it is asked to stop."""

import signal
import threading
import time
from typing import Any, Self

import torch

from frcnn.accelerate.distributed import add_across, gather, rank
from frcnn.checkpoint.model_file import save_model
from frcnn.progress import console
from frcnn.training.callbacks.callback import Callback
from frcnn.training.run import Checkpoint, EpochRecord, write_checkpoint
from frcnn.training.trainer import Trainer

_SECONDS_BETWEEN_SAVES = 600
_SHARE_OF_TIME = 0.05  # that saving may take, where epochs are short and models large


class Checkpoints(Callback):
    """The first Ctrl-C or SIGTERM lets the step finish and saves. A second Ctrl-C does not wait."""

    def __enter__(self) -> Self:
        self._saved_at, self._seconds_to_save = time.monotonic(), 0.0
        self._interrupted = False
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
        self._handlers: dict[int, Any] = {n: signal.signal(n, self._interrupt) for n in numbers}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def after_step(self, trainer: Trainer) -> None:
        self._save_after(trainer, _SECONDS_BETWEEN_SAVES)

    def after_epoch(self, trainer: Trainer, record: EpochRecord) -> None:
        if not trainer.state.stage_done:
            self._save_after(trainer, self._seconds_to_save / _SHARE_OF_TIME)

    def after_stage(self, trainer: Trainer) -> None:
        name = trainer.learner.stage.name
        if name and trainer.state.stage_done and rank() == 0:
            save_model(trainer.learner.result, trainer.folder / f"{name}.safetensors")
        self._save_after(trainer, 0)
        gather(None)  # the others wait for the files

    def after_divergence(self, trainer: Trainer) -> None:
        self._save(trainer)

    def _interrupt(self, number: int, frame: object) -> None:
        if self._interrupted and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._interrupted = True

    def _save_after(self, trainer: Trainer, seconds: float) -> None:
        votes = torch.tensor(
            [self._interrupted, time.monotonic() - self._saved_at >= seconds]
        ).int()
        add_across(votes)
        if votes.any():
            trainer.losses.read()
            self._save(trainer)
        if votes[0]:
            console.print(f"Saved in {trainer.folder}. Continue with --resume.")
            raise KeyboardInterrupt

    def _save(self, trainer: Trainer) -> None:
        began, learner, trainer.state.seconds = time.monotonic(), trainer.learner, trainer.clock()
        if rank() == 0:
            write_checkpoint(
                trainer.folder, Checkpoint(trainer.state, learner.result, learner.state())
            )
        self._saved_at = time.monotonic()
        self._seconds_to_save = self._saved_at - began
