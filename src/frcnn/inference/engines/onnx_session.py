"""An ONNX file, opened in ONNX Runtime."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

from frcnn.config import Precision
from frcnn.errors import SettingsError
from frcnn.parallel import threads

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def open_session(
    path: Path, device: str | None, precision: Precision
) -> tuple[Callable[..., Sequence[Any]], Mapping[str, str]]:
    """The function that runs the file, and its metadata."""
    if precision not in ("auto", "float32"):
        raise SettingsError(
            f"An ONNX file cannot run in {precision}. Leave out --precision, or use the "
            ".safetensors model."
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads(), 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, _providers(device))
    if device not in (None, "cpu") and _CUDA not in session.get_providers():
        raise SettingsError(f"ONNX Runtime could not start on {device}. Try --device cpu.")
    return partial(session.run, None), session.get_modelmeta().custom_metadata_map


def _providers(device: str | None) -> list[Any]:
    has_cuda = _CUDA in onnxruntime.get_available_providers()
    if device == "cpu" or (device is None and not has_cuda):
        return [_CPU]
    gpu = re.fullmatch(r"cuda(?::(\d+))?", device or "cuda")
    if not (gpu and has_cuda):
        raise SettingsError(
            f"ONNX Runtime cannot use the device {device}. Try --device cpu"
            + (", or install onnxruntime-gpu in place of onnxruntime." if gpu else ".")
        )
    return [(_CUDA, {"device_id": int(gpu[1] or 0)}), _CPU]
