"""The images that a run learns from and is scored on."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from frcnn.config import Config, HeldOut
from frcnn.data.sample import Boxes, Sample
from frcnn.inference.proposals import searched_proposals
from frcnn.proposals.files import ProposalFile


@dataclass(frozen=True)
class TrainingData:
    classes: tuple[str, ...]
    train: Sequence[Sample]
    val: Sequence[Sample]
    unlabelled: Sequence[Sample] = ()
    """Further images, model-labelled by a teacher."""
    learnt: Sequence[Sample] = ()
    """What the batches are drawn from: the training and unlabelled images, and their tiles."""
    hints: Sequence[Tensor] = ()
    """A teacher's features of those."""
    held_out: HeldOut | None = None
    proposal_file: ProposalFile | None = None
    _searched: dict[Sample, Boxes] = field(default_factory=dict)

    @property
    def unasked_width(self) -> int:
        """The number of classes if an image leaves any of them unasked, and otherwise 0."""
        return len(self.classes) * any(s.unasked for s in (*self.learnt, *self.val))

    def proposals(self, samples: Sequence[Sample], config: Config) -> list[Boxes] | None:
        """From the file or by selective search, for a model without an RPN."""
        if config.rpn:
            return None
        if self.proposal_file:
            return [self.proposal_file.boxes_for(sample.path) for sample in samples]
        if new := [sample for sample in samples if sample not in self._searched]:
            self._searched.update(
                zip(
                    new, searched_proposals(new, config.search, config.input.intensity), strict=True
                )
            )
        return [self._searched[sample] for sample in samples]

    def summary(self) -> dict[str, str]:
        """Short descriptions that change whenever the data does, but not when it is moved."""
        described = {"classes": ", ".join(self.classes)}
        for name, samples in (("train", self.train), ("val", self.val)):
            boxes = sum(len(sample.boxes) for sample in samples)
            content = (
                s.digest.encode() + s.boxes.tobytes() + s.labels.tobytes() + s.ignore.tobytes()
                for s in samples
            )
            described[f"{name} split"] = f"{len(samples)} images, {boxes} boxes, {_hash(content)}"
        if self.unlabelled:
            images = _hash(sample.digest.encode() for sample in self.unlabelled)
            described["unlabelled folder"] = f"{len(self.unlabelled)} images, {images}"
        return described


def _hash(parts: Iterable[bytes]) -> str:
    digest = hashlib.blake2b(digest_size=4)
    for part in parts:
        digest.update(part)
    return f"hash {digest.hexdigest()}"
