"""A run's first weights: another detector's, a backbone's published ones, or random ones."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from frcnn.checkpoint.bundled import trunk_branch_weights
from frcnn.checkpoint.model_file import read_tensors
from frcnn.config import BackboneConfig, Config, TrunkConfig
from frcnn.data.classes import join_classes
from frcnn.errors import ModelError
from frcnn.inference.loader import load_torch_model
from frcnn.models.necks import TokenPyramid
from frcnn.models.pretrained import from_classifier, inherit, published_weights, standardise
from frcnn.models.rcnn import RCNN
from frcnn.padded import Batch
from frcnn.presets import PRESETS
from frcnn.training.run import Sources

Weights = dict[str, Tensor]

# What the bundled branch learnt about its own trunk's channels means nothing on another's.
_TIED_TO_TRUNK = ".pyramid.project.", ".salience.", ".classify."


class Start:
    """Each source is read once, however often it is asked for."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._weights: dict[BackboneConfig, Weights | None] = {}

    @cached_property
    def detector(self) -> RCNN | None:
        """The model that `--init` names."""
        init = self.sources.init
        return None if init in (None, "imagenet") else load_torch_model(str(init))

    def weights(self, backbone: BackboneConfig, file: str | None) -> Weights | None:
        if backbone not in self._weights:
            given = read_tensors(Path(file))[0] if file else published_weights(backbone)
            self._weights[backbone] = given
        return self._weights[backbone]

    def has_trunk(self, config: Config) -> bool:
        """Whether the detector brings the trunk that `config` names."""
        given = self.detector.config.trunk if self.detector else None
        return bool(given and config.trunk and given.name == config.trunk.name)

    def trunk_weights(self, config: Config) -> Weights | None:
        """Those of the model's trunk, unless it has none or takes them from the detector."""
        if config.trunk is None or self.has_trunk(config):
            return None
        return self.weights(config.trunk_branch().backbone, self._file(config, trunk=True))

    @torch.no_grad()
    def model(self, config: Config, classes: Sequence[str], sample: Callable[[], Batch]) -> RCNN:
        """A new model. Layers that start at random are fitted to a `sample` of the data."""
        source, trunk = self.detector, self.trunk_weights(config)
        own = None if source else self.weights(config.backbone, self._file(config, trunk=False))
        try:
            model = from_classifier(config, classes, own, trunk)
        except ModelError as error:
            if file := self.sources.backbone_weights:
                raise ModelError(f"{error}… Check that {file} holds its weights.") from error
            raise
        unmeasured = [] if source else [model]
        if source:
            weights = {k: v for k, v in source.state_dict().items() if not (trunk and _of_trunk(k))}
            inherit(model, weights, join_classes(source.classes, classes))
        elif own is None:
            standardise(model, sample())
        if trunk and config.trunk:
            description, weights = trunk_branch_weights()
            if config.trunk.name != TrunkConfig().name:
                weights = {
                    k: v for k, v in weights.items() if not any(p in k for p in _TIED_TO_TRUNK)
                }
                unmeasured += model.branches[1:]  # type: ignore[arg-type]
            inherit(model, weights, join_classes(description.classes, classes))
        for branch in unmeasured:
            if isinstance(branch.pyramid, TokenPyramid):
                branch.pyramid.measure(branch.extract(*sample()[:2]))
        return model

    def _file(self, config: Config, *, trunk: bool) -> str | None:
        """`--backbone-weights` are the trunk's, unless another CNN has been chosen beside it."""
        of_trunk = config.trunk is not None and config.backbone == PRESETS["base"].model.backbone
        return self.sources.backbone_weights if trunk == of_trunk else None


def _of_trunk(name: str) -> bool:
    return name.startswith("trunk.")
