"""Compiling a function with Numba, for every kernel in the project."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from frcnn.errors import needs_extra

with needs_extra():
    from numba import njit


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit`, releasing the interpreter lock, and cached on disk wherever that can be."""

    def compile(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # neither the install nor the home folder can be written to
            return njit(nogil=True, **options)(function)

    return compile


class Kernel(NamedTuple):
    """One function, compiled both ways as each is needed. The serial form starts no thread pool."""

    serial: Callable[..., None]
    parallel: Callable[..., None]


def kernel(**options: Any) -> Callable[[Callable[..., None]], Kernel]:
    """`jit`, for a function whose outer loop is a `prange`."""

    def compile(function: Callable[..., None]) -> Kernel:
        twin = FunctionType(function.__code__, function.__globals__)
        twin.__qualname__ += "_parallel"  # Numba's cache goes by the name, and not by the options
        return Kernel(jit(**options)(function), jit(parallel=True, **options)(twin))

    return compile
