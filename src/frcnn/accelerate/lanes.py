"""Sharing out torch's CPU threads: among several images, or down to one after a fork."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context

import torch

_FIRST_PROCESS = os.getpid()


def in_lanes[T, R](function: Callable[[T], R], items: Sequence[T], lanes: int) -> list[R]:
    """`function` on `lanes` items at a time, each with its share of this thread's torch threads."""
    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(lanes, "lane", _take_threads, (max(threads // lanes, 1),)) as pool:
            jobs = [pool.submit(copy_context().run, function, item) for item in items]
        return [job.result() for job in jobs]
    finally:
        torch.set_num_threads(threads)  # the last count that was set is also new threads' default


def _take_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first use of torch would overwrite its count
    torch.set_num_threads(count)


@contextmanager
def fork_safe() -> Iterator[None]:
    """In a forked process, keep to one thread: OpenMP would wait for its parent's for ever."""
    threads = torch.get_num_threads()
    if threads == 1 or os.getpid() == _FIRST_PROCESS:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
