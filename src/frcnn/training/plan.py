"""From what the user asked for to the full settings of a run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import torch
from msgspec.structs import asdict, replace

from frcnn.accelerate.distributed import ranks
from frcnn.config import Config, Preset, differences, override
from frcnn.data.sample import Sample
from frcnn.data.splits import SPLIT_RULE
from frcnn.data.tiles import tile_samples
from frcnn.errors import ModelError, SettingsError
from frcnn.inference.proposals import SELECTIVE_SEARCH
from frcnn.media.intensity import fit_intensity
from frcnn.models.backbone import PATCH, is_transformer
from frcnn.models.pretrained import WITHOUT_IMAGENET, published_statistics
from frcnn.presets import PRESETS, preset_named, with_image_size
from frcnn.progress import console
from frcnn.training.data import TrainingData
from frcnn.training.defaults import (
    FROZEN_RECIPE,
    fitting_epochs,
    fitting_input,
    fitting_limits,
    fitting_recipe,
    has_time_for_trunk,
    is_frozen,
    scaled_anchors,
)
from frcnn.training.mirrors import mirrored_classes
from frcnn.training.run import Origin, Sources, State
from frcnn.training.settings_file import Changes
from frcnn.training.start import Start

_IMAGES_TO_EXPOSE = 64
_COCO_DETECTOR = "fasterrcnn_resnet50_fpn"
_HOW_TO_LEARN = "optimiser", "learning_rate"
_NECK_SHAPE = "channels", "smooth", "mixers"
_HEAD_SHAPE = "grid", "context", "agnostic", "gist", "widths", "cascade_ious"


@dataclass(frozen=True)
class Request:
    """What the user chose. It always wins over a preset, and over what is fitted to the data."""

    preset: str | None = None
    changes: Sequence[Changes] = ()
    image_size: int | None = None
    backbone: str | None = None
    sources: Sources = Sources()  # noqa: RUF009 (it is frozen)

    def plan(self, data: TrainingData, device: torch.device, given: Start) -> tuple[Origin, Start]:
        """A new run, and where its weights come from: the `given` sources or the preset's."""
        name = self.preset or self._default_preset(given, device, len(data.train) + len(data.val))
        settings, start = self._begin(name, given)
        try:
            start.trunk_weights(settings.model)
        except ModelError as error:
            if self.preset or self.backbone:
                raise
            console.print(f"Training nano instead of base. {error}")
            name, (settings, start) = "nano", self._begin("nano", given)
        known = given.detector is not None and set(given.detector.classes) == set(data.classes)
        settings = self._fit(settings, data, device, PRESETS[name], keep_size=known)
        return Origin(settings, name, data.summary(), ranks(), start.sources, SPLIT_RULE), start

    def resume(self, state: State, folder: Path) -> None:
        """Bring `state` up to date, or refuse other settings, saying what differs.

        A run may get more epochs and another precision, and its files may have moved.
        """
        saved, recipe = state.origin, self._apply(state.origin.settings).recipe
        named = {key: value for key, value in asdict(self.sources).items() if value}
        allowed: dict[str, Any] = {"precision": recipe.precision}
        if recipe.epochs and recipe.epochs > (saved.settings.recipe.epochs or state.epoch):
            allowed["epochs"] = recipe.epochs
            if state.stage_done and recipe.minutes == saved.settings.recipe.minutes:
                allowed["minutes"] = None
            state.stage_done, state.since_best = False, 0
        moved = {
            key: value
            for key, value in named.items()
            if PurePath(value).name == PurePath(getattr(saved.sources, key) or "").name
        }
        state.origin = saved = replace(
            saved,
            settings=override(saved.settings, {"recipe": allowed}),
            sources=replace(saved.sources, **moved),
        )
        now = replace(
            saved,
            settings=override(self._apply(saved.settings), {"recipe": allowed}),
            preset=self.preset or saved.preset,
            processes=ranks(),
            sources=replace(saved.sources, **named),
        )
        _refuse_changes(
            [line.removeprefix("settings.") for line in differences(saved, now)], folder
        )

    def _default_preset(self, given: Start, device: torch.device, images: int) -> str:
        if given.detector:
            return _preset_for(given.detector.config)
        if self.backbone and is_transformer(self.backbone):
            return "base"
        if device.type == "cuda":
            return "balanced"
        sources, base = self.sources, self._apply(PRESETS["base"])
        other_network = (
            self.backbone
            or self._sets("backbone", "name")
            or base.model.pyramid != PRESETS["base"].model.pyramid
        )
        if other_network or sources.init or sources.backbone_weights or sources.teacher:
            return "nano"
        if not has_time_for_trunk(base.recipe.minutes, images):
            console.print(
                "Training nano instead of base, which needs more --minutes for this data."
            )
            return "nano"
        return "base"

    def _begin(self, name: str, given: Start) -> tuple[Preset, Start]:
        """The settings before they are fitted to the data, and the weights that they start from."""
        base, sources, start = preset_named(name), self.sources, given.detector
        if start and not self.preset:
            base = replace(base, model=replace(start.config, class_min_scores=()))
        if base.recipe.optimiser == "sgd" and self._apply(base).recipe.schedule == "alternating":
            # Each of the paper's four steps follows Fast R-CNN's schedule.
            base = override(base, {"recipe": {"epochs": 16, "drop_at": 0.75}})
        settings = self._apply(base)
        model = settings.model
        _refuse_contradictions(settings, sources, start.config if start else None)

        if model.trunk and not given.has_trunk(model):
            statistics = published_statistics(model.trunk.name)
            settings = self._apply(settings, model={"trunk": statistics})
        if start:
            return self._apply(settings, model=_as_learnt(start.config, model)), given
        settings = self._apply(settings, model={"input": published_statistics(model.backbone.name)})
        settings = self._apply(settings, model=scaled_anchors(base.model, model.input))
        if is_transformer(model.backbone.name):  # a CNN's rate would wreck it
            settings = self._apply(settings, recipe={"frozen_stride": PATCH})
        if sources.init or (sources.backbone_weights and not model.trunk):
            return settings, given
        if model.backbone == PRESETS["nano"].model.backbone:
            return settings, Start(replace(sources, init="starter"))
        if model.backbone.name in WITHOUT_IMAGENET:  # random layers must train
            return self._apply(settings, recipe={"frozen_stride": 0}), given
        if name == "balanced" and model.backbone.name == base.model.backbone.name:
            return self._from_coco(settings, given)
        return settings, given

    def _from_coco(self, settings: Preset, given: Start) -> tuple[Preset, Start]:
        start = Start(replace(self.sources, init=_COCO_DETECTOR))
        try:
            coco = start.detector
        except ModelError as error:
            console.print(f"Starting from ImageNet's weights instead of COCO's. {error}")
            return settings, given
        assert coco is not None
        learnt = coco.config
        geometry: dict[str, Any] = {
            "backbone": {"norm_eps": learnt.backbone.norm_eps},
            "head": {"pooling": learnt.head.pooling},
        }
        if settings.model.rpn and learnt.rpn:
            geometry["rpn"] = {"anchor_style": learnt.rpn.anchor_style}
        return self._apply(settings, model=geometry), start

    def _sets(self, part: str, name: str) -> bool:
        """Whether the user has chosen that setting of that part of the model."""
        return any(name in _table(_table(change, "model"), part) for change in self.changes)

    def _apply(self, settings: Preset, **defaults: Changes) -> Preset:
        """`settings` with `defaults`, and with the user's choices over those."""
        for change in (defaults, *self.changes):
            settings = override(settings, change)
        if self.backbone:
            part = "trunk" if settings.model.trunk and is_transformer(self.backbone) else "backbone"
            settings = override(settings, {"model": {part: {"name": self.backbone}}})
        return with_image_size(settings, self.image_size)

    def _fit(
        self,
        settings: Preset,
        data: TrainingData,
        device: torch.device,
        preset: Preset,
        *,
        keep_size: bool,
    ) -> Preset:
        few = data.train[:: math.ceil(len(data.train) / _IMAGES_TO_EXPOSE)]
        if intensity := fit_intensity(sample.open() for sample in few):
            settings = self._apply(settings, model={"input": {"intensity": intensity}})
        settings = self._without_harmful_flips(settings, data)
        samples: Sequence[Sample] = [*data.train, *data.unlabelled]
        if tile := settings.model.input.tile:
            tiles = [part for sample in samples for part in tile_samples(sample, tile).values()]
            samples = [*samples, *tiles]
        if settings.recipe.fit_data:
            if not self.image_size and not keep_size:
                larger = fitting_input(settings.model.input, preset.model.input, samples)
                settings = self._apply(settings, model=larger)
            settings = self._apply(settings, model=fitting_limits(settings.model, samples))
        recipe = fitting_recipe(settings, len(samples), len(data.val), device)
        chosen = {name for change in self.changes for name in _table(change, "recipe")}
        is_the_papers = settings.recipe.optimiser == "sgd" and chosen.isdisjoint(_HOW_TO_LEARN)
        if is_frozen(settings) and is_the_papers:
            recipe |= FROZEN_RECIPE
        if settings.model.trunk:
            recipe["fit_share"] = not self._sets("trunk", "share")
        if settings.recipe.epochs is None and settings.recipe.minutes is None:
            recipe["epochs"] = fitting_epochs(len(samples))
        return self._apply(settings, recipe=recipe)

    def _without_harmful_flips(self, settings: Preset, data: TrainingData) -> Preset:
        without = self._apply(settings, recipe={"flip": False})
        if without.recipe.flip == settings.recipe.flip:
            return settings
        pairs = mirrored_classes(data.train, data.classes, settings.model.input.intensity)
        if pairs:
            names = ", ".join(f"{data.classes[a]} and {data.classes[b]}" for a, b in pairs[:5])
            console.print(f"Training without flips, because these mirror each other: {names}.")
        return without if pairs else settings


def require_same_data(saved: Origin, data: TrainingData, folder: Path) -> None:
    changed = [
        f"the {name} had {before} and now has {after}"
        for name, after in data.summary().items()
        if (before := saved.data.get(name, "nothing")) != after
    ]
    _refuse_changes(changed, folder)


def _refuse_changes(changed: Sequence[str], folder: Path) -> None:
    if changed:
        raise SettingsError(
            f"Cannot resume {folder}: {'; '.join(changed)}. "
            "Undo that, or start a new run from its weights with --init."
        )


def _table(changes: Changes, name: str) -> Changes:
    return table if isinstance(table := changes.get(name), dict) else {}


def _as_learnt(start: Config, model: Config) -> Changes:
    """The settings that a starting model's weights expect, whatever the preset."""
    learnt: dict[str, Any] = {"input": {"mean": start.input.mean, "std": start.input.std}}
    if start.pyramid and model.pyramid:
        learnt["pyramid"] = {"layer_norm": start.pyramid.layer_norm}
        if start.pyramid.channels != model.pyramid.channels:  # or only its backbone would fit
            learnt["pyramid"] |= {name: getattr(start.pyramid, name) for name in _NECK_SHAPE}
            learnt["head"] = {name: getattr(start.head, name) for name in _HEAD_SHAPE}
    return learnt


def _preset_for(model: Config) -> str:
    """The preset whose recipe best suits a given model."""
    if model.trunk:
        return "base"
    for name, preset in PRESETS.items():
        same_backbone = preset.model.backbone.name == model.backbone.name
        if same_backbone and (preset.model.rpn is None) == (model.rpn is None):
            return name
    return "nano" if "mobilenet" in model.backbone.name else "balanced"


def _refuse_contradictions(settings: Preset, sources: Sources, start: Config | None) -> None:
    model = settings.model
    if settings.recipe.schedule == "alternating" and model.rpn is None:
        raise SettingsError(
            "The alternating schedule trains an RPN, and this model has none. "
            "Use a preset such as faster-vgg16, without --proposals."
        )
    needs_weights = bool(start and model.trunk and not start.trunk)
    if start and (
        (sources.backbone_weights and not needs_weights) or start.backbone != model.backbone
    ):
        raise SettingsError(
            f"{sources.init} brings its own backbone, {start.backbone.name}. "
            "Leave out --init, or the options that choose another."
        )
    if sources.proposals not in (None, SELECTIVE_SEARCH) and (
        model.input.tile or sources.unlabelled
    ):
        raise SettingsError(
            "A proposal file cannot be combined with tiles or --unlabelled. Leave out one."
        )
