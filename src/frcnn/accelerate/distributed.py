"""Working as one of several processes under torchrun. Alone, each function does nothing."""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


_OWN_GROUPS: list[ModuleType] = []


def ranks() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if ranks() > 1 else 0


def _group() -> ModuleType:
    import torch
    import torch.distributed as group

    if not group.is_initialized():
        has_nccl = torch.cuda.is_available() and group.is_nccl_available()
        group.init_process_group(
            "cpu:gloo,cuda:nccl" if has_nccl else "gloo", timeout=timedelta(hours=1)
        )
    return group


@contextmanager
def process_group() -> Iterator[None]:
    """Around a job. Its group is destroyed as Python exits, but only if the job succeeded.

    After an error, that would wait for processes that are themselves waiting for this one.
    A group that the program made for itself is left to it.
    """
    if ranks() == 1:
        yield
        return
    import torch.distributed as group

    atexit.unregister(_destroy)
    if not group.is_initialized():
        _OWN_GROUPS.append(_group())
    yield
    atexit.register(_destroy)


def _destroy() -> None:
    if _OWN_GROUPS and _OWN_GROUPS[0].is_initialized():
        _OWN_GROUPS[0].destroy_process_group()


def add_across(tensor: "Tensor") -> None:
    """Replace `tensor` by its sum over all processes."""
    if ranks() > 1:
        _group().all_reduce(tensor)


def gather[T](value: T) -> list[T]:
    """Every process's `value`, by rank."""
    values: list[Any] = [value] * ranks()
    if ranks() > 1:
        _group().all_gather_object(values, value)
    return values


def share_out[T, R](work: Callable[[Sequence[T]], list[R]], items: Sequence[T]) -> list[R]:
    """`work(items)`, with each item done by exactly one process and the results known to all."""
    shares = gather(work(items[rank() :: ranks()]))
    return [shares[index % ranks()][index // ranks()] for index in range(len(items))]
