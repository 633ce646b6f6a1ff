"""The Detector: images in, detections out."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar, overload

import numpy as np

from frcnn.config import Config
from frcnn.data.tiles import Window
from frcnn.detections import Detections
from frcnn.errors import ImageError, ModelError, SettingsError
from frcnn.inference.engines.protocol import Engine, Input, Output
from frcnn.inference.inputs import Prepared, Proposals, Source, prepare
from frcnn.parallel import map_ahead

if TYPE_CHECKING:
    from frcnn.inference.engines.torch_engine import TorchEngine

S = TypeVar("S", bound=Source)

# CUDA graphs have one set of inputs, and Numba's fallback thread pool takes one caller at a time.
_RUNNING = threading.Lock()


class Detector:
    """A trained model, ready to use. `frcnn.load` and `frcnn.from_torchvision` make one."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @property
    def classes(self) -> tuple[str, ...]:
        return self.engine.classes

    @property
    def config(self) -> Config:
        return self.engine.config

    @overload
    def __call__(
        self,
        images: list[Any] | tuple[Any, ...],
        min_score: float | None = None,
        *,
        proposals: Any = None,
        tile: int | None = None,
    ) -> list[Detections]: ...

    @overload
    def __call__(
        self,
        images: Source,
        min_score: float | None = None,
        *,
        proposals: Proposals = None,
        tile: int | None = None,
    ) -> Detections: ...

    def __call__(
        self,
        images: Any,
        min_score: float | None = None,
        *,
        proposals: Any = None,
        tile: int | None = None,
    ) -> Detections | list[Detections]:
        """Detect in a path, PIL image or RGB array, or in a list of them.

        `min_score` and `tile` default to the model's own; a `tile` of 0 turns tiling off.
        `proposals` replace the RPN's: "selective-search", or boxes [N, 4] for each image.
        """
        if not isinstance(images, list | tuple):
            return self.run([prepare(images, self.config, proposals, tile)], min_score)[0]
        if not (proposals is None or isinstance(proposals, str) or len(proposals) == len(images)):
            raise SettingsError("A list of images needs an equally long list of proposals.")
        return [
            found for _, found in self.stream(images, min_score, proposals=proposals, tile=tile)
        ]

    def stream(
        self,
        images: Iterable[S],
        min_score: float | None = None,
        *,
        proposals: Iterable[Proposals] | str | None = None,
        tile: int | None = None,
        on_error: Callable[[ImageError], None] | None = None,
    ) -> Iterator[tuple[S, Detections]]:
        """Yield each image with its detections, in order and in bounded memory.

        Decoding overlaps with the network. With `on_error`, unreadable images go there instead.
        """

        def attempt(job: tuple[S, Any]) -> tuple[S, Prepared | ImageError]:
            try:
                return job[0], prepare(job[0], self.config, job[1], tile)
            except ImageError as error:
                return job[0], error

        def usable(job: tuple[S, Prepared | ImageError]) -> TypeGuard[tuple[S, Prepared]]:
            if isinstance(job[1], Prepared):
                return True
            if not on_error:
                raise job[1]
            on_error(job[1])
            return False

        def finish(chunk: list[tuple[S, Prepared]]) -> list[tuple[S, Detections]]:
            found = self.run([prepared for _, prepared in chunk], min_score)
            return list(zip([image for image, _ in chunk], found, strict=True))

        each = repeat(proposals) if proposals is None or isinstance(proposals, str) else proposals
        # A tiled image stays in memory at its full size, so those go one at a time.
        tiled = self.config.input.tile if tile is None else tile
        pairs = zip(images, each, strict=False)
        jobs = filter(usable, map(attempt, pairs) if tiled else map_ahead(attempt, pairs))
        while results := finish(list(islice(jobs, 1 if tiled else self.engine.batch_size**2))):
            yield from results

    def run(self, images: Sequence[Prepared], min_score: float | None = None) -> list[Detections]:
        """Detect in images that are already prepared."""
        min_score = self.config.min_score if min_score is None else float(min_score)
        if not 0 <= min_score <= 1:
            raise SettingsError(f"The minimum score must lie between 0 and 1, not {min_score:g}.")
        # Tiles lend each other their doubtful boxes, whatever the threshold.
        floor = min([min_score, *(self.config.head.min_score for image in images if image.tiles)])
        frames = [(0, 0, *image.size) for image in images]
        outputs = self._in_windows([image.whole for image in images], frames, floor)
        results = []
        for image, frame, output in zip(images, frames, outputs, strict=True):
            if image.cut:
                from frcnn.inference.tiling.windows import detect_tiled

                look = partial(self._look, image.cut, floor)
                output = detect_tiled(output, frame, image.tiles, look)
            found = Detections(*output, self.classes, *image.size)
            results.append(found[found.scores > min_score])
        return results

    def save(self, path: str | os.PathLike[str], *, half: bool = False) -> None:
        """Write a model file, replacing any at `path`. `half` stores it in half the space."""
        from frcnn.checkpoint.model_file import save_model

        save_model(self.torch_engine("Saving").model, Path(path), half=half)

    def torch_engine(self, purpose: str) -> "TorchEngine":
        """The engine, for a `purpose` that needs the model's own layers."""
        from frcnn.inference.engines.torch_engine import TorchEngine

        if not isinstance(self.engine, TorchEngine):
            raise ModelError(f"{purpose} needs the .safetensors model, not an exported file.")
        return self.engine

    def _look(
        self, cut: Callable[[Window], Input], min_score: float, windows: Sequence[Window]
    ) -> list[Output]:
        inputs, step = map_ahead(cut, windows), self.engine.batch_size**2
        return [
            output
            for start in range(0, len(windows), step)
            for output in self._in_windows(
                list(islice(inputs, step)), windows[start : start + step], min_score
            )
        ]

    def _in_windows(
        self, inputs: Sequence[Input], windows: Sequence[Window], min_score: float
    ) -> list[Output]:
        """The inputs' boxes, placed in the windows that they were cut from."""
        placed = []
        outputs = self._in_batches(inputs, min_score)
        for output, item, window in zip(outputs, inputs, windows, strict=True):
            corner, far = np.array(window[:2] * 2), np.array(window[2:] * 2)
            boxes = corner + output.boxes * (far - corner) / (item.size * 2)
            placed.append(output._replace(boxes=boxes.astype(np.float32)))
        return placed

    def _in_batches(self, inputs: Sequence[Input], min_score: float) -> list[Output]:
        """Batch only inputs of one padded size, so that no image's result depends on another."""
        groups = defaultdict(list)
        for index, item in enumerate(inputs):
            groups[*map(self.config.input.padded, item.size), item.proposals is None].append(index)
        outputs: dict[int, Output] = {}
        for waiting in groups.values():
            while waiting:
                # Batch sizes are powers of two, so that a GPU sees few shapes.
                size = min(self.engine.batch_size, 1 << (len(waiting).bit_length() - 1))
                batch, waiting = waiting[:size], waiting[size:]
                with _RUNNING:
                    results = self.engine.run([inputs[i] for i in batch], min_score)
                outputs.update(zip(batch, results, strict=True))
        return [outputs[index] for index in range(len(inputs))]
