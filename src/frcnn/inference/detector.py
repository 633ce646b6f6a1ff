"""The Detector: images in, detections out."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, groupby, islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from frcnn.config import Config
from frcnn.data.sample import Sample
from frcnn.data.tiles import Window
from frcnn.detections import Detections
from frcnn.errors import ImageError, ModelError, SettingsError
from frcnn.inference.engines.protocol import Adjustable, Engine, Input, Output
from frcnn.inference.inputs import Prepared, Proposals, Source, prepare
from frcnn.inference.limits import count_objects, is_crowded, raised_limits
from frcnn.parallel import map_ahead
from frcnn.progress import console

if TYPE_CHECKING:
    from frcnn.inference.engines.torch_engine import TorchEngine
    from frcnn.models.rcnn import RCNN

Thresholds = NDArray[np.float32]

_BATCHES_AHEAD = 8
_SURE = 0.2  # a lower score is no sign of a crowd, whatever a weak model's threshold

# CUDA graphs have one set of inputs, and one image can already keep every core busy.
_RUNNING = threading.Lock()
if hasattr(os, "register_at_fork"):  # the thread that holds it is not copied
    os.register_at_fork(after_in_child=lambda: globals().update(_RUNNING=threading.Lock()))


class Detector:
    """A trained model, ready to use. `frcnn.load` and `frcnn.from_torchvision` make one."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._has_named_limit = False

    @property
    def classes(self) -> tuple[str, ...]:
        """The names that `labels` index."""
        return self.engine.classes

    @property
    def config(self) -> Config:
        """The model's settings, which cannot be changed."""
        return self.engine.config

    @property
    def model(self) -> "RCNN":
        """The `nn.Module`, in the form that trains. Detection follows changes to its weights."""
        return self.torch_engine("Reaching its layers").model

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

        `min_score` replaces every class's own threshold. A `tile` of 0 turns tiling off.
        `proposals` replace the RPN's: "selective-search", or boxes [N, 4] for each image.
        Returns `Detections`, or a list of them for a list.
        Raises `FrcnnError` for an unreadable image or a bad setting.
        """
        if not isinstance(images, list | tuple):
            return self.run([prepare(images, self.config, proposals, tile)], min_score)[0]
        if not (_is_for_all(proposals) or len(proposals) == len(images)):
            raise SettingsError("A list of images needs an equally long list of proposals.")
        return [
            found for _, found in self.stream(images, min_score, proposals=proposals, tile=tile)
        ]

    def stream[S: Source](
        self,
        images: Iterable[S],
        min_score: float | None = None,
        *,
        proposals: Iterable[Proposals] | str | None = None,
        tile: int | None = None,
        on_error: Callable[[ImageError], None] | None = None,
        live: bool | None = None,
        widen: bool = True,
    ) -> Iterator[tuple[S, Detections]]:
        """Yield each image with its detections, in order and in bounded memory.

        Decoding overlaps with the network, unless the source is `live`: then each frame is answered
        before the next is asked for. By default, that is any source of pixels but a sequence.
        `min_score`, `proposals` and `tile` are as in a call, and `widen` as in `run`.
        An unreadable image raises a `FrcnnError` or, with `on_error`, goes there instead.
        """

        def attempt(job: tuple[S, Any]) -> tuple[S, Prepared] | ImageError:
            try:
                return job[0], prepare(job[0], self.config, job[1], tile)
            except ImageError as error:
                return error

        if live is None:
            images, live = _peek_if_live(images)
        each: Any = repeat(proposals) if _is_for_all(proposals) else proposals
        pairs = zip(images, each, strict=False)
        # A tiled image stays in memory at its full size, so those go one at a time too.
        singly = live or (self.config.input.tile if tile is None else tile)
        jobs: Generator[Any, None, None]
        jobs = (attempt(pair) for pair in pairs) if singly else map_ahead(attempt, pairs)
        with closing(jobs):
            while chunk := list(islice(jobs, 1 if singly else self._chunk_size())):
                for failed, group in groupby(chunk, lambda job: isinstance(job, ImageError)):
                    if not failed:
                        sources, ready = zip(*group, strict=True)
                        yield from zip(
                            sources, self.run(ready, min_score, widen=widen), strict=True
                        )
                    elif on_error:
                        for error in group:
                            on_error(error)
                    else:
                        raise next(group)

    def thresholds(self, min_score: float | None = None) -> Thresholds:
        """The score that each class must pass: `min_score`, or else the model's own for it."""
        if min_score is not None and not 0 <= float(min_score) <= 1:
            raise SettingsError(f"The minimum score must lie between 0 and 1, not {min_score}.")
        own = self.config.class_min_scores or self.config.min_score
        return np.full(len(self.classes), own if min_score is None else min_score, np.float32)

    def run(
        self,
        images: Sequence[Prepared],
        min_score: float | Sequence[float | None] | None = None,
        *,
        widen: bool = True,
    ) -> list[Detections]:
        """Detect in images that are already prepared, with one `min_score` or one for each.

        With `widen`, an image that reaches the model's limits runs again under higher ones.
        """
        asked = min_score if isinstance(min_score, Sequence) else [min_score] * len(images)
        thresholds = [self.thresholds(score) for score in asked]
        # Tiles lend each other their doubtful boxes, whatever the threshold.
        floor = min([self.config.head.min_score for image in images if image.tiles], default=1.0)
        floor = min([floor, *(self._own_floor if s is None else float(s) for s in asked)])
        frames = [(0, 0, *image.size) for image in images]
        outputs = self._detect([image.whole for image in images], frames, floor, thresholds, widen)
        results = []
        for image, frame, output, lowest in zip(images, frames, outputs, thresholds, strict=True):
            if image.cut:
                from frcnn.inference.tiling.windows import detect_tiled

                look = partial(self._look, image.cut, floor, lowest, widen)
                output = detect_tiled(output, frame, image.tiles, look)
            found = Detections(*output, self.classes, *image.size)
            results.append(found[found.scores > lowest[found.labels]])
        return results

    def save(self, path: str | os.PathLike[str], *, half: bool = False) -> None:
        """Write a model file, replacing any at `path`. `half` stores it in half the space.

        Raises `FrcnnError` for an exported model, or a `path` that cannot be written.
        """
        from frcnn.checkpoint.model_file import save_model

        save_model(self.torch_engine("Saving").model, Path(path), half=half)

    def torch_engine(self, purpose: str) -> "TorchEngine":
        """The engine, for a `purpose` that needs the model's own layers."""
        from frcnn.inference.engines.torch_engine import TorchEngine

        if not isinstance(self.engine, TorchEngine):
            raise ModelError(f"{purpose} needs the .safetensors model, not an exported file.")
        return self.engine

    @property
    def _own_floor(self) -> float:
        return min(self.config.class_min_scores or [self.config.min_score])

    def _chunk_size(self) -> int:
        """Enough images to fill batches of several shapes, or to keep several cores busy."""
        return 1 if self.engine.batch_size == 1 else self.engine.batch_size * _BATCHES_AHEAD

    def _look(
        self,
        cut: Callable[[Window], Input],
        floor: float,
        thresholds: Thresholds,
        widen: bool,
        windows: Sequence[Window],
    ) -> list[Output]:
        outputs: list[Output] = []
        with closing(map_ahead(cut, windows)) as inputs:
            while chunk := list(islice(inputs, self._chunk_size())):
                places = windows[len(outputs) : len(outputs) + len(chunk)]
                outputs += self._detect(chunk, places, floor, [thresholds] * len(chunk), widen)
        return outputs

    def _detect(
        self,
        inputs: Sequence[Input],
        windows: Sequence[Window],
        floor: float,
        thresholds: Sequence[Thresholds],
        widen: bool,
    ) -> list[Output]:
        """The inputs' boxes above `floor`, placed in the windows that they were cut from."""
        # A crowd is judged by the model's own thresholds, however few boxes are asked for.
        least = max(_SURE, self.config.head.min_score)
        sure = np.maximum(self.thresholds(), least)
        floor = min(floor, max(self._own_floor, least)) if widen else floor
        with _RUNNING:
            outputs = self.engine.run(inputs, floor)
        placed = []
        for output, item, window, lowest in zip(outputs, inputs, windows, thresholds, strict=True):
            if widen:
                output = self._uncut(output, item, floor, sure, lowest)
            corner, far = np.array(window[:2] * 2), np.array(window[2:] * 2)
            boxes = corner + output.boxes * (far - corner) / (item.size * 2)
            placed.append(output._replace(boxes=boxes.astype(np.float32)))
        return placed

    def _uncut(
        self, output: Output, item: Input, floor: float, sure: Thresholds, lowest: Thresholds
    ) -> Output:
        """`output` or, if it reaches the model's limits, what higher ones find."""
        config = self.config
        # At the lowest score that counts, doubtful boxes fill any limit.
        counted = np.where(lowest > np.float32(config.head.min_score), lowest, sure)
        while True:
            boxes = [output.boxes[output.scores > each[output.labels]] for each in (sure, counted)]
            if not is_crowded(config, *map(len, boxes)):
                return output
            if not is_crowded(config, *(counts := list(map(count_objects, boxes)))):
                return output
            before, config = config, raised_limits(config, *counts)
            adjustable = self.engine if isinstance(self.engine, Adjustable) else None
            with _RUNNING:
                wider = adjustable and config != before and adjustable.with_limits(config)
                if not wider:
                    break
                (output,) = wider.run([item], floor)
        if not self._has_named_limit:
            self._has_named_limit = True
            console.print(
                f"An image with {max(counts)} objects is at this model's fixed limits, so its "
                "count may be too low. Look at such images in tiles, with --tile."
            )
        return output


def _is_for_all(proposals: object) -> bool:
    return proposals is None or isinstance(proposals, str | os.PathLike)


def _peek_if_live[S: Source](images: Iterable[S]) -> tuple[Iterable[S], bool]:
    """The same images, and whether they may be a camera's: late to come, or in one buffer."""
    if isinstance(images, Sequence | np.ndarray):
        return images, False
    rest = iter(images)
    first = list(islice(rest, 1))
    return chain(first, rest), not all(isinstance(x, str | os.PathLike | Sample) for x in first)
