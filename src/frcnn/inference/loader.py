"""Making a Detector from whatever names a model. torch is imported only for those that need it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from frcnn.checkpoint.description import STARTER, model_path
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
    half: bool = True,
    compile: bool | None = None,
) -> Detector:
    """Open a model file, run folder, exported file or published name; by default the starter.

    On a GPU, `half` runs the dense layers in float16, and `compile` forces or forbids
    `torch.compile`, which otherwise happens only for an input shape common enough to repay it.
    """
    if model and Path(model).suffix.lower() in EXPORTED_SUFFIXES:
        from frcnn.inference.engines.exported import ExportedEngine

        return Detector(ExportedEngine(model_path(Path(model))))
    network = load_torch_model(model or "starter")
    from frcnn.inference.engines.torch_engine import TorchEngine

    return Detector(TorchEngine(network, device, half=half, compile=compile))


@collector_paused()
def load_torch_model(model: ModelName) -> "RCNN":
    is_name = not Path(model).exists()
    if is_name and model in PUBLISHED:
        from frcnn.models.published import download

        return download(str(model))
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
    """
    from frcnn.inference.engines.torch_engine import TorchEngine
    from frcnn.models.torchvision_import import convert

    network = convert(model, classes)
    return Detector(TorchEngine(network, **{"device": next(model.parameters()).device} | options))
