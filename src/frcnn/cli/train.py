"""Train a detector on a labelled dataset."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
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
    options.add_data(parser, several=True)
    options.add(parser, "val")
    add = parser.add_argument
    add(
        "--preset",
        choices=PRESETS,
        metavar="P",
        help=f"{', '.join(PRESETS)} (default: base on a CPU, balanced on a GPU)",
    )
    add("--out", type=Path, metavar="DIR", help="the run folder (default: a new one under runs)")
    add("--resume", action="store_true", help="continue the run in that folder")
    add("--image-size", type=int, metavar="N", help="the shorter side after resizing")
    for name, text in _recipe_flags().items():
        kind = "NAME" if name in ("schedule", "precision") else "N"
        add(f"--{name.replace('_', '-')}", metavar=kind, help=text)
    add(
        "--init",
        metavar="M",
        help="start from this model, or from imagenet (nano's default: the starter)",
    )
    add(
        "--backbone",
        metavar="NAME",
        help="a timm model: a CNN for the backbone, or a ViT for base's trunk",
    )
    add("--backbone-weights", type=Path, metavar="FILE", help="its weights, as a safetensors file")
    add("--teacher", metavar="M", help="a larger model to learn from")
    add("--unlabelled", type=Path, metavar="DIR", help="further images for the teacher to label")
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
        from frcnn.training.summary import cost, next_step
        from frcnn.training.train import train

    given = vars(arguments)
    result = train(**given, command=shlex.join(["frcnn", "train", *_words(given, given)]))
    if rank() == 0:
        print_scores(result.scores)
        print(cost(result, arguments.device))
        print(f"Report: {result.folder / 'report.html'}")
        print(f"Try it: frcnn detect PHOTO --model {shlex.quote(str(result.folder))}")
        print(next_step(result, _words(given, ("data", "val", "images", "format", "classes"))))


def _words(given: dict[str, Any], names: Iterable[str]) -> list[str]:
    """The command line that gives these options their values."""
    words = []
    for name in sorted(names, key=lambda name: name != "data"):
        if (value := given[name]) is not None and value is not False:
            words += [f"--{name.replace('_', '-')}"] * (name != "data")
            words += value if isinstance(value, list) else [value] * (value is not True)
    return list(map(str, words))
