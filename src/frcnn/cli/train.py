"""Train a detector on a labelled dataset."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import msgspec

from frcnn.cli import options
from frcnn.cli.eval import print_scores
from frcnn.config import Recipe, override
from frcnn.errors import SettingsError
from frcnn.garbage import collector_paused
from frcnn.presets import PRESETS


def _recipe_flags() -> dict[str, str]:
    """The recipe's fields that have a description, which is their help."""
    recipe: Any = msgspec.inspect.type_info(Recipe)
    return {
        field.name: kind.extra_json_schema["description"]
        for field in recipe.fields
        for kind in getattr(field.type, "types", [field.type])
        if isinstance(kind, msgspec.inspect.Metadata) and kind.extra_json_schema
    }


def declare(parser: ArgumentParser) -> None:
    options.add_data(parser)
    add = parser.add_argument
    add(
        "--preset",
        choices=PRESETS,
        metavar="P",
        help=f"{', '.join(PRESETS)} (default: nano on a CPU, balanced on a GPU)",
    )
    add("--out", type=Path, metavar="DIR", help="the run folder (default: a new one under runs)")
    add("--resume", action="store_true", help="continue the run in that folder")
    add("--image-size", type=int, metavar="N", help="the shorter side after resizing")
    for name, text in _recipe_flags().items():
        add(f"--{name.replace('_', '-')}", metavar="NAME" if name == "schedule" else "N", help=text)
    add(
        "--init",
        metavar="M",
        help="start from this model, or from imagenet (nano's default: the starter)",
    )
    add("--backbone", metavar="NAME", help="a timm model to use as the backbone")
    add("--backbone-weights", type=Path, metavar="FILE", help="its weights, as a safetensors file")
    add("--config", type=Path, metavar="FILE.toml", help="any other settings")
    add("--tensorboard", action="store_true", help="also log to TensorBoard")
    options.add(parser, "proposals", "tile", "device")


def run(arguments: Namespace) -> None:
    for name in _recipe_flags():  # a bad value should not have to wait for torch to load
        if (value := getattr(arguments, name)) is not None:
            try:
                override(Recipe(), {name: value})
            except SettingsError as error:
                raise SettingsError(f"--{name.replace('_', '-')} {value}: {error}") from error

    with collector_paused():
        from frcnn.accelerate.distributed import rank
        from frcnn.training.train import train

    result = train(**vars(arguments))
    if rank() == 0:
        print_scores(result.scores)
        print(f"Report: {result.folder / 'report.html'}")
        print(f"Try it: frcnn detect PHOTO --model {result.folder}")
