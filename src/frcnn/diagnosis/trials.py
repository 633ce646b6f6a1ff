"""The starter on each torch route, checked against plain float32 layers on the CPU."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import torch

from frcnn.accelerate.device import choose_device
from frcnn.accelerate.graphs import COMPILATION, GRAPHS, Replayed, compiled
from frcnn.accelerate.precision import cpu_has_bfloat16, resolve_precision
from frcnn.config import Precision, override
from frcnn.detections import Detections
from frcnn.diagnosis.route import PLAIN, Absent, Trial
from frcnn.fallback import Accelerator
from frcnn.inference.detector import Detector
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.inference.loader import load_torch_model
from frcnn.media.image import EXAMPLE, read_image
from frcnn.ops.dispatch import TRITON, has_gpu_kernels
from frcnn.ops.packed import ONEDNN, can_pack
from frcnn.padded import Batch, Targets
from frcnn.presets import PRESETS
from frcnn.training.learner import Learner
from frcnn.training.stages import SCHEDULES

_CPU = torch.device("cpu")
_SIDE, _IMAGES = 320, 4  # of the training batch
_WARM_CALLS, _TIMED_CALLS = 2, 3  # a graph is recorded on the second call
# The largest gaps in a box's corners, in pixels, and in its score.
_EXACT, _ROUNDED = (1.0, 0.01), (8.0, 0.05)
_LOSS_TOLERANCE = 0.1

Outcome = tuple[str, float | None]


def trials(name: str | None) -> Iterator[tuple[str, Trial]]:
    """`name` is the device to try besides the CPU. By default, it is the one that frcnn chooses."""
    device = choose_device(name)
    yield PLAIN, _plain
    yield "detection, CPU float32", partial(_on_cpu, "float32")
    yield "detection, CPU bfloat16", partial(_on_cpu, "bfloat16")
    if device.type == "cpu":
        yield "detection, GPU", partial(_no_gpu, name)
    else:
        yield f"detection, {device} float32", partial(_detection, device, "float32")
    if device.type == "cuda":
        yield "Triton", partial(_triton, device)
        yield f"detection, {device} float16", partial(_detection, device, "float16")
        yield "CUDA graphs", partial(_graphs, device)
        yield "torch.compile", partial(_compilation, device)
    precision = resolve_precision("auto", device, training=True)
    yield f"training, {device} {precision}", partial(_training, device, precision)


@cache
def _expected() -> Detections:
    engine = TorchEngine(load_torch_model("starter"), _CPU, precision="float32")
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        return Detector(engine)(EXAMPLE)


def _plain() -> Outcome:
    if "person" not in _expected().names:
        raise ValueError("the starter did not find the person in the example photo")
    return "the others are checked against this one", None


def _on_cpu(precision: Precision) -> Outcome:
    if not can_pack(torch.float32):
        raise Absent("this build of torch has no oneDNN")
    if precision == "bfloat16" and not cpu_has_bfloat16():
        raise Absent("this processor has no bfloat16")
    outcome = _detection(_CPU, precision)
    _require(ONEDNN)
    return outcome


def _no_gpu(name: str | None) -> Outcome:
    if not name and torch.cuda.is_available():
        choose_device("cuda")  # raises, with the cause
    raise Absent("not asked for" if name else "torch sees no CUDA GPU")


def _triton(device: torch.device) -> Outcome:
    _require(TRITON)
    if not has_gpu_kernels(device):
        raise Absent("not installed, so NMS, pooling and matching run on the CPU")
    return "it ran NMS and pooling above", None


def _graphs(device: torch.device) -> Outcome:
    if not has_gpu_kernels(device):
        raise Absent("they need Triton")
    outcome = _detection(device, resolve_precision("auto", device), graphs=True)
    _require(GRAPHS)
    return outcome


def _compilation(device: torch.device) -> Outcome:
    """On a small function, because a whole model takes longer than all the other trials."""
    if not has_gpu_kernels(device):
        raise Absent("it needs Triton")
    values = torch.arange(8.0)
    result = Replayed(_wave, device, partial(compiled, _wave), graphs=False)(values)
    _require(COMPILATION)
    torch.testing.assert_close(result.cpu(), _wave(values))
    return "on a small function", None


def _wave(values: torch.Tensor) -> torch.Tensor:
    return values.sin() + values


def _detection(device: torch.device, precision: Precision, *, graphs: bool = False) -> Outcome:
    model = load_torch_model("starter")
    engine = TorchEngine(model, device, precision=precision, compile=False, graphs=graphs)
    detector, photo, expected = Detector(engine), read_image(EXAMPLE), _expected()
    milliseconds, found = _timed(lambda: detector(photo)), detector(photo)
    _require(engine.half)
    if found.names[:1].tolist() != expected.names[:1].tolist():
        raise ValueError(f"it found {found.names.tolist()} instead of {expected.names.tolist()}")
    gaps = (
        np.abs(found.boxes[0] - expected.boxes[0]).max(),
        abs(found.scores[0] - expected.scores[0]),
    )
    detail = f"its box is {gaps[0]:.2f} px and its score {gaps[1]:.4f} from the plain route's"
    if not np.less(gaps, _EXACT if precision == "float32" else _ROUNDED).all():
        raise ValueError(detail)
    return detail, milliseconds


def _training(device: torch.device, precision: Precision) -> Outcome:
    batch = _batch()
    expected, loss = _whole_loss(_CPU, "float32", batch), _whole_loss(device, precision, batch)
    gap = abs(loss / expected - 1)
    detail = f"{_IMAGES} images of {_SIDE} px; its loss is {gap:.1%} from the CPU's in float32"
    if not gap < _LOSS_TOLERANCE:
        raise ValueError(detail)
    learner = _learner(device, precision)

    def step() -> None:
        learner.learn(batch)
        if not learner.update(0.0, 1, 0).isfinite():
            raise ValueError("its gradients were not finite")

    milliseconds = _timed(step)
    _require(learner.half)
    return detail, milliseconds


def _learner(device: torch.device, precision: Precision) -> Learner:
    recipe = override(PRESETS["nano"].recipe, {"precision": precision})
    return Learner(load_torch_model("starter"), recipe, SCHEDULES["joint"][0], device)


@torch.no_grad()
def _whole_loss(device: torch.device, precision: Precision, batch: Batch) -> float:
    """The head's loss on every proposal, because each device would draw another sample."""
    learner, everything = _learner(device, precision), {"count": 1000, "positive_fraction": 1}
    model = learner.model
    model.config = override(model.config, {"head": {"sampling": everything}})
    losses = Replayed(partial(learner.losses, model), device, graphs=False)(batch)
    return float(losses["class"] + losses["box"])


def _batch() -> Batch:
    """The example photo, labelled with what the starter finds in it."""
    found, photo = _expected(), read_image(EXAMPLE).resize((_SIDE, _SIDE))
    labels = torch.tensor(found.labels)
    boxes = torch.tensor(found.boxes * _SIDE / found.width)
    one = torch.tensor(np.asarray(photo)), torch.tensor(photo.size).float(), boxes, labels
    images, sizes, boxes, labels = (torch.stack([part] * _IMAGES) for part in one)
    return Batch(images, sizes, Targets(boxes, labels, labels < 0, labels >= 0))


def _timed(work: Callable[[], object]) -> float:
    """Each kind of work ends by reading a result, which waits for a GPU."""
    times = []
    for _ in range(_WARM_CALLS + _TIMED_CALLS):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return round(1000 * statistics.median(times[_WARM_CALLS:]), 1)


def _require(accelerator: Accelerator) -> None:
    if accelerator.failure:
        raise RuntimeError(f"{accelerator.failure}, so {accelerator.instead}")
