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


def used_length(valid: Tensor) -> int:
    """The length of the mask `valid` [N] without its trailing padding, and at least 1.

    This reads values, so it is only for tensors that `is_eager_cpu` allows.
    """
    used = valid.nonzero()
    return int(used[-1]) + 1 if len(used) else 1


def is_eager_cpu(tensor: Tensor) -> bool:
    """Whether values can be read for free, so that work on padding can be skipped."""
    return tensor.device.type == "cpu" and not torch.compiler.is_compiling()
