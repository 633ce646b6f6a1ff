"""An OpenVINO file, compiled for this processor."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import openvino

from frcnn.checkpoint.description import METADATA_KEYS
from frcnn.config import Precision
from frcnn.errors import SettingsError
from frcnn.inference.engines.openvino_bfloat16 import narrow_dense_layers
from frcnn.parallel import threads

_STEADY_CALLS = 16
_SMALL_MODEL = 32 * 2**20


def open_session(
    path: Path, device: str | None, precision: Precision
) -> tuple[Callable[..., Sequence[Any]], Mapping[str, str]]:
    """The function that runs the file, and its metadata."""
    if device not in (None, "cpu"):
        raise SettingsError(
            f"An OpenVINO file runs on the CPU, not on {device}. Leave out --device, or use the "
            ".safetensors model."
        )
    core = openvino.Core()
    model = core.read_model(path)
    keys = [key for key in METADATA_KEYS if model.has_rt_info(["frcnn", key])]
    metadata = {key: model.get_rt_info(["frcnn", key]).astype(str) for key in keys}
    quantised = any(node.get_type_name() == "FakeQuantize" for node in model.get_ops())
    if precision not in ("auto", "float32"):
        if quantised or precision != "bfloat16" or not has_bfloat16(core):
            raise SettingsError(
                f"OpenVINO cannot run {'an int8' if quantised else 'this'} file in {precision} on "
                "this processor. Leave out --precision."
            )
        narrow_dense_layers(model)
    small = path.with_suffix(".bin").stat().st_size < _SMALL_MODEL
    # In coarser numbers, a differently compiled graph would round its way to other boxes.
    exact = not quantised and precision != "bfloat16"
    return _Runner(core, model, specialise=small and exact), metadata


def has_bfloat16(core: openvino.Core) -> bool:
    return "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class _Runner:
    """Runs any shape. With `specialise`, a steady one, such as a video's, is compiled on its own.

    That fuses the many small steps around the dense layers, which only a small model feels.
    """

    def __init__(self, core: openvino.Core, model: openvino.Model, *, specialise: bool) -> None:
        self._core, self._model, self._specialise = core, model, specialise
        self._general = self._compile(model)
        self._special: dict[tuple[int, ...], openvino.CompiledModel] = {}
        self._shape: tuple[int, ...] = ()
        self._streak = 0

    def __call__(self, values: Mapping[str, np.ndarray]) -> Sequence[Any]:
        shape = values["images"].shape
        self._shape, self._streak = shape, self._streak + 1 if shape == self._shape else 1
        if self._specialise and self._streak == _STEADY_CALLS and shape not in self._special:
            fixed = self._model.clone()
            fixed.reshape({name: list(value.shape) for name, value in values.items()})
            self._special = {shape: self._compile(fixed)}
        return self._special.get(shape, self._general)(values).to_tuple()

    def _compile(self, model: openvino.Model) -> openvino.CompiledModel:
        # Left to itself, OpenVINO would use bfloat16 for box coordinates too, which is too coarse.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads()}
        return self._core.compile_model(model, "CPU", settings)
