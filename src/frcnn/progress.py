"""Progress bars and notices. They go to standard error, so that standard output holds results."""

import os
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

T = TypeVar("T")

_IS_EXTRA_PROCESS = os.environ.get("WORLD_SIZE", "1") != "1" and os.environ.get("RANK", "0") != "0"

console = Console(
    quiet=_IS_EXTRA_PROCESS, stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True
)


def track(items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    """Yield `items` under a bar with the time remaining, drawn only on a terminal."""
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as progress:
        yield from progress.track(items, total=total, description=title)
