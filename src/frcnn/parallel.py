"""Overlapping work on threads. Pillow, NumPy and our kernels all release the interpreter lock."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context


def cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads() -> int:
    """How many threads an engine or a pool may keep busy: OMP_NUM_THREADS, or one for each core."""
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit == "1" and "TORCHELASTIC_RUN_ID" in os.environ:  # torchrun's own default
        return max(cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
    return min(int(limit), cores()) if limit.isdecimal() and int(limit) else cores()


def map_ahead[T, R](
    function: Callable[[T], R], items: Iterable[T], workers: int = 0
) -> Generator[R, None, None]:
    """`map`, in order, working only a few items ahead so that memory stays bounded."""
    workers = min(workers or 16, threads())
    pending: deque[Future[R]] = deque()
    pool, owner = ThreadPoolExecutor(workers), threading.get_ident()
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # The collector may close an abandoned generator on any thread, even one of the pool's.
        pool.shutdown(wait=threading.get_ident() == owner, cancel_futures=True)
