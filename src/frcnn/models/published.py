"""torchvision's COCO detectors by name, and state-dict files saved from them."""

import pickle
import re
from pathlib import Path
from typing import Any

import torch
from torchvision.models import get_model, get_model_weights

from frcnn.errors import ModelError
from frcnn.models.rcnn import RCNN
from frcnn.models.torchvision_import import convert


def download(name: str) -> RCNN:
    """The published weights, through torchvision's own downloader and cache."""
    weights = get_model_weights(name)["COCO_V1"]
    try:
        return convert(get_model(name, weights=weights))
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise ModelError(
            f"Cannot get {name} ({' '.join(str(error).split())[:120]}). Check the connection, "
            f"or save {weights.url} in {Path(torch.hub.get_dir(), 'checkpoints')}."
        ) from error


def from_state_dict(path: Path) -> RCNN:
    """Weights alone do not say how they were run, so the variant's default settings apply."""
    try:
        saved = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # unpickling raises whatever the damage happens to cause
        raise ModelError(
            f"{path} is damaged, or holds more than weights. Save model.state_dict() alone."
        ) from error
    try:
        for key in ("model", "state_dict", "model_state_dict"):
            saved = saved.get(key, saved)
        state = {re.sub(r"^(module\.|model\.)+", "", key): value for key, value in saved.items()}
        classes = len(state["roi_heads.box_predictor.cls_score.bias"])
        model = get_model(_variant(state, path), weights_backbone=None, num_classes=classes)
        model.load_state_dict(state)
        if path.name.startswith("fasterrcnn_resnet50_fpn_coco"):  # as torchvision runs this file
            for norm in filter(lambda module: hasattr(module, "eps"), model.modules()):
                vars(norm)["eps"] = 0.0
    except (KeyError, AttributeError, TypeError, RuntimeError) as error:
        raise ModelError(f"{path} is not the state dict of a torchvision Faster R-CNN.") from error
    return convert(model)


def _variant(state: dict[str, Any], path: Path) -> str:
    if "backbone.body.conv1.weight" in state:
        return "fasterrcnn_resnet50_fpn" + "_v2" * ("rpn.head.conv.1.0.weight" in state)
    # The two MobileNets have the same weights, and differ only in their image size.
    return f"fasterrcnn_mobilenet_v3_large{'_320' * ('320' in path.stem)}_fpn"
