"""Choosing the kernels for a device. They are imported on first use."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor


@cache
def has_gpu_kernels(device: torch.device) -> bool:
    return device.type == "cuda" and find_spec("triton") is not None


def kernels_for(tensor: Tensor) -> ModuleType:
    return import_module(f"frcnn.kernels.{'gpu' if has_gpu_kernels(tensor.device) else 'cpu'}")


def is_eager_cpu(tensor: Tensor) -> bool:
    """Whether values can be read for free, so that work on padding can be skipped."""
    return tensor.device.type == "cpu" and not torch.compiler.is_compiling()
