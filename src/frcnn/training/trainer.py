"""The training loop. Whatever is not learning hangs off it as a callback."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace

from frcnn.accelerate.distributed import add_across, rank, ranks
from frcnn.checkpoint.description import BEST
from frcnn.checkpoint.model_file import load_model
from frcnn.data.sample import Boxes
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.inference.proposals import rpn_proposals
from frcnn.models.rcnn import RCNN
from frcnn.progress import console, track
from frcnn.training.batches import Batches
from frcnn.training.callbacks.callback import Callback
from frcnn.training.data import TrainingData
from frcnn.training.defaults import measure_offsets
from frcnn.training.feature_cache import cache_frozen_maps
from frcnn.training.learner import Learner
from frcnn.training.loss_meter import Diverged, LossMeter
from frcnn.training.run import Checkpoint, EpochRecord, State
from frcnn.training.seeds import seed_torch
from frcnn.training.stages import SCHEDULES, Stage, enter
from frcnn.training.start import Start
from frcnn.training.validator import SHARES, Validation, Validator

_SECONDS_TO_REPORT = 3


class Trainer:
    learner: Learner
    batches: Batches
    """These two belong to the current stage."""

    def __init__(
        self,
        state: State,
        data: TrainingData,
        folder: Path,
        device: torch.device,
        callbacks: Sequence[Callback],
        began: float,
    ) -> None:
        """This process took up the run at `began`, by `monotonic`."""
        self.state, self.data = state, data
        self.folder, self.device, self.callbacks = folder, device, callbacks
        self.config, self.recipe = state.origin.settings.model, state.origin.settings.recipe
        self.stages = SCHEDULES[self.recipe.schedule]
        self.losses, self.validator = LossMeter(state), Validator(data, self.recipe, device)
        self.validation: Validation | None = None
        """That of the epoch that has just ended, if it had one."""
        self.should_stop = False
        self._zero = began - state.seconds

    def fit(self, start: Start, checkpoint: Checkpoint | None = None) -> None:
        """Train to the end, from the `start` or from the `checkpoint` that the state came with."""
        with ExitStack() as stack:
            for callback in self.callbacks:
                stack.enter_context(callback)
            try:
                for number in range(self.state.stage, len(self.stages)):
                    self._enter_stage(number, start, checkpoint)
                    checkpoint = None
                    while not (self.state.stage_done or self.should_stop):
                        self._train_epoch()
                        self.emit("after_epoch", self._close_epoch())
                    self.emit("after_stage")
                    if self.should_stop:
                        break
            except Diverged:
                self.emit("after_divergence")
                raise

    def best_model(self) -> RCNN:
        model = load_model(self.folder / BEST)
        model.branches[-1].cache = self.learner.model.branches[-1].cache
        return model

    def emit(self, event: str, *arguments: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, event)(self, *arguments)

    def clock(self) -> float:
        """The seconds that the run has taken, over all its sittings."""
        return time.monotonic() - self._zero

    @property
    def deadline(self) -> float:
        """When the stage must end, on that clock."""
        return 60 * (self.recipe.minutes or math.inf) * (self.state.stage + 1) / len(self.stages)

    def epoch_name(self, epoch: int) -> str:
        number = f"{epoch}/{self.recipe.epochs}" if self.recipe.epochs else f"{epoch}"
        return f"{number} of {self.learner.stage.name}" if self.learner.stage.name else number

    def _train_epoch(self) -> None:
        state, recipe, count, waiting = self.state, self.recipe, len(self.batches), 0
        title, steps = (
            f"Epoch {self.epoch_name(state.epoch + 1)}",
            count * (recipe.epochs or math.inf),
        )
        with closing(self.batches.epoch(state.epoch, state.batch)) as epoch:
            for indices, batch in track(epoch, title, count - state.batch):
                seed_torch(self.device, recipe.seed, state.stage, state.epoch, state.batch, rank())
                losses = self.learner.learn(batch)
                steps_done = (state.epoch * count + state.batch) / steps
                state.batch, waiting = state.batch + 1, waiting + 1
                if waiting < recipe.accumulate and state.batch < count:
                    continue
                time_used = self._time_used()
                norm = self.learner.update(max(steps_done, time_used), waiting, state.updates)
                state.updates, waiting = state.updates + 1, 0
                self.losses.add([self.data.learnt[i] for i in indices], losses, norm)
                self.emit("after_step")
                if time_used >= 1:
                    state.stage_done = True
                    return

    def _close_epoch(self) -> EpochRecord:
        state, losses = self.state, self.losses.means()
        state.epoch, state.batch, self.validation = state.epoch + 1, 0, None
        state.stage_done |= state.epoch == self.recipe.epochs
        record = EpochRecord(epoch=state.epoch, loss=round(sum(losses.values()), 5), losses=losses)
        if self.learner.stage.name:
            record["stage"] = self.learner.stage.name
        is_due = state.stage_done or state.epoch % self.recipe.validate_every == 0
        if is_due and self.learner.stage is self.stages[-1]:
            began, loss = self.clock(), self.validator.loss(self.learner)
            self.validation = self.validator(self.learner.result)
            scores, state.validation_seconds = self.validation.scores, self.clock() - began
            record.update(val_loss=loss, ap=scores.ap, ap50=scores.ap50, ap75=scores.ap75)
        record["seconds"] = round(self.clock(), 1)
        state.history.append(dict(record))
        return record

    def _time_used(self) -> float:
        """The share of the stage's time that has gone, the same in every process."""
        if not self.recipe.minutes:
            return 0
        began = self.state.stage_began
        # The last validation and the report have to fit in too.
        passes = 1 + len(SHARES) if self.recipe.fit_share else 2
        available = (
            self.deadline - began - passes * self.state.validation_seconds - _SECONDS_TO_REPORT
        )
        used = torch.tensor((self.clock() - began) / max(available, 1e-3) / ranks())
        add_across(used)
        return float(used)

    def _enter_stage(self, number: int, start: Start, checkpoint: Checkpoint | None) -> None:
        state, stage, recipe = self.state, self.stages[number], self.recipe
        if not stage.head and recipe.optimiser == "sgd":  # the paper's RPN steps take half as many
            recipe = replace(recipe, batch_size=max(recipe.batch_size // 2, 1))
        self.batches = Batches(
            self.data.learnt,
            self._proposals(stage, self.stages[number - 1]),
            self.config,
            recipe,
            classes=self.data.unasked_width,
            hints=self.data.hints,
            canvas_multiple=64 if self.device.type == "cuda" else 32,  # a GPU wants few shapes
            rank=rank(),
            ranks=ranks(),
            ahead=self.device.type != "cpu",
        )
        if checkpoint:
            model = checkpoint.model
        else:
            seed_torch(self.device, recipe.seed, number)
            model = enter(stage, self._new_model(start), self.learner.result if number else None)
            state.stage, state.epoch, state.batch, state.updates = number, 0, 0, 0
            state.stage_done, state.stage_began = False, self.clock()
        model.held_out = self.data.held_out
        if model.trunk:
            model.trunk.backbone.requires_grad_(recipe.train_trunk)
        hint_width = len(self.data.hints[0]) if self.data.hints else 0
        self.learner = Learner(model, self.recipe, stage, self.device, hint_width=hint_width)
        if checkpoint:
            self.learner.restore(checkpoint.tensors)
        if recipe.views:
            cache_frozen_maps([model, self.learner.result], state.precision)
            if recipe.minutes and not checkpoint:  # fill the cache before the time is shared out
                self.validator(self.learner.result)
                state.stage_began = self.clock()

    def _new_model(self, start: Start) -> RCNN:
        few, batches = range(min(len(self.data.learnt), 8)), self.batches
        model = start.model(self.config, self.data.classes, lambda: batches.build(few, epoch=0))
        if self.config.head.measure_offsets and batches.proposals and not start.detector:
            measure_offsets(model, self.data.learnt, batches.proposals)
        return model

    def _proposals(self, stage: Stage, before: Stage) -> Sequence[Boxes] | None:
        """Those that the stage's head learns from, unless its RPN makes them as it goes."""
        if self.config.rpn is None:
            given = self.data.proposals(self.data.learnt, self.config) or []
            return [boxes[: self.config.search.count] for boxes in given]
        if stage.rpn:
            return None
        console.print(f"Storing the proposals of {before.name}.")
        engine = TorchEngine(load_model(self.folder / f"{before.name}.safetensors"), self.device)
        # The paper stores its proposals with no cap before NMS.
        cap, count = self.config.rpn.train_top
        top = cap if self.config.pyramid else 100_000, count
        return [found.boxes for found in rpn_proposals(engine, self.data.learnt, top)]
