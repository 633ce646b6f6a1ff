"""The Detector: images in, detections out."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from itertools import islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np

from frcnn.config import Config
from frcnn.detections import Detections
from frcnn.errors import ImageError, ModelError, SettingsError
from frcnn.inference.engine import Engine, Input, Output
from frcnn.inference.preparing import Prepared, Proposals, Source, prepare
from frcnn.parallel import map_ahead

if TYPE_CHECKING:
    from frcnn.inference.torch_engine import TorchEngine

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

        def ready() -> Iterator[tuple[S, Prepared]]:
            each = (
                repeat(proposals) if proposals is None or isinstance(proposals, str) else proposals
            )
            # Tiled images are large, so only a few may be in memory at once.
            workers = 1 if (self.config.input.tile if tile is None else tile) else 0
            for image, result in map_ahead(attempt, zip(images, each, strict=False), workers):
                if isinstance(result, Prepared):
                    yield image, result
                elif on_error:
                    on_error(result)
                else:
                    raise result

        if isinstance(images, Sized):
            self.engine.expect(len(images))
        jobs = ready()
        while chunk := list(islice(jobs, self.engine.batch_size**2)):
            found = self.run([prepared for _, prepared in chunk], min_score)
            yield from zip([image for image, _ in chunk], found, strict=True)

    def run(self, images: Sequence[Prepared], min_score: float | None = None) -> list[Detections]:
        """Detect in images that are already prepared."""
        min_score = self.config.min_score if min_score is None else float(min_score)
        if not 0 <= min_score <= 1:
            raise SettingsError(f"The minimum score must lie between 0 and 1, not {min_score:g}.")
        outputs = iter(self._in_batches([i for image in images for i in image.inputs], min_score))
        return [self._assemble(image, list(islice(outputs, len(image.inputs)))) for image in images]

    def save(self, path: str | os.PathLike[str], *, half: bool = False) -> None:
        """Write a model file, replacing any at `path`. `half` stores it in half the space."""
        from frcnn.runtime.model_file import save_model

        save_model(self.torch_engine("Saving").model, Path(path), half=half)

    def torch_engine(self, purpose: str) -> "TorchEngine":
        """The engine, for a `purpose` that needs the model's own layers."""
        from frcnn.inference.torch_engine import TorchEngine

        if not isinstance(self.engine, TorchEngine):
            raise ModelError(f"{purpose} needs the .safetensors model, not an exported file.")
        return self.engine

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

    def _assemble(self, image: Prepared, outputs: list[Output]) -> Detections:
        placed = []
        for output, item, window in zip(outputs, image.inputs, image.windows, strict=True):
            corner, far = np.tile(window[:2], 2), np.tile(window[2:], 2)
            boxes = corner + output.boxes * (far - corner) / np.tile(item.size, 2)
            placed.append(output._replace(boxes=boxes.astype(np.float32)))
        if len(placed) == 1:
            return Detections(*placed[0], self.classes, *image.size)
        from frcnn.inference.tiling import merge_tiles

        merged = merge_tiles(placed, image.windows)
        return Detections(*merged, self.classes, *image.size)
