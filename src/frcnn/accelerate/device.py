"""Where a model runs."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from frcnn.accelerate.lanes import fork_safe
from frcnn.errors import FrcnnError, SettingsError
from frcnn.fallback import first_line
from frcnn.progress import console

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device or, by default, this process's CUDA GPU if it has one that works."""
    if not name and not torch.cuda.is_available():
        return torch.device("cpu")
    try:
        device = torch.device(name or "cuda")
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        if name:
            raise SettingsError(
                f"The device {name} is not available ({first_line(error)}). Try --device cpu."
            ) from error
        console.print(
            f"This build of torch cannot use the GPU ({first_line(error)}), so the CPU runs."
        )
        return torch.device("cpu")
    return device


@contextmanager
def using(device: torch.device) -> Iterator[None]:
    """Make `device` this thread's current one, and afterwards put back the one before."""
    if device.type == "cpu":
        _keep_freed_memory()
    elif torch.cuda._is_in_bad_fork():
        raise FrcnnError('A GPU cannot be used after a fork. Start processes with "spawn".')
    with torch.cuda.device(device if device.type == "cuda" else -1), fork_safe():
        yield


@cache
def _keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it maps each feature map afresh, page by page."""
    if platform.libc_ver()[0] == "glibc" and os.environ.get("FRCNN_MALLOPT") != "0":
        libc = ctypes.CDLL(None)
        for size in (2**25, 2**28):  # older versions refuse the larger one
            libc.mallopt(_M_MMAP_THRESHOLD, size)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
