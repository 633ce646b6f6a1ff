"""bfloat16 in Numba, which has no such type: arrays hold its bits as uint16.

A kernel that reads with `load` and writes with `store` takes arrays of either type, and
computes in float32.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from frcnn.jit import jit


def load(value: Any) -> Any:
    """An array's element, as float32. Only kernels can call this."""
    raise NotImplementedError


def store(array: np.ndarray, index: int, value: Any) -> None:
    """`array[index] = value`, rounded to the array's type. Only kernels can call this."""
    raise NotImplementedError


@overload(load)
def _load(value: Any) -> Callable[..., Any]:
    def widen(value: Any) -> Any:
        return np.uint32(np.uint32(value) << np.uint32(16)).view(np.float32)

    def keep(value: Any) -> Any:
        return value

    return widen if value == types.uint16 else keep


@overload(store)
def _store(array: Any, index: Any, value: Any) -> Callable[..., None]:
    def narrow(array: Any, index: Any, value: Any) -> None:
        bits = np.float32(value).view(np.uint32)
        half = np.uint32(0x7FFF + (bits >> 16 & 1))  # ties go to the even neighbour
        array[index] = np.uint16(np.uint32(bits + half) >> 16)

    def keep(array: Any, index: Any, value: Any) -> None:
        array[index] = value

    return narrow if array.dtype == types.uint16 else keep


@jit(inline="always")
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """From one row to another, whatever their types."""
    for index in range(len(source)):
        store(target, index, load(source[index]))
