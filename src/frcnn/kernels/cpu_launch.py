"""Handing tensors to Numba kernels."""

import sys
import threading
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from frcnn.jit import Kernel

_POOL = threading.Lock()  # some of Numba's thread pools take one caller at a time


def launch(kernel: Kernel, *arguments: Any) -> None:
    """Run `kernel` on as many threads as torch has on this one."""
    count = torch.get_num_threads()
    if count == 1:
        kernel.serial(*arguments)
        return
    with _POOL:
        _use_threads(count)
        kernel.parallel(*arguments)


def is_cheap_to_launch() -> bool:
    """Whether Numba runs on torch's own threads. Others must wait for those to stop spinning."""
    if (count := torch.get_num_threads()) == 1:
        return True
    with _POOL:
        _use_threads(count)
    return sys.platform == "linux" and numba.threading_layer() == "omp"


def _use_threads(count: int) -> None:
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != count:  # starting Numba's pool resets OpenMP's count
        torch.set_num_threads(count)


def as_array(tensor: Tensor) -> np.ndarray:
    """The tensor's own memory, wherever its place, layout and type allow."""
    tensor = tensor.detach().cpu().contiguous()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.uint16).numpy()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()


def empty(shape: Sequence[int], like: Tensor) -> Tensor:
    """A tensor for a kernel to fill through `as_array`."""
    dtype = like.dtype if like.dtype == torch.bfloat16 else torch.float32
    return torch.empty(shape, dtype=dtype, device="cpu")
