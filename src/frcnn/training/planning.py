"""From what the user asked for to the full settings of a run."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from frcnn.config import Config, Preset, differences, override
from frcnn.data.formats.parsing import read_text
from frcnn.data.sample import Sample
from frcnn.data.tiles import with_tiles
from frcnn.errors import SettingsError
from frcnn.presets import PRESETS, preset_named, with_image_size
from frcnn.training.fitting import fitting_epochs, fitting_input, fitting_limits
from frcnn.training.run import Origin

Changes = Mapping[str, Any]


def read_changes(config: Path | Changes | None) -> Changes:
    if not isinstance(config, Path):
        return config or {}
    try:
        return tomllib.loads(read_text(config, 2**20))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"{config}: {error}.") from error


def preset_for(model: Config) -> str:
    """The preset whose recipe best suits a given model."""
    for name, preset in PRESETS.items():
        if (preset.model.backbone.name, preset.model.rpn is None) == (
            model.backbone.name,
            model.rpn is None,
        ):
            return name
    return "nano" if "mobilenet" in model.backbone.name else "balanced"


def apply(settings: Preset, changes: Sequence[Changes], image_size: int | None) -> Preset:
    for change in changes:
        settings = override(settings, change)
    return with_image_size(settings, image_size)


def plan(
    preset: str,
    model: Config | None,
    changes: Sequence[Changes],
    image_size: int | None,
    samples: Sequence[Sample],
) -> Preset:
    """The preset, or its recipe on `model`, fitted to the data. What the user set always wins."""
    base = preset_named(preset)
    asked = apply(replace(base, model=model or base.model), changes, image_size)
    if asked.recipe.schedule == "alternating":
        if asked.model.rpn is None:
            raise SettingsError(
                "The alternating schedule trains an RPN, and this model has none. "
                "Use a preset such as faster-vgg16, without --proposals."
            )
        if base.recipe.optimiser == "sgd":  # the paper's steps each follow Fast R-CNN's schedule
            asked = apply(
                override(asked, {"recipe": {"epochs": 16, "drop_at": 0.75}}), changes, None
            )
    samples = training_samples(samples, asked.model)
    if asked.recipe.fit_data:
        larger = {} if image_size else fitting_input(asked.model.input, samples)
        asked = apply(override(asked, {"model": larger}), changes, image_size)
        limits = fitting_limits(asked.model, samples)
        asked = apply(override(asked, {"model": limits}), changes, image_size)
    if asked.recipe.epochs is None and asked.recipe.minutes is None:
        asked = override(asked, {"recipe": {"epochs": fitting_epochs(len(samples))}})
    return asked


def training_samples(samples: Sequence[Sample], model: Config) -> Sequence[Sample]:
    tile = model.input.tile
    return [part for sample in samples for part in with_tiles(sample, tile)] if tile else samples


def require_same(saved: Origin, now: Origin, folder: Path) -> None:
    """Refuse to resume with other data or settings, saying what differs."""
    changed = differences(saved.settings, now.settings)
    changed += [
        f"the {name} had {before} and now has {now.data.get(name)}"
        for name, before in saved.data.items()
        if before != now.data.get(name)
    ]
    changed += [
        f"{name} was {getattr(saved, name)} and is now {getattr(now, name)}"
        for name in ("preset", "processes", "init", "backbone_weights", "proposals")
        if getattr(saved, name) != getattr(now, name)
    ]
    if changed:
        raise SettingsError(
            f"Cannot resume {folder}: {'; '.join(changed)}. "
            "Undo that, or start a new run from its weights with --init."
        )
