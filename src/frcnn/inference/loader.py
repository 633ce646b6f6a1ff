"""Making a Detector from whatever names a model. torch is imported only for those that need it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from frcnn.checkpoint.description import STARTER, model_path
from frcnn.config import Precision
from frcnn.errors import SettingsError, needs_extra
from frcnn.garbage import collector_paused
from frcnn.inference.detector import Detector

if TYPE_CHECKING:
    from frcnn.models.rcnn import RCNN

ModelName = str | os.PathLike[str]

EXPORTED_SUFFIXES = ".onnx", ".xml"
PUBLISHED = (
    "fasterrcnn_resnet50_fpn",
    "fasterrcnn_resnet50_fpn_v2",
    "fasterrcnn_mobilenet_v3_large_fpn",
    "fasterrcnn_mobilenet_v3_large_320_fpn",
)


def load(
    model: ModelName | None = None,
    *,
    device: str | None = None,
    precision: Precision = "auto",
    half: bool = True,
    compile: bool | None = None,
) -> Detector:
    """Open a model file, run folder, exported file or published name; by default the starter.

    `precision` is that of the dense layers: `auto` is the fastest that the device has, and
    `half=False` makes it float32. On a GPU, `compile` forces or forbids `torch.compile`, which
    otherwise happens only for an input shape common enough to repay it.
    Raises `FrcnnError` for a model, device or precision that cannot be used.
    """
    if model and Path(model).suffix.lower() in EXPORTED_SUFFIXES:
        from frcnn.inference.engines.exported import ExportedEngine

        return Detector(ExportedEngine(model_path(Path(model)), device, _asked(precision, half)))
    network = load_torch_model(model or "starter")
    return _in_torch(network, device=device, precision=precision, half=half, compile=compile)


def _in_torch(
    network: "RCNN", *, precision: Precision = "auto", half: bool = True, **options: Any
) -> Detector:
    from frcnn.inference.engines.torch_engine import TorchEngine

    return Detector(TorchEngine(network, precision=_asked(precision, half), **options))


def _asked(precision: Precision, half: bool) -> Precision:
    if not half and precision not in ("auto", "float32"):
        raise SettingsError(f"half=False means float32, not {precision}. Pass only precision.")
    return precision if half else "float32"


@contextmanager
def _building() -> Iterator[None]:
    """Around making a model, whatever mode the program has put torch in."""
    with collector_paused():
        with needs_extra():
            import torch

        from frcnn.accelerate.lanes import fork_safe

        with torch.inference_mode(False), torch.random.fork_rng([]), fork_safe():
            yield


@_building()
def load_torch_model(model: ModelName) -> "RCNN":
    is_name = not Path(model).exists()
    if is_name and model in PUBLISHED:
        from frcnn.models.published import download

        return download(str(model))
    if is_name and model == "base":
        from frcnn.checkpoint.bundled import load_base

        return load_base()
    path = STARTER if is_name and model == "starter" else model_path(Path(model))
    if path.suffix.lower() in (".pth", ".pt"):
        from frcnn.models.published import from_state_dict

        return from_state_dict(path)
    from frcnn.checkpoint.model_file import load_model

    return load_model(path)


def from_torchvision(model: Any, classes: Sequence[str] | None = None, **options: Any) -> Detector:
    """A Detector with the outputs of one of torchvision's Faster R-CNN models.

    Labels are torchvision's minus one, because the background has none here. `classes` names
    them; the default is COCO's names for 91 outputs, and otherwise torchvision's numbers.
    `options` are those of `load`. The device defaults to the model's.
    Raises `FrcnnError` for another kind of `model`, or the wrong number of `classes`.
    """
    from frcnn.models.torchvision_import import convert

    with _building():
        network = convert(model, classes)
    return _in_torch(network, **{"device": next(model.parameters()).device} | options)
