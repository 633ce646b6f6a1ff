"""`frcnn.train`: from a dataset to a run folder."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from frcnn.accelerate.device import choose_device, using
from frcnn.accelerate.distributed import gather, process_group, rank
from frcnn.accelerate.precision import resolve_precision
from frcnn.config import HeldOut
from frcnn.data.classes import Selection
from frcnn.data.dataset import Dataset, PathLike
from frcnn.data.scenes import resemble
from frcnn.data.sources import Data, open_data, source_paths
from frcnn.data.splits import SPLIT_RULE, record_split, train_and_val
from frcnn.data.tiles import with_tiles
from frcnn.errors import DataError, FrcnnError, SettingsError
from frcnn.fallback import is_out_of_memory
from frcnn.inference.proposals import open_proposals
from frcnn.progress import console, silenced
from frcnn.report.evaluation import write_evaluation_report
from frcnn.training.callbacks.best import BestWeights
from frcnn.training.callbacks.callback import Callback, OnEpoch
from frcnn.training.callbacks.checkpoints import Checkpoints
from frcnn.training.callbacks.logs import JsonLog, Progress, TensorBoard
from frcnn.training.data import TrainingData
from frcnn.training.folder import claim_folder
from frcnn.training.plan import Request, require_same_data
from frcnn.training.run import EpochRecord, Run, Sources, State, read_checkpoint
from frcnn.training.seeds import own_randomness
from frcnn.training.settings_file import Changes, read_changes, to_toml
from frcnn.training.start import Start
from frcnn.training.teacher import Teacher, unlabelled_images
from frcnn.training.trainer import Trainer


def train(
    data: Data,
    *,
    val: Data | None = None,
    classes: Selection | None = None,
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
    teacher: PathLike | None = None,
    unlabelled: PathLike | None = None,
    config: PathLike | Changes | None = None,
    device: str | None = None,
    tensorboard: bool = False,
    callbacks: Sequence[Callable[[EpochRecord], object]] = (),
    verbose: bool = True,
    command: str = "",
    **recipe: Any,
) -> Run:
    """Train a detector, and return its run: the folder, the best model's scores and the log.

    `data` and `val` are each a path, a list of paths, a loaded dataset, or a sized dataset of
    `(image, {"boxes", "labels"})` pairs. `classes` names the labels of pairs, counted from 1, and
    selects from any other data. Each of `callbacks` gets each epoch's record, and stops the run by
    returning True. `verbose=False` prints nothing. `command` is quoted in the report.

    The other options are those of `frcnn train`. `recipe` takes any field of `Recipe`, such as
    `epochs`, `minutes` or `seed`; `config` is a TOML file or a dictionary of the same shape.

    Raises `FrcnnError` for unusable data, settings or weights, and for a folder that holds another
    run. After Ctrl-C it saves the run and raises `KeyboardInterrupt`.
    """
    began = time.monotonic()
    if unlabelled and not teacher and not resume:
        raise SettingsError("--unlabelled needs a --teacher to label its images.")
    if callable(callbacks) or not all(map(callable, callbacks)):
        raise SettingsError("callbacks must be a list of functions, such as [print].")
    changes = read_changes(config)
    in_file = changes.pop("preset", None)
    model: dict[str, Any] = {"rpn": None} if proposals else {}
    model |= {"input": {"tile": tile or None}} if tile is not None else {}
    flags = {"model": model, "recipe": {k: v for k, v in recipe.items() if v is not None}}
    sources = Sources(*map(_pinned, (init, backbone_weights, proposals, teacher, unlabelled)))
    request = Request(preset or in_file, [changes, flags], image_size, backbone, sources)

    with silenced(not verbose), process_group(), _explaining_memory(), ExitStack() as stack:
        place = choose_device(device)
        stack.enter_context(using(place))
        stack.enter_context(own_randomness(place))
        stack.enter_context(torch.inference_mode(False))
        inputs = source_paths(data, val, images, unlabelled)
        folder = _shared_folder(stack, Path(out) if out else None, inputs, resume)
        dataset = open_data(data, classes=classes, val=val, images=images, format=format)
        dataset.require_usable()

        checkpoint = read_checkpoint(folder) if resume else None
        if checkpoint:
            state = checkpoint.state
            request.resume(state, folder)
            start = Start(state.origin.sources)
            held_out, rule = checkpoint.model.held_out, state.origin.split_rule
        else:
            start = Start(sources)
            held_out, rule = start.detector.held_out if start.detector else None, SPLIT_RULE
        parts = _split(dataset, held_out, rule)
        parts, tutor = _add_sources(parts, dataset, start.sources, place, rule)
        if checkpoint:
            require_same_data(state.origin, parts, folder)
        else:
            origin, start = request.plan(parts, place, start)
            state = State(origin)
        origin, sizes = state.origin, state.origin.settings.model.input
        precision = resolve_precision(origin.settings.recipe.precision, place, training=True)
        if resume and precision != state.precision:
            console.print(f"This run began in {state.precision}, and goes on in {precision}.")
        state.precision = precision

        learnt = [*parts.train, *parts.unlabelled]
        samples = stack.enter_context(with_tiles(learnt, sizes.tile, sizes.intensity))
        parts = replace(parts, learnt=samples, hints=tutor.hints(samples) if tutor else ())
        del tutor
        console.print(
            f"Training {origin.preset} on {place} in {precision} at image size {sizes.short_side}: "
            f"{len(samples):,} images, {len(parts.val):,} to validate, "
            f"{len(parts.classes)} classes."
        )
        best, logs = BestWeights(), _logs(folder, tensorboard)
        listeners = [best, Progress(), *logs, *map(OnEpoch, callbacks), Checkpoints()]
        trainer = Trainer(state, parts, folder, place, listeners, began)
        trainer.fit(start, checkpoint)

        scores, found = best.validation or trainer.validator(trainer.best_model())
        if rank() == 0:
            write_evaluation_report(
                folder / "report.html",
                dataset.name,
                scores,
                parts.val,
                found,
                state.history,
                command=command,
                settings=to_toml(origin.preset, origin.settings),
            )
    history, size = list(map(EpochRecord, state.history)), (parts.val[0].width, parts.val[0].height)
    return Run(folder, scores, history, origin.preset, size)


def _pinned(name: PathLike | None) -> str | None:
    """A file by its full path, so that a run can resume from another folder."""
    return None if name is None else str(Path(name).resolve() if Path(name).exists() else name)


def _shared_folder(stack: ExitStack, out: Path | None, inputs: list[Path], resume: bool) -> Path:
    """The first process claims the run's folder for them all."""
    if rank():
        return gather(Path())[0]
    name = "train"
    if inputs:
        name = (inputs[0] if inputs[0].is_dir() else inputs[0].parent).resolve().name or name
    return gather(stack.enter_context(claim_folder(out, name, inputs, resume=resume)))[0]


def _split(dataset: Dataset, held_out: HeldOut | None, rule: int) -> TrainingData:
    """Images that an earlier run has `held_out`, or trained on, keep their side."""
    samples, val = train_and_val(dataset, held_out, version=rule)
    if all(sample.ignore.all() for sample in samples):
        raise DataError(f"The training images of {dataset.name} have no objects to learn from.")
    return TrainingData(dataset.classes, samples, val, held_out=record_split(dataset, samples, val))


def _add_sources(
    data: TrainingData, dataset: Dataset, sources: Sources, device: torch.device, rule: int
) -> tuple[TrainingData, Teacher | None]:
    """The data with its proposal file and its model-labelled images, and their teacher."""
    data = replace(data, proposal_file=open_proposals(sources.proposals, dataset.image_paths))
    teacher = Teacher(sources.teacher, device) if sources.teacher else None
    if teacher and sources.unlabelled:
        # A fixed camera's val images resemble its training images, and so every new one too.
        shared = resemble(data.val, data.train)
        apart = [s for s, is_shared in zip(data.val, shared, strict=True) if not is_shared]
        images = unlabelled_images(Path(sources.unlabelled), dataset.samples, apart * (rule > 2))
        data = replace(data, unlabelled=teacher.label(images, data.classes))
    return data, teacher


def _logs(folder: Path, tensorboard: bool) -> list[Callback]:
    if rank():
        return []
    return [JsonLog(), TensorBoard(folder)] if tensorboard else [JsonLog()]


@contextmanager
def _explaining_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise FrcnnError(
            "Out of memory, even with a --batch-size of 1. Start a run with a lower --image-size."
        ) from error
