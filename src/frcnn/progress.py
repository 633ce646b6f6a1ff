"""Progress bars and notices. They go to standard error, so that standard output holds results."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

_IS_EXTRA_PROCESS = os.environ.get("WORLD_SIZE", "1") != "1" and os.environ.get("RANK", "0") != "0"
_SILENT = ContextVar("silent", default=_IS_EXTRA_PROCESS)


class _Console(Console):
    def print(self, *objects: Any, **options: Any) -> None:
        if not _SILENT.get():
            super().print(*objects, **options)


console = _Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


@contextmanager
def silenced(silent: bool = True) -> Iterator[None]:
    """Hide the notices and bars of one call. Other threads of the program keep theirs."""
    token = _SILENT.set(silent or _SILENT.get())
    try:
        yield
    finally:
        _SILENT.reset(token)


def track[T](items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    """Yield `items` under a bar with the time remaining, drawn only on a terminal."""
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=_SILENT.get() or not console.is_terminal,
    ) as progress:
        yield from progress.track(items, total=total, description=title)
