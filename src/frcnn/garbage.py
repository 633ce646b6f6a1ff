"""Sparing Python's garbage collector work that cannot find anything."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def skip_last_collection() -> None:
    """At exit, Python would search all of torch. Triton needs that, or it lists its "leaks"."""
    if "triton" not in sys.modules:
        gc.freeze()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Around work that makes millions of lasting objects, such as parsing or importing torch."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on and not gc.get_freeze_count():
            # This ages every object at once. Otherwise each generation would search them all.
            gc.freeze()
            gc.unfreeze()
        if was_on:
            gc.enable()
