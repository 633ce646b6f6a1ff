"""An OpenVINO file, compiled for this processor."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import openvino

from frcnn.checkpoint.description import METADATA_KEYS
from frcnn.config import Precision
from frcnn.errors import SettingsError
from frcnn.parallel import cores


def open_session(
    path: Path, device: str | None, precision: Precision
) -> tuple[Callable[..., Sequence[Any]], Mapping[str, str]]:
    """The function that runs the file, and its metadata."""
    if device not in (None, "cpu"):
        raise SettingsError(
            f"An OpenVINO file runs on the CPU, not on {device}. Leave out --device, or use the "
            ".safetensors model."
        )
    if precision not in ("auto", "float32"):
        raise SettingsError(f"An OpenVINO file cannot run in {precision}. Leave out --precision.")
    core = openvino.Core()
    model = core.read_model(path)
    keys = [key for key in METADATA_KEYS if model.has_rt_info(["frcnn", key])]
    metadata = {key: model.get_rt_info(["frcnn", key]).astype(str) for key in keys}
    # Some processors default to bfloat16, which is too coarse for box coordinates.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": cores()}
    compiled = core.compile_model(model, "CPU", settings)
    return lambda values: compiled(values).to_tuple(), metadata
