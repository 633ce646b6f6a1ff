"""Choosing the kernels for a device. They are imported on first use."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

from frcnn.fallback import Accelerator

TRITON = Accelerator("Triton", "NMS, pooling and matching run on the CPU")


@cache
def _has_triton(device: torch.device) -> bool:
    return device.type == "cuda" and find_spec("triton") is not None


def has_gpu_kernels(device: torch.device) -> bool:
    """Whether a step stays on `device`, as recording or compiling it requires."""
    return _has_triton(device) and not TRITON.failure


def cpu_kernels() -> ModuleType:
    return import_module("frcnn.kernels.cpu")


def cpu_layers() -> ModuleType:
    return import_module("frcnn.kernels.cpu_layers")


def with_kernels[T](device: torch.device, call: Callable[[ModuleType], T]) -> T:
    """`call` on Triton's kernels, which need a C compiler as they run, or else on the CPU's."""
    if not has_gpu_kernels(device):
        return call(cpu_kernels())
    return TRITON.attempt(
        lambda: call(import_module("frcnn.kernels.gpu")), lambda: call(cpu_kernels())
    )


def fused[T](tensor: Tensor, call: Callable[[ModuleType], T], plain: Callable[[], T]) -> T:
    """`call` on the Triton kernels around a convolution. torch's compiler would write its own."""
    if torch.compiler.is_compiling() or not has_gpu_kernels(tensor.device):
        return plain()
    return TRITON.attempt(lambda: call(import_module("frcnn.kernels.gpu_conv")), plain)


def running_type(weight: Tensor) -> torch.dtype:
    """The type that a layer with this `weight` runs in."""
    device = weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype


def operator[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """`function` as `torch.ops.frcnn` has it. `custom_op` would import torch's whole compiler."""
    name = function.__name__
    torch.library.define(f"frcnn::{name}", torch.library.infer_schema(function, mutates_args=()))
    torch.library.impl(f"frcnn::{name}", "default", function)
    return getattr(torch.ops.frcnn, name).default


def is_eager_cpu(tensor: Tensor) -> bool:
    """Whether values can be read for free, so that work on padding can be skipped."""
    return tensor.device.type == "cpu" and not torch.compiler.is_compiling()
