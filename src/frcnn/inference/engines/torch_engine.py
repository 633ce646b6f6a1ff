"""Running a model in torch."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from frcnn.accelerate.device import choose_device, using
from frcnn.accelerate.lanes import in_lanes
from frcnn.accelerate.network import FastNetwork, Pending
from frcnn.accelerate.precision import half_precision, resolve_precision
from frcnn.config import Config, Precision
from frcnn.errors import FrcnnError
from frcnn.fallback import is_out_of_memory
from frcnn.garbage import collector_paused
from frcnn.inference.engines.protocol import Input, Output
from frcnn.models.rcnn import RCNN
from frcnn.ops.packed import ONEDNN, can_pack
from frcnn.padded import PaddedBoxes, stack_padded
from frcnn.progress import console

# An estimate: compiling a shape takes about half a minute, and saves about a millisecond an image.
_IMAGES_WORTH_COMPILING = 30_000
_GPU_BATCH = 8
_MOST_LANES = 4  # more would wait for the interpreter lock
_LANE_PIXELS = 640 * 640  # larger images keep all the cores busy, and take much memory each


class _Form(NamedTuple):
    precision: Precision
    packed: bool


class TorchEngine:
    def __init__(
        self,
        model: RCNN,
        device: str | torch.device | None = None,
        *,
        precision: Precision = "auto",
        compile: bool | None = None,
        graphs: bool = True,
    ) -> None:
        self.model, self.config, self.classes = model, model.config, model.classes
        self.held_out = model.held_out
        self.device = choose_device(device)
        self._options = {"precision": precision, "compile": compile, "graphs": graphs}
        self._on_gpu = self.device.type == "cuda"
        exact = precision == "auto" and not self._on_gpu and _is_imported(self.config)
        self._precision = resolve_precision("float32" if exact else precision, self.device)
        self.half = half_precision(self._precision)
        self._network: FastNetwork | None = None
        self._built_from: object = None
        self._weights = [
            t for t in model.state_dict(keep_vars=True).values() if not t.is_inference()
        ]
        self.batch_size = _GPU_BATCH if self._on_gpu else 1
        if self.device.type == "cpu":
            self.batch_size = min(torch.get_num_threads(), _MOST_LANES)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(TorchEngine, **self._options), (self.model, self.device)  # type: ignore[arg-type]

    @property
    def precision(self) -> Precision:
        """The type that the dense layers run in."""
        return "float32" if self.half.failure else self._precision

    def run(self, inputs: Sequence[Input], min_score: float) -> list[Output]:
        # The first run imports Numba or Triton.
        with using(self.device), nullcontext() if self._network else collector_paused():
            while True:
                try:
                    return self._with_fallbacks(partial(self._detect, inputs, min_score))()
                except (RuntimeError, MemoryError) as error:
                    if not is_out_of_memory(error):
                        raise
                    if self.batch_size == 1 or len(inputs) == 1:
                        raise FrcnnError(
                            f"One image does not fit in the memory of {self.device}. "
                            "Free some, or use another device or a smaller model."
                        ) from error
                self.batch_size = min(self.batch_size, len(inputs)) // 2
                console.print(f"Memory ran out, so images now go {self.batch_size} at a time.")

    def propose(self, item: Input, top: tuple[int, int]) -> Output:
        """The RPN's proposals, scored by objectness."""

        def propose(form: _Form) -> Output:
            return _unpad(self._built(form).propose(*self.stack([item]), top))[0]

        with using(self.device):
            return self._with_fallbacks(propose)()

    def with_limits(self, config: Config) -> Self | None:
        if _is_imported(self.config):
            return None
        other = object.__new__(type(self))
        vars(other).update(vars(self), config=config, batch_size=1)
        other._network = self._network and self._network.with_limits(config)
        other.model = copy.copy(self.model)
        other.model.config = config
        return other

    def stack(self, inputs: Sequence[Input]) -> tuple[Tensor, Tensor]:
        """The network's images and sizes."""
        width, height = map(self.config.input.padded, inputs[0].size)
        is_resized = all(item.pixels.shape[1::-1] == item.size for item in inputs)
        dtype = torch.uint8 if is_resized else torch.float32
        images = torch.zeros((len(inputs), height, width, 3), dtype=dtype, device=self.device)
        for canvas, (pixels, (width, height), _) in zip(images, inputs, strict=True):
            # A GPU fetches one image from pinned memory while the next is being put there.
            whole = torch.empty(pixels.shape, dtype=torch.uint8, pin_memory=self._on_gpu)
            whole.numpy()[:] = pixels
            whole = whole.to(self.device, non_blocking=self._on_gpu)
            if not is_resized:
                planes = whole.permute(2, 0, 1)[None].to(
                    dtype, memory_format=torch.contiguous_format
                )
                whole = F.interpolate(planes, (height, width), mode="bilinear")[0].permute(1, 2, 0)
            canvas[:height, :width] = whole
        return images, torch.tensor([item.size for item in inputs], dtype=torch.float32)

    def _with_fallbacks[T](self, job: Callable[[_Form], T]) -> Callable[[], T]:
        """`job` on the fastest form of the model, and on a plainer one if that fails."""

        def in_precision(precision: Precision) -> Callable[[], T]:
            plain, packed = (partial(job, _Form(precision, pack)) for pack in (False, True))
            packable = self.device.type == "cpu" and can_pack(getattr(torch, precision))
            return partial(ONEDNN.attempt, packed, plain) if packable else plain

        if self._precision == "float32":
            return in_precision("float32")
        return partial(self.half.attempt, in_precision(self._precision), in_precision("float32"))

    def _built(self, form: _Form) -> FastNetwork:
        # The versions show whether the program has changed `model`'s weights since.
        wanted = form, sum(map(attrgetter("_version"), self._weights))
        if self._network is None or self._built_from != wanted:
            compile, graphs = self._options["compile"], bool(self._options["graphs"])
            after = None if compile is False else 0 if compile else _IMAGES_WORTH_COMPILING
            self._network = None  # its memory is needed first
            self._network = FastNetwork(self.model, self.device, *form, graphs, after)
            self._built_from = wanted
        return self._network

    def _detect(self, inputs: Sequence[Input], min_score: float, form: _Form) -> list[Output]:
        order = list(self._batches(inputs))
        batches = [[inputs[index] for index in indices] for indices in order]
        detect = partial(self._detect_batch, self._built(form), min_score)
        lanes = min(self.batch_size, torch.get_num_threads(), len(inputs))
        small = all(item.size[0] * item.size[1] <= _LANE_PIXELS for item in inputs)
        # Lanes would share float16's one check for overflow.
        if self.device.type == "cpu" and lanes > 1 and small and form.precision != "float16":
            results = in_lanes(detect, batches, lanes)
        else:
            results = list(map(detect, batches))
        outputs = dict(zip(chain(*order), chain(*map(_unpad, results)), strict=True))
        return [outputs[index] for index in range(len(inputs))]

    def _detect_batch(
        self, network: FastNetwork, min_score: float, batch: Sequence[Input]
    ) -> Pending:
        given = [item.proposals for item in batch if item.proposals is not None]
        proposals = PaddedBoxes.unscored(*stack_padded(given)) if given else None
        return network.detect(*self.stack(batch), torch.tensor(min_score), proposals)

    def _batches(self, inputs: Sequence[Input]) -> Iterator[list[int]]:
        """Only inputs of one padded size go together, so that no result depends on another."""
        groups = defaultdict(list)
        for index, item in enumerate(inputs):
            groups[*map(self.config.input.padded, item.size), item.proposals is None].append(index)
        largest = 1 if self.device.type == "cpu" else self.batch_size
        for waiting in groups.values():
            while waiting:
                # Batch sizes are powers of two, so that a GPU sees few shapes.
                size = 1 << (min(largest, len(waiting)).bit_length() - 1)
                yield waiting[:size]
                waiting = waiting[size:]


def _is_imported(config: Config) -> bool:
    """Whether it is torchvision's model as it came, whose outputs must stay torchvision's."""
    return config.input.resize == "bilinear" and not config.class_min_scores


def _unpad(pending: Pending) -> list[Output]:
    tables = (table[table[:, 6] > 0] for table in pending())
    return [Output(t[:, :4].copy(), t[:, 4].copy(), t[:, 5].astype(np.int64)) for t in tables]
