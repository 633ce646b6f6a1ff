"""Schedules as lists of stages: joint training is one, and the paper's alternating is four."""

from typing import NamedTuple

from frcnn.models.rcnn import RCNN

_TRUNK = "backbone", "pyramid"


class Stage(NamedTuple):
    name: str
    trains: tuple[str, ...]
    """The parts that learn. A stage with the heads but not the RPN uses stored proposals."""
    inherits: tuple[str, ...] = ()
    """The parts that come from the stage before. The others start afresh."""

    @property
    def rpn(self) -> bool:
        return "rpn" in self.trains

    @property
    def head(self) -> bool:
        return "heads" in self.trains


SCHEDULES = {
    "joint": [Stage("", (*_TRUNK, "rpn", "heads"))],
    "alternating": [
        Stage("step1", (*_TRUNK, "rpn")),
        Stage("step2", (*_TRUNK, "heads")),
        Stage("step3", ("rpn",), inherits=(*_TRUNK, "heads")),
        Stage("step4", ("heads",), inherits=(*_TRUNK, "heads", "rpn")),
    ],
}


def enter(stage: Stage, fresh: RCNN, previous: RCNN | None) -> RCNN:
    """Give `fresh` the parts that `stage` inherits from the `previous` stage's result."""
    for part in stage.inherits:
        assert previous is not None
        fresh.get_submodule(part).load_state_dict(previous.get_submodule(part).state_dict())
    if stage.head and "heads" in stage.inherits:
        for head in fresh.heads:
            head.reset_outputs()  # type: ignore[operator]
    return fresh


def freeze(model: RCNN, stage: Stage, frozen_stride: int) -> None:
    for name, part in model.named_children():
        part.requires_grad_(name in stage.trains)
    if frozen_stride:
        model.backbone.freeze(frozen_stride)
