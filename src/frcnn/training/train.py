"""`frcnn.train`: from a dataset to a run folder."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from frcnn.accelerate.device import choose_device
from frcnn.accelerate.distributed import gather, rank
from frcnn.data.dataset import PathLike, load_dataset
from frcnn.data.splits import train_and_val
from frcnn.data.tiles import with_tiles
from frcnn.errors import DataError, FrcnnError, needs_extra
from frcnn.files import check_output
from frcnn.inference.proposals import open_proposals
from frcnn.progress import console
from frcnn.report.evaluation import write_evaluation_report
from frcnn.training.plan import Request, read_changes
from frcnn.training.run import Run, Sources, State, choose_folder, describe_data, read_checkpoint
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
    samples, val = train_and_val(dataset)
    if all(sample.ignore.all() for sample in samples):
        raise DataError(f"The training images of {data} have no objects to learn from.")

    model: dict[str, Any] = {"rpn": None} if proposals else {}
    model |= {"backbone": {"name": backbone}} if backbone else {}
    model |= {"input": {"tile": tile or None}} if tile is not None else {}
    flags = {"model": model, "recipe": {k: v for k, v in recipe.items() if v is not None}}
    sources = Sources(_pinned(init), _pinned(backbone_weights), _pinned(proposals))
    request = Request(preset, [read_changes(config), flags], image_size, sources)
    described = describe_data(dataset.classes, train=samples, val=val)
    if resume:
        state, checkpoint = read_checkpoint(folder)
        request.require_same(state.origin, described, folder)
    else:
        default = "balanced" if place.type == "cuda" else "nano"
        state, checkpoint = State(request.plan(samples, described, default)), None

    proposal_file = open_proposals(state.origin.sources.proposals, dataset.image_paths)
    sizes = state.origin.settings.model.input
    with (
        _explaining_memory(),
        _epoch_listener(folder, tensorboard) as on_epoch,
        with_tiles(samples, sizes.tile) as samples,
    ):
        console.print(
            f"Training {state.origin.preset} on {place} at image size {sizes.short_side}: "
            f"{len(samples):,} images, {len(val):,} to validate, {len(dataset.classes)} classes."
        )
        session = Session(state, dataset.classes, samples, val, proposal_file, folder, place, began)
        scores, found = session.run(checkpoint, on_epoch)
    if rank() == 0:
        report = folder / "report.html"
        write_evaluation_report(report, str(data), scores, val, found, state.history)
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
