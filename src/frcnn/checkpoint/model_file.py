"""The model file: weights in their training form, with a description, in one safetensors file."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from frcnn.checkpoint.description import Description
from frcnn.errors import ModelError
from frcnn.files import atomic_path
from frcnn.models.rcnn import RCNN

TRAINING_PREFIX = "training/"
"""Tensors with this prefix let a run resume, and are no part of the model."""


def save_model(model: RCNN, path: Path, **options: Any) -> None:
    """`options` are those of `write_model`."""
    description = Description(model.config, model.classes, model.held_out)
    write_model(description, model.state_dict(), path, **options)


def write_model(
    description: Description,
    weights: Mapping[str, Tensor],
    path: Path,
    *,
    half: bool = False,
    training: Mapping[str, Tensor] | None = None,
    notes: Mapping[str, str] | None = None,
) -> None:
    """With `half`, weight matrices are stored as float16. Norms and biases keep their range."""
    weights = {
        name: tensor.to("cpu", torch.float16 if half and tensor.ndim > 1 else None).contiguous()
        for name, tensor in weights.items()
    }
    extra = {
        TRAINING_PREFIX + k: v.detach().cpu().contiguous() for k, v in (training or {}).items()
    }
    metadata = {**description.to_metadata(), "checksum": _checksum(weights), **(notes or {})}
    with atomic_path(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode
        try:
            save_file(weights | extra, scratch, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        scratch.chmod(mode)  # safetensors would leave it readable by its owner alone


def read_tensors(path: Path, *, training: bool = False) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The weights, or else the training state, of any safetensors file, and its metadata."""
    try:
        with safe_open(path, "pt") as file:
            names = [name for name in file.keys() if name.startswith(TRAINING_PREFIX) == training]  # noqa: SIM118
            tensors = {name.removeprefix(TRAINING_PREFIX): file.get_tensor(name) for name in names}
            return tensors, file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise ModelError(
            f"{path} is damaged or not a safetensors file ({error}). Copy or save it again."
        ) from error


def read_model(path: Path) -> tuple[Description, dict[str, Tensor]]:
    weights, metadata = read_tensors(path)
    description = Description.from_metadata(metadata, path)
    if metadata.get("checksum") != _checksum(weights):
        raise ModelError(f"{path} is damaged: its weights fail their checksum. Copy it again.")
    return description, weights


def load_model(path: Path) -> RCNN:
    description, weights = read_model(path)
    with torch.random.fork_rng(devices=[]):
        model = RCNN(description.config, description.classes)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise ModelError(f"{path} holds weights that do not fit its own settings.") from error
    model.held_out = description.held_out
    return model.eval()


def _checksum(weights: Mapping[str, Tensor]) -> str:
    value = 0
    for name in sorted(weights):
        value = zlib.crc32(weights[name].reshape(-1).view(torch.uint8).numpy().data, value)
    return f"{value:08x}"
