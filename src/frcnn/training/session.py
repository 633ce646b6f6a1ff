"""Carrying out a planned run: each stage's starting weights, proposals, loop and validation."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor
from torch.utils._pytree import tree_map_only

from frcnn.accelerate.distributed import gather, rank
from frcnn.checkpoint.description import BEST, LAST
from frcnn.checkpoint.model_file import load_model, read_tensors, save_model
from frcnn.data.sample import Boxes, Sample
from frcnn.detections import Detections
from frcnn.inference.detector import Detector
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.inference.loader import load_torch_model
from frcnn.inference.predictions import detect_samples, join_classes
from frcnn.inference.proposals import rpn_proposals, searched_proposals
from frcnn.metrics.scores import Scores, fitting_limit, score
from frcnn.models.pretrained import from_classifier, from_detector, imagenet_weights, standardise
from frcnn.models.rcnn import RCNN
from frcnn.progress import console
from frcnn.proposals.files import ProposalFile
from frcnn.training.batches import Batches, batches_for
from frcnn.training.defaults import measure_offsets
from frcnn.training.learner import Learner
from frcnn.training.loop import Loop, seed_torch
from frcnn.training.run import State
from frcnn.training.stages import SCHEDULES, Stage, enter
from frcnn.training.watch import stop_requests

Scored = tuple[Scores, list[Detections]]

_LOSS_IMAGES = 32


@dataclass
class Session:
    state: State
    classes: tuple[str, ...]
    train: Sequence[Sample]
    val: Sequence[Sample]
    proposal_file: ProposalFile | None
    folder: Path
    device: torch.device
    began: float
    """When this process took up the run, by `time.monotonic`."""

    def __post_init__(self) -> None:
        self.sources = self.state.origin.sources
        self._best: Scored | None = None
        settings = self.state.origin.settings
        self.config, self.recipe = settings.model, settings.recipe
        self._seconds_before = self.state.seconds

    def clock(self) -> float:
        return self._seconds_before + time.monotonic() - self.began

    def run(
        self, checkpoint: dict[str, Tensor] | None, on_epoch: Callable[[dict[str, Any]], None]
    ) -> Scored:
        """Train to the end, from the start or from the `checkpoint` that `state` came with.

        Returns how the best model does on the validation images.
        """
        state, stages = self.state, SCHEDULES[self.recipe.schedule]
        result = None
        for number in range(state.stage, len(stages)):
            stage = stages[number]
            proposals = self._train_proposals(stage, stages[number - 1])
            if checkpoint is None:
                seed_torch(self.recipe.seed, number)
                model = enter(stage, self._new_model(proposals), result)
                state.stage, state.epoch, state.batch, state.updates = number, 0, 0, 0
                state.stage_done, state.stage_began = False, self.clock()
            else:
                model = load_model(self.folder / LAST)
            batches = self._batches(stage, proposals)
            learner = Learner(model, self.recipe, stage, self.device)
            if checkpoint is not None:
                learner.restore(checkpoint)
            deadline = 60 * (self.recipe.minutes or math.inf) * (number + 1) / len(stages)
            validate = self._validate if stage is stages[-1] else None
            with stop_requests() as stop:
                Loop(
                    learner,
                    batches,
                    state,
                    self.folder,
                    validate,
                    deadline,
                    self.clock,
                    stop,
                    on_epoch,
                ).run()
            result, checkpoint = learner.result, None
            if stage.name and rank() == 0:
                save_model(result, self.folder / f"{stage.name}.safetensors")
            gather(None)  # the others wait for the files
        return self._best or self._score(load_model(self.folder / BEST))

    def _score(self, model: RCNN) -> Scored:
        detector = Detector(TorchEngine(model, self.device))
        proposals = self.sources.proposals if self.config.input.tile else self._val_proposals
        found = detect_samples(detector, self.val, self.classes, proposals=proposals)
        return score(self.val, found, self.classes, fitting_limit(self.val)), found

    def _new_model(self, proposals: Sequence[Boxes] | None) -> RCNN:
        if self.sources.init and self.sources.init != "imagenet":
            source = load_torch_model(self.sources.init)
            places = join_classes(source.classes, self.classes)
            return from_detector(self.config, self.classes, source, places)
        if self.sources.backbone_weights:
            weights = read_tensors(Path(self.sources.backbone_weights))[0]
            model = from_classifier(self.config, self.classes, weights)
        else:
            published = imagenet_weights(self.config.backbone)
            model = from_classifier(self.config, self.classes, published)
            if published is None:
                batches = Batches(self.train, proposals, self.config.input, self.recipe)
                standardise(model, batches.build(range(min(len(self.train), 8)), epoch=0))
        if self.config.head.measure_offsets and proposals is not None:
            measure_offsets(model, self.train, proposals)
        return model

    def _train_proposals(self, stage: Stage, before: Stage) -> Sequence[Boxes] | None:
        if self.config.rpn is None:
            return [boxes[: self.config.search.count] for boxes in self._external(self.train)]
        if stage.rpn:
            return None
        console.print(f"Storing the proposals of {before.name}.")
        engine = TorchEngine(load_model(self.folder / f"{before.name}.safetensors"), self.device)
        # The paper stores its proposals with no cap before NMS.
        cap, count = self.config.rpn.train_top
        top = cap if self.config.pyramid else 100_000, count
        return [found.boxes for found in rpn_proposals(engine, self.train, top)]

    @cached_property
    def _val_proposals(self) -> Sequence[Boxes] | None:
        return None if self.config.rpn else self._external(self.val)

    def _external(self, samples: Sequence[Sample]) -> list[Boxes]:
        if self.proposal_file:
            return [self.proposal_file.boxes_for(sample.path) for sample in samples]
        return searched_proposals(samples, self.config.search)

    def _batches(self, stage: Stage, proposals: Sequence[Boxes] | None) -> Batches:
        recipe = self.recipe
        if not stage.head and recipe.optimiser == "sgd":  # the paper's RPN steps take half as many
            recipe = replace(recipe, batch_size=max(recipe.batch_size // 2, 1))
        return batches_for(self.device, self.train, proposals, self.config.input, recipe)

    @torch.no_grad()
    def _validate(self, learner: Learner) -> tuple[Scores, float]:
        """The scores, and the loss on a fixed few images, plain and with fixed sampling."""
        plain = replace(self.recipe, flip=False, scale_jitter=(1, 1), crop=1, colour_jitter=0)
        step = math.ceil(len(self.val) / _LOSS_IMAGES)
        proposals = self._val_proposals and self._val_proposals[::step]
        losses = []
        learner.result.eval()
        for _, batch in Batches(self.val[::step], proposals, self.config.input, plain).epoch(0):
            seed_torch(0)
            batch = tree_map_only(Tensor, lambda tensor: tensor.to(self.device), batch)
            losses.append(sum(map(float, learner.losses(learner.result, batch).values())))
        learner.model.train()
        scores, found = self._score(learner.result)
        if scores.ap >= self.state.best_ap:
            self._best = scores, found
        return scores, round(sum(losses) / len(losses), 5)
