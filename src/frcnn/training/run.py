"""What a run is and where it stands. Its last model file is also its checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from torch import Tensor

from frcnn.checkpoint.description import BEST, LAST
from frcnn.checkpoint.model_file import load_model, read_tensors, save_model
from frcnn.config import Precision, Preset, Settings
from frcnn.errors import ModelError
from frcnn.files import write_text
from frcnn.metrics.scores import Scores
from frcnn.models.rcnn import RCNN
from frcnn.training.settings_file import to_toml

RUN_VERSION = 1


class Sources(Settings, frozen=True):
    """Where a run's first weights, its proposals and its teaching come from, if the user said."""

    init: str | None = None
    backbone_weights: str | None = None
    proposals: str | None = None
    teacher: str | None = None
    unlabelled: str | None = None


class Origin(Settings, frozen=True):
    """Everything that decides a run's outcome, and so must not change when it resumes."""

    settings: Preset
    preset: str
    data: dict[str, str]
    processes: int
    sources: Sources
    split_rule: int = 1
    """Which rule held out the val images of a dataset that has none."""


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
    precision: Precision = "float32"
    loss_sums: dict[str, float] = {}
    history: list[dict[str, Any]] = []


class Checkpoint(NamedTuple):
    state: State
    model: RCNN
    tensors: Mapping[str, Tensor]
    """The optimiser's state, and the weights behind their moving average."""


class EpochRecord(dict[str, Any]):
    """A line of the log. The scores are None after an epoch without validation."""

    epoch = property(lambda self: self["epoch"])
    loss = property(lambda self: self["loss"])
    losses = property(lambda self: self["losses"])
    seconds = property(lambda self: self["seconds"])
    val_loss = property(lambda self: self.get("val_loss"))
    ap = property(lambda self: self.get("ap"))
    ap50 = property(lambda self: self.get("ap50"))
    ap75 = property(lambda self: self.get("ap75"))


@dataclass(frozen=True)
class Run:
    """A finished run. It stands for its folder wherever a path is expected."""

    folder: Path
    scores: Scores
    """The best model's scores on the validation images."""
    history: list[EpochRecord]
    """The lines of the log, one for each epoch."""
    preset: str
    image_size: tuple[int, int]
    """The width and height of a validation image."""

    @property
    def best(self) -> Path:
        return self.folder / BEST

    @property
    def last(self) -> Path:
        return self.folder / LAST

    def __fspath__(self) -> str:
        return str(self.folder)


def read_checkpoint(folder: Path) -> Checkpoint:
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
    # The tensors are views of the file, and Windows cannot replace a file while it is mapped.
    return Checkpoint(state, load_model(path), {name: t.clone() for name, t in tensors.items()})


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    state, model, tensors = checkpoint
    save_model(
        model, folder / LAST, training=tensors, notes={"run": msgspec.json.encode(state).decode()}
    )
    write_text(folder / "settings.toml", to_toml(state.origin.preset, state.origin.settings))
