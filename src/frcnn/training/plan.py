"""From what the user asked for to the full settings of a run."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from frcnn.accelerate.distributed import ranks
from frcnn.config import Config, Preset, differences, override
from frcnn.data.dataset import PathLike
from frcnn.data.formats.parsing import read_text
from frcnn.data.sample import Sample
from frcnn.data.tiles import tile_samples
from frcnn.errors import SettingsError
from frcnn.inference.loader import load_torch_model
from frcnn.inference.proposals import SELECTIVE_SEARCH
from frcnn.models.pretrained import WITHOUT_IMAGENET
from frcnn.presets import PRESETS, preset_named, with_image_size
from frcnn.training.defaults import fitting_epochs, fitting_input, fitting_limits
from frcnn.training.run import Origin, Sources

Changes = Mapping[str, Any]


def read_changes(config: PathLike | Changes | None) -> Changes:
    if config is None or isinstance(config, Mapping):
        return config or {}
    try:
        return tomllib.loads(read_text(Path(config), 2**20))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"{config}: {error}.") from error


@dataclass(frozen=True)
class Request:
    """What the user chose. It always wins over a preset, and over what is fitted to the data."""

    preset: str | None = None
    changes: Sequence[Changes] = ()
    image_size: int | None = None
    sources: Sources = Sources()  # noqa: RUF009 (it is frozen)

    def plan(self, samples: Sequence[Sample], data: dict[str, str], default_preset: str) -> Origin:
        """A new run on `samples`, which `data` describes."""
        sources = self.sources
        start = None if sources.init in (None, "imagenet") else load_torch_model(str(sources.init))
        name = self.preset or (_preset_for(start.config) if start else default_preset)
        base = preset_named(name)
        if start and not self.preset:
            base = replace(base, model=start.config)
        if base.recipe.optimiser == "sgd" and self._apply(base).recipe.schedule == "alternating":
            # Each of the paper's four steps follows Fast R-CNN's schedule.
            base = override(base, {"recipe": {"epochs": 16, "drop_at": 0.75}})
        settings = self._apply(base)
        _refuse_contradictions(settings, sources, start.config if start else None)

        backbone = settings.model.backbone
        if start and start.config.pyramid and settings.model.pyramid:  # its weights expect this
            as_learnt = {"layer_norm": start.config.pyramid.layer_norm}
            settings = self._apply(settings, model={"pyramid": as_learnt})
        if not sources.init and not sources.backbone_weights:
            if backbone == PRESETS["nano"].model.backbone:
                sources = replace(sources, init="starter")
            elif backbone.name in WITHOUT_IMAGENET:  # random layers must train
                settings = self._apply(settings, recipe={"frozen_stride": 0})
        return Origin(self._fit(settings, samples), name, data, ranks(), sources)

    def require_same(self, saved: Origin, data: dict[str, str], folder: Path) -> None:
        """Refuse to resume with other data or settings, saying what differs."""
        named = {key: getattr(self.sources, key) for key in Sources.__struct_fields__}
        now = Origin(
            self._apply(saved.settings),
            self.preset or saved.preset,
            saved.data,
            ranks(),
            replace(saved.sources, **{key: value for key, value in named.items() if value}),
        )
        changed = [line.removeprefix("settings.") for line in differences(saved, now)]
        changed += [
            f"the {name} had {before} and now has {data[name]}"
            for name, before in saved.data.items()
            if before != data[name]
        ]
        if changed:
            raise SettingsError(
                f"Cannot resume {folder}: {'; '.join(changed)}. "
                "Undo that, or start a new run from its weights with --init."
            )

    def _apply(self, settings: Preset, **defaults: Changes) -> Preset:
        """`settings` with `defaults`, and with the user's choices over those."""
        for change in (defaults, *self.changes):
            settings = override(settings, change)
        return with_image_size(settings, self.image_size)

    def _fit(self, settings: Preset, samples: Sequence[Sample]) -> Preset:
        if tile := settings.model.input.tile:
            tiles = [part for sample in samples for part in tile_samples(sample, tile).values()]
            samples = [*samples, *tiles]
        if settings.recipe.fit_data:
            if not self.image_size:
                settings = self._apply(settings, model=fitting_input(settings.model.input, samples))
            settings = self._apply(settings, model=fitting_limits(settings.model, samples))
        if settings.recipe.epochs is None and settings.recipe.minutes is None:
            settings = override(settings, {"recipe": {"epochs": fitting_epochs(len(samples))}})
        return settings


def _preset_for(model: Config) -> str:
    """The preset whose recipe best suits a given model."""
    for name, preset in PRESETS.items():
        same_trunk = preset.model.backbone.name == model.backbone.name
        if same_trunk and (preset.model.rpn is None) == (model.rpn is None):
            return name
    return "nano" if "mobilenet" in model.backbone.name else "balanced"


def _refuse_contradictions(settings: Preset, sources: Sources, start: Config | None) -> None:
    model = settings.model
    if settings.recipe.schedule == "alternating" and model.rpn is None:
        raise SettingsError(
            "The alternating schedule trains an RPN, and this model has none. "
            "Use a preset such as faster-vgg16, without --proposals."
        )
    if start and (sources.backbone_weights or start.backbone != model.backbone):
        raise SettingsError(
            f"{sources.init} brings its own backbone, {start.backbone.name}. "
            "Leave out --init, or the options that choose another."
        )
    if model.input.tile and sources.proposals not in (None, SELECTIVE_SEARCH):
        raise SettingsError("A proposal file cannot be combined with tiles. Leave out one.")
