"""Fast R-CNN and Faster R-CNN. Names are imported on first use, so that starting up is quick."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from frcnn.errors import FrcnnError, needs_extra

for _switch in (
    "HF_HUB_DISABLE_TELEMETRY",
    "NNCF_CI",
    "OPENVINO_TELEMETRY_OPTOUT",
    "ORT_DISABLE_TELEMETRY",
):
    os.environ.setdefault(_switch, "1")

if TYPE_CHECKING:
    from frcnn.curate.checkup import check as check
    from frcnn.curate.comparison import compare as compare
    from frcnn.curate.drafts import label as label
    from frcnn.data.conversion import convert as convert
    from frcnn.data.dataset import load_dataset as load_dataset
    from frcnn.deploy.exporter import export as export
    from frcnn.detections import Detections as Detections
    from frcnn.inference.compression import compress as compress
    from frcnn.inference.detector import Detector as Detector
    from frcnn.inference.evaluation import evaluate as evaluate
    from frcnn.inference.loader import from_torchvision as from_torchvision
    from frcnn.inference.loader import load as load
    from frcnn.inference.proposals import propose as propose
    from frcnn.media.draw import draw as draw
    from frcnn.proposals.search import selective_search as selective_search
    from frcnn.training.train import train as train

_HOMES = {
    "Detections": "detections",
    "Detector": "inference.detector",
    "check": "curate.checkup",
    "compare": "curate.comparison",
    "compress": "inference.compression",
    "convert": "data.conversion",
    "export": "deploy.exporter",
    "label": "curate.drafts",
    "propose": "inference.proposals",
    "draw": "media.draw",
    "evaluate": "inference.evaluation",
    "from_torchvision": "inference.loader",
    "load": "inference.loader",
    "load_dataset": "data.dataset",
    "selective_search": "proposals.search",
    "train": "training.train",
}
__all__ = ["FrcnnError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'frcnn' has no attribute {name!r}")
    with needs_extra():
        return getattr(import_module(f"frcnn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
