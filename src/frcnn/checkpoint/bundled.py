"""The bundled `base`: the starter, a trunk that is downloaded, and the branch that reads it."""

from pathlib import Path

from torch import Tensor

from frcnn.checkpoint.description import BASE, STARTER, Description
from frcnn.checkpoint.model_file import read_model, write_model
from frcnn.models.pretrained import published_weights
from frcnn.models.rcnn import RCNN


def trunk_branch_weights() -> tuple[Description, dict[str, Tensor]]:
    """The whole model's description, with the weights of its trunk's neck, RPN and head."""
    return read_model(BASE)


def load_base() -> RCNN:
    description, weights = trunk_branch_weights()
    trunk = published_weights(description.config.trunk_branch().backbone)
    model = RCNN(description.config, description.classes, trunk_weights=trunk)
    model.load_state_dict(model.state_dict() | read_model(STARTER)[1] | weights)
    return model.eval()


def save_base(model: RCNN, path: Path = BASE) -> None:
    weights = {
        name: tensor
        for name, tensor in model.state_dict().items()
        if name.startswith("trunk.") and not name.startswith("trunk.backbone.")
    }
    write_model(Description(model.config, model.classes), weights, path, half=True)
