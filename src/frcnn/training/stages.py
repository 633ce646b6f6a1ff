"""Schedules as lists of stages: joint training is one, and the paper's alternating is four."""

from typing import NamedTuple

from frcnn.models.rcnn import RCNN

_SHARED = "backbone", "pyramid"
_PARTS = *_SHARED, "rpn", "heads"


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
    "joint": [Stage("", _PARTS)],
    "alternating": [
        Stage("step1", (*_SHARED, "rpn")),
        Stage("step2", (*_SHARED, "heads")),
        Stage("step3", ("rpn",), inherits=(*_SHARED, "heads")),
        Stage("step4", ("heads",), inherits=(*_SHARED, "heads", "rpn")),
    ],
}


def enter(stage: Stage, fresh: RCNN, previous: RCNN | None) -> RCNN:
    """Give `fresh` the parts that `stage` inherits from the `previous` stage's result."""
    for new, old in zip(fresh.branches, previous.branches if previous else (), strict=False):
        for part in stage.inherits:
            new.get_submodule(part).load_state_dict(old.get_submodule(part).state_dict())
        if stage.head and "heads" in stage.inherits:
            for head in new.heads:
                head.reset_outputs()  # type: ignore[operator]
    return fresh


def freeze(model: RCNN, stage: Stage, frozen_stride: int) -> None:
    for branch in model.branches:
        for name, part in branch.named_children():
            if name in _PARTS and name not in stage.trains:
                part.requires_grad_(False)
    if frozen_stride:
        model.backbone.freeze(frozen_stride)
