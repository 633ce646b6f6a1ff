"""The loop over one stage's epochs: steps, validation and checkpoints."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from frcnn.accelerate.distributed import add_across, rank, ranks
from frcnn.checkpoint.description import BEST
from frcnn.checkpoint.model_file import save_model
from frcnn.metrics.scores import Scores
from frcnn.progress import console, track
from frcnn.training.batches import Batches
from frcnn.training.learner import Learner
from frcnn.training.run import State, write_checkpoint
from frcnn.training.watch import Diverged, LossWatch

_SECONDS_BETWEEN_SAVES = 600
_SECONDS_TO_REPORT = 3


def seed_torch(*numbers: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(numbers).generate_state(1)[0]))


@dataclass
class Loop:
    learner: Learner
    batches: Batches
    state: State
    folder: Path
    validate: Callable[[Learner], tuple[Scores, float]] | None
    """Gives the scores and loss on the validation images. Early stages have none to give."""
    deadline: float
    """When the stage must end, on the run's clock."""
    clock: Callable[[], float]
    stop: threading.Event
    on_epoch: Callable[[dict[str, Any]], None]
    _watch: LossWatch = field(default_factory=LossWatch)
    _saved_at: float = field(default_factory=time.monotonic)

    def run(self) -> None:
        state, recipe = self.state, self.batches.recipe
        try:
            while not state.stage_done:
                out_of_time = self._train_epoch()
                state.epoch, state.batch = state.epoch + 1, 0
                state.stage_done = out_of_time or state.epoch == recipe.epochs
                due = state.stage_done or state.epoch % recipe.validate_every == 0
                self._record_epoch(validate=due)
                self._save_or_stop(due, stop=self._agree()[1])
        except Diverged:
            self._save()
            raise

    def _train_epoch(self) -> bool:
        """Returns whether the time ran out."""
        state, learner, recipe = self.state, self.learner, self.batches.recipe
        count, waiting = len(self.batches), 0
        total = count * (recipe.epochs or math.inf)
        epoch = self.batches.epoch(state.epoch, state.batch)
        for indices, batch in track(epoch, f"Epoch {self._epoch_name(1)}", count - state.batch):
            seed_torch(recipe.seed, state.stage, state.epoch, state.batch, rank())
            losses = learner.learn(batch)
            steps_done = (state.epoch * count + state.batch) / total
            state.batch, waiting = state.batch + 1, waiting + 1
            if waiting < recipe.accumulate and state.batch < count:
                continue
            time_used, stop = self._agree()
            norm = learner.update(max(steps_done, time_used), waiting, state.updates)
            state.updates, waiting = state.updates + 1, 0
            self._watch.add([self.batches.samples[i].path for i in indices], losses, norm)
            due = time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES
            self._save_or_stop(due, stop=stop)
            if time_used >= 1:
                return True
        return False

    def _agree(self) -> tuple[float, bool]:
        """The share of the stage's time used, and whether to stop: the same in every process."""
        began = self.state.stage_began
        # The last validation and the report have to fit in too.
        available = self.deadline - began - 2 * self.state.validation_seconds - _SECONDS_TO_REPORT
        used = (self.clock() - began) / max(available, 1e-3)
        votes = torch.tensor([used / ranks(), self.stop.is_set()], dtype=torch.float64)
        add_across(votes)
        return float(votes[0]), bool(votes[1])

    def _record_epoch(self, *, validate: bool) -> None:
        state, model, losses = self.state, self.learner.result, self._watch.means()
        line: dict[str, Any] = {
            "epoch": state.epoch,
            "loss": round(sum(losses.values()), 5),
            "losses": losses,
        }
        text = f"Epoch {self._epoch_name(0)}  loss {line['loss']:.3f}"
        if self.learner.stage.name:
            line["stage"] = self.learner.stage.name
        if validate and self.validate:
            began = self.clock()
            scores, loss = self.validate(self.learner)
            state.validation_seconds = self.clock() - began
            line |= {"val_loss": loss, "ap": scores.ap, "ap50": scores.ap50, "ap75": scores.ap75}
            text += f"  val loss {loss:.3f}  AP {scores.ap:.3f}  AP50 {scores.ap50:.3f}"
            model.config = replace(model.config, min_score=scores.min_score)
            state.since_best += 1
            if scores.ap >= state.best_ap and rank() == 0:
                save_model(model, self.folder / BEST)
            if scores.ap > state.best_ap:
                state.best_ap, state.since_best = scores.ap, 0
            state.stage_done |= state.since_best == self.batches.recipe.patience
        line["seconds"] = round(self.clock(), 1)
        state.history.append(line)
        self.on_epoch(line)
        console.print(f"{text}  {self._time_left()}".rstrip())

    def _epoch_name(self, ahead: int) -> str:
        epochs, stage = self.batches.recipe.epochs, self.learner.stage.name
        number = f"{self.state.epoch + ahead}" + (f"/{epochs}" if epochs else "")
        return f"{number} of {stage}" if stage else number

    def _time_left(self) -> str:
        state, now = self.state, self.clock()
        epochs_left = (self.batches.recipe.epochs or math.inf) - state.epoch
        left = round(
            max(min((now - state.stage_began) / state.epoch * epochs_left, self.deadline - now), 0)
        )
        return "" if state.stage_done else f"{left // 60}:{left % 60:02} left"

    def _save_or_stop(self, due: bool, *, stop: bool) -> None:
        if due or stop:
            self._save()
        if stop:
            console.print(f"Saved in {self.folder}. Continue with --resume.")
            raise KeyboardInterrupt

    def _save(self) -> None:
        self.state.seconds = self.clock()
        write_checkpoint(self.folder, self.learner.result, self.learner.state(), self.state)
        self._saved_at = time.monotonic()
