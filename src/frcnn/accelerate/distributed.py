"""Working as one of several processes under torchrun. Alone, each function does nothing."""

import atexit
import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
R = TypeVar("R")


def ranks() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if ranks() > 1 else 0


@cache
def _group() -> ModuleType:
    import torch
    import torch.distributed as group

    if not group.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        group.init_process_group(backend, timeout=timedelta(hours=1))
        atexit.register(group.destroy_process_group)
    return group


def add_across(tensor: "Tensor") -> None:
    """Replace `tensor` by its sum over all processes."""
    if ranks() > 1:
        _group().all_reduce(tensor)


def gather(value: T) -> list[T]:
    """Every process's `value`, by rank."""
    values: list[Any] = [value] * ranks()
    if ranks() > 1:
        _group().all_gather_object(values, value)
    return values


def share_out(work: Callable[[Sequence[T]], list[R]], items: Sequence[T]) -> list[R]:
    """`work(items)`, with each item done by exactly one process and the results known to all."""
    shares = gather(work(items[rank() :: ranks()]))
    return [shares[index % ranks()][index // ranks()] for index in range(len(items))]
