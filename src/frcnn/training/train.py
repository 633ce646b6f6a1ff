"""`frcnn.train`: from a dataset to a run folder."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace

from frcnn.data.dataset import PathLike, load_dataset
from frcnn.data.splits import train_and_val
from frcnn.errors import DataError, FrcnnError, SettingsError, needs_extra
from frcnn.files import check_output
from frcnn.inference.loading import load_torch_model
from frcnn.inference.proposing import given_proposals
from frcnn.models.pretrained import WITHOUT_IMAGENET
from frcnn.progress import console
from frcnn.runtime.description import BEST
from frcnn.runtime.device import choose_device
from frcnn.runtime.distributed import gather, rank, ranks
from frcnn.runtime.model_file import load_model
from frcnn.training import planning
from frcnn.training.run import Origin, Run, State, choose_folder, describe_data, read_checkpoint
from frcnn.training.session import Session


def train(
    data: PathLike,
    *,
    preset: str | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    images: PathLike | None = None,
    format: str | None = None,
    image_size: int | None = None,
    tile: int | None = None,
    init: PathLike | None = None,
    backbone: str | None = None,
    backbone_weights: PathLike | None = None,
    proposals: PathLike | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    device: str | None = None,
    tensorboard: bool = False,
    **recipe: Any,
) -> Run:
    """Train a detector on `data`, and return its run folder with the best model's scores.

    The options are those of `frcnn train`. `recipe` takes any field of `Recipe`, such as `epochs`,
    `minutes`, `seed` or `schedule`; `config` is a TOML file or a dictionary of the same shape.
    """
    began, place = time.monotonic(), choose_device(device)
    folder = gather(choose_folder(Path(out) if out else None, Path(data), resume=resume))[0]
    check_output(folder, True, data, images)
    dataset = load_dataset(data, images=images, format=format)
    dataset.require_usable()
    train_samples, val = train_and_val(dataset)
    if all(sample.ignore.all() for sample in train_samples):
        raise DataError(f"The training images of {data} have no objects to learn from.")

    model: dict[str, Any] = {"rpn": None} if proposals else {}
    model |= {"backbone": {"name": backbone}} if backbone else {}
    model |= {"input": {"tile": tile or None}} if tile is not None else {}
    changes = [
        planning.read_changes(
            config if config is None or isinstance(config, Mapping) else Path(config)
        ),
        {"model": model, "recipe": {k: v for k, v in recipe.items() if v is not None}},
    ]
    given = {
        "preset": preset,
        "init": None if init == "imagenet" else _pinned(init),
        "backbone_weights": _pinned(backbone_weights),
        "proposals": _pinned(proposals),
    }
    given_proposals(proposals, [], (s.path for part in dataset.splits.values() for s in part))
    described = describe_data(dataset.classes, train=train_samples, val=val)
    checkpoint = None
    if resume:
        state, checkpoint = read_checkpoint(folder)
        now = replace(
            state.origin,
            settings=planning.apply(state.origin.settings, changes, image_size),
            data=described,
            processes=ranks(),
            **{name: value for name, value in given.items() if value},
        )
        planning.require_same(state.origin, now, folder)
    else:
        source = load_torch_model(given["init"]).config if given["init"] else None
        default = (
            planning.preset_for(source) if source else "nano" if place.type == "cpu" else "balanced"
        )
        name = preset or default
        settings = planning.plan(
            name, None if preset else source, changes, image_size, train_samples
        )
        trunk = settings.model.backbone
        if source and source.backbone != trunk:
            raise SettingsError(
                f"{init} has the backbone {source.backbone.name}, not {trunk.name}."
            )
        if not init and not backbone_weights:
            if trunk == planning.preset_named("nano").model.backbone:
                given["init"] = "starter"
            elif trunk.name in WITHOUT_IMAGENET:  # random layers must not be frozen
                settings = replace(settings, recipe=replace(settings.recipe, frozen_stride=0))
        origin = Origin(
            settings,
            name,
            described,
            ranks(),
            given["init"],
            given["backbone_weights"],
            given["proposals"],
        )
        state = State(origin)

    settings = state.origin.settings
    samples = planning.training_samples(train_samples, settings.model)
    console.print(
        f"Training {state.origin.preset} on {place} at image size "
        f"{settings.model.input.short_side}: {len(samples):,} images, "
        f"{len(val):,} to validate, {len(dataset.classes)} classes."
    )
    session = Session(state, dataset.classes, samples, val, folder, place, began)
    with _explaining_memory(), _epoch_listener(folder, tensorboard) as on_epoch:
        session.run(checkpoint, on_epoch)
    scores, found = session.score(load_model(folder / BEST))
    if rank() == 0:
        from frcnn.report.evaluation import write_evaluation_report

        write_evaluation_report(
            folder / "report.html", str(data), scores, val, found, state.history
        )
    return Run(folder, scores, state.history)


def _pinned(name: PathLike | None) -> str | None:
    """A file by its full path, so that a run can resume from another folder."""
    return None if name is None else str(Path(name).resolve() if Path(name).exists() else name)


@contextmanager
def _explaining_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        exhausted = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not exhausted and "can't allocate memory" not in str(error):
            raise
        raise FrcnnError(
            "Out of memory. Lower --batch-size (--accumulate makes up for it) or --image-size."
        ) from error


@contextmanager
def _epoch_listener(folder: Path, tensorboard: bool) -> Iterator[Callable[[dict[str, Any]], None]]:
    if not tensorboard or rank():
        yield lambda line: None
        return
    with needs_extra("tensorboard"):
        from torch.utils.tensorboard import SummaryWriter

    def write(line: dict[str, Any]) -> None:
        for name, value in (line | line["losses"]).items():
            if isinstance(value, float):
                writer.add_scalar(f"{line.get('stage', 'train')}/{name}", value, line["epoch"])

    with SummaryWriter(folder / "tensorboard") as writer:
        yield write
