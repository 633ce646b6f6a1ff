"""Where a model runs, and in what precision."""

import ctypes
import os
import platform
from functools import cache

import torch

from frcnn.errors import SettingsError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device or, by default, this process's CUDA GPU if there is one."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SettingsError(f"The device {name} is not available. Try --device cpu.") from error
    if device.type == "cuda":
        torch.cuda.set_device(device)
    elif device.type == "cpu":
        _keep_freed_memory()
    return device


def training_dtype(device: torch.device) -> torch.dtype | None:
    """The autocast type: bfloat16 where it is native, because it needs no loss scaling."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else None


@cache
def _keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it maps each feature map afresh, page by page."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for size in (2**25, 2**28):  # older versions refuse the larger one
            libc.mallopt(_M_MMAP_THRESHOLD, size)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
