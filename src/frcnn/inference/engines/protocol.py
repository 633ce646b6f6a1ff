"""What stands between a Detector and the network, whichever library runs it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from frcnn.config import Config, HeldOut
from frcnn.media.image import Size


class Input(NamedTuple):
    pixels: NDArray[np.uint8]
    """[H, W, 3]. Already at `size`, unless the model resizes bilinearly: then the engine does."""
    size: Size
    proposals: NDArray[np.float32] | None
    """[N, 4], at `size`."""


class Output(NamedTuple):
    boxes: NDArray[np.float32]
    """[N, 4], at the input's `size`."""
    scores: NDArray[np.float32]
    labels: NDArray[np.int64]


class Engine(Protocol):
    config: Config
    classes: tuple[str, ...]
    held_out: HeldOut | None
    batch_size: int
    """How many images it can work on at once."""

    def run(self, inputs: Sequence[Input], min_score: float) -> list[Output]:
        """Detect in any inputs. No image's result depends on another's."""


@runtime_checkable
class Adjustable(Protocol):
    def with_limits(self, config: Config) -> Engine | None:
        """The same network with the proposal and detection limits of `config`, if it may."""
