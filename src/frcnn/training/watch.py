"""Watching over the steps: their losses, non-finite ones, and requests to stop."""

import math
import signal
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from frcnn.errors import FrcnnError
from frcnn.progress import console

MAX_BAD_STEPS = 5
_READ_EVERY = 8  # reading a GPU's results waits for it, so steps are read in groups


class Diverged(FrcnnError):
    """Several steps in a row were not finite."""


class LossWatch:
    def __init__(self) -> None:
        self._waiting: list[tuple[Sequence[Path], dict[str, Tensor]]] = []
        self._values: defaultdict[str, list[float]] = defaultdict(list)
        self._bad_steps = 0

    def add(self, images: Sequence[Path], losses: dict[str, Tensor], gradient: Tensor) -> None:
        self._waiting.append((images, losses | {"gradient": gradient}))
        if len(self._waiting) == _READ_EVERY:
            self._read()

    def means(self) -> dict[str, float]:
        """Each loss's mean over the finite steps since the last call."""
        self._read()
        values, self._values = self._values, defaultdict(list)
        return {name: round(sum(v) / len(v), 5) for name, v in values.items() if name != "gradient"}

    def _read(self) -> None:
        waiting, self._waiting = self._waiting, []
        for images, terms in waiting:
            values = dict(zip(terms, torch.stack(list(terms.values())).tolist(), strict=True))
            broken = next(
                (name for name, value in values.items() if not math.isfinite(value)), None
            )
            if broken is None:
                self._bad_steps = 0
                for name, value in values.items():
                    self._values[name].append(value)
                continue
            self._bad_steps += 1
            term = broken if broken == "gradient" else f"{broken} loss"
            cause = f"the {term} was not finite on {', '.join(image.name for image in images)}"
            if self._bad_steps >= MAX_BAD_STEPS:
                raise Diverged(
                    f"Stopped after {MAX_BAD_STEPS} bad steps in a row: {cause}. "
                    "The last good weights are saved. Lower --learning-rate."
                )
            console.print(f"Skipped a step: {cause}.")


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Have the first Ctrl-C or SIGTERM set an event, so that the run can save before it ends."""
    requested = threading.Event()

    def handle(number: int, frame: object) -> None:
        if requested.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        requested.set()

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
