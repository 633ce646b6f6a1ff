"""The run folder: two model files, a log and a report. The last model is also the checkpoint."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from torch import Tensor

from frcnn.accelerate.distributed import rank
from frcnn.checkpoint.description import BEST, LAST
from frcnn.checkpoint.model_file import read_tensors, save_model
from frcnn.config import Preset, Settings
from frcnn.data.sample import Sample
from frcnn.errors import FrcnnError, ModelError
from frcnn.files import atomic_path, numbered
from frcnn.metrics.scores import Scores
from frcnn.models.rcnn import RCNN

RUN_VERSION = 1


class Sources(Settings, frozen=True):
    """Where a run's first weights and its proposals come from, if the user said."""

    init: str | None = None
    backbone_weights: str | None = None
    proposals: str | None = None


class Origin(Settings, frozen=True):
    """Everything that decides a run's outcome, and so must not change when it resumes."""

    settings: Preset
    preset: str
    data: dict[str, str]
    processes: int
    sources: Sources


class State(msgspec.Struct):
    """Where a run stands."""

    origin: Origin
    version: int = RUN_VERSION
    stage: int = 0
    epoch: int = 0
    batch: int = 0
    updates: int = 0
    seconds: float = 0.0
    stage_began: float = 0.0
    validation_seconds: float = 0.0
    best_ap: float = -1.0
    since_best: int = 0
    stage_done: bool = False
    history: list[dict[str, Any]] = []


@dataclass(frozen=True)
class Run:
    """A finished run. It stands for its folder wherever a path is expected."""

    folder: Path
    scores: Scores
    """The best model's scores on the validation images."""
    history: list[dict[str, Any]]
    """The lines of the log, one for each epoch."""

    @property
    def best(self) -> Path:
        return self.folder / BEST

    @property
    def last(self) -> Path:
        return self.folder / LAST

    def __fspath__(self) -> str:
        return str(self.folder)


def describe_data(classes: Sequence[str], **splits: Sequence[Sample]) -> dict[str, str]:
    """Short descriptions that change whenever the data does, but not when it is moved."""
    described = {"classes": ", ".join(classes)}
    for name, samples in splits.items():
        digest = hashlib.blake2b(digest_size=4)
        for s in samples:
            digest.update(
                s.digest.encode() + s.boxes.tobytes() + s.labels.tobytes() + s.ignore.tobytes()
            )
        boxes = sum(len(sample.boxes) for sample in samples)
        described[f"{name} split"] = (
            f"{len(samples)} images, {boxes} boxes, hash {digest.hexdigest()}"
        )
    return described


def choose_folder(out: Path | None, data: Path, *, resume: bool) -> Path:
    """The run's folder: `out`, or else a new one under `runs`, or the latest there to resume."""
    if out is None:
        name = (data if data.is_dir() else data.parent).resolve().name
        folders = numbered(Path("runs", name))
        latest = out = next(folders)
        while out.exists() and any(out.iterdir()):
            latest, out = out, next(folders)
        out = latest if resume else out
    if resume and not (out / LAST).is_file():
        raise FrcnnError(f"{out} holds no run to resume. Name its folder with --out.")
    if not resume and out.exists() and (not out.is_dir() or any(out.glob("[!.]*"))):
        raise FrcnnError(
            f"{out} is not empty. Continue its run with --resume, or choose another --out."
        )
    return out


def read_checkpoint(folder: Path) -> tuple[State, dict[str, Tensor]]:
    path = folder / LAST
    tensors, metadata = read_tensors(path, training=True)
    try:
        state = msgspec.json.decode(metadata.get("run", ""), type=State)
    except msgspec.DecodeError as error:
        raise ModelError(
            f"{path} is not a checkpoint that this frcnn can resume: {error}."
        ) from error
    if state.version != RUN_VERSION:
        raise ModelError(f"{path} has run format {state.version}. Upgrade frcnn to resume it.")
    return state, tensors


def write_checkpoint(
    folder: Path, model: RCNN, tensors: Mapping[str, Tensor], state: State
) -> None:
    if rank() == 0:
        notes = {"run": msgspec.json.encode(state).decode()}
        save_model(model, folder / LAST, training=tensors, notes=notes)
        with atomic_path(folder / "log.jsonl") as scratch:
            scratch.write_bytes(msgspec.json.Encoder().encode_lines(state.history))
