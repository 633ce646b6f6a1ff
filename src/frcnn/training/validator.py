"""Scoring a model in training on the validation images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from msgspec.structs import replace
from torch import Tensor
from torch.utils._pytree import tree_map_only

from frcnn.config import Precision, Recipe, override
from frcnn.data.sample import Boxes, Sample
from frcnn.detections import Detections
from frcnn.inference.detector import Detector
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.inference.predictions import detect_samples
from frcnn.metrics.scores import Scores, fitting_limit, score
from frcnn.metrics.thresholds import borrowed_samples
from frcnn.models.rcnn import RCNN
from frcnn.training.batches import Batches
from frcnn.training.data import TrainingData
from frcnn.training.learner import Learner
from frcnn.training.seeds import seed_torch

_LOSS_IMAGES = 32
SHARES = 0.3, 0.5, 0.7, 0.85


class Validation(NamedTuple):
    scores: Scores
    found: list[Detections]


class Validator:
    def __init__(self, data: TrainingData, recipe: Recipe, device: torch.device) -> None:
        self._data, self._device = data, device
        self._precision: Precision = recipe.precision
        self._plain = replace(
            recipe, flip=False, scale_jitter=(1, 1), crop=1, colour_jitter=0, views=None
        )
        # A class that the val split lacks still needs a threshold.
        self._borrowed = borrowed_samples(data.train, data.val, len(data.classes))

    def __call__(self, model: RCNN) -> Validation:
        """Graphs would take memory from training, and are not worth recording for one pass."""
        engine = TorchEngine(
            model, self._device, precision=self._precision, compile=False, graphs=False
        )
        detector, val, classes = Detector(engine), self._data.val, self._data.classes

        def detect(samples: Sequence[Sample]) -> list[Detections]:
            given = None if model.config.input.tile else self._data.proposals(samples, model.config)
            return detect_samples(detector, samples, classes, proposals=given) if samples else []

        found, borrowed = detect(val), (self._borrowed, detect(self._borrowed))
        return Validation(score(val, found, classes, fitting_limit(val), borrowed=borrowed), found)

    def fit_share(self, model: RCNN) -> Validation:
        """Give the trunk's branch the share that scores best, and return those results.

        The trunk is the better branch on photos, and the CNN may be on other kinds of image. AP
        rises towards one peak, so the search walks down from the highest share while it does.
        """
        best, best_config = None, model.config
        for share in reversed(SHARES):
            model.config = override(model.config, {"trunk": {"share": share}})
            tried = self(model)
            if best and tried.scores.ap < best.scores.ap:
                break
            best, best_config = tried, model.config
        assert best is not None
        model.config = best_config
        return best

    @torch.no_grad()
    def loss(self, learner: Learner) -> float:
        """On a fixed few images, plain and with fixed sampling."""
        model, val = learner.result, self._data.val
        samples, losses = val[:: math.ceil(len(val) / _LOSS_IMAGES)], []
        proposals: Sequence[Boxes] | None = self._data.proposals(samples, model.config)
        model.eval()
        batches = Batches(samples, proposals, model.config, self._plain, self._data.unasked_width)
        for _, batch in batches.epoch(0):
            seed_torch(self._device, 0)
            batch = tree_map_only(Tensor, lambda tensor: tensor.to(self._device), batch)
            losses.append(sum(map(float, learner.losses(model, batch).values())))
        learner.model.train()
        return round(sum(losses) / len(losses), 5)
