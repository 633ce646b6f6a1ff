"""`frcnn.check`: what a dataset holds, what is wrong with it, and which labels a model doubts."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from frcnn.config import Precision
from frcnn.data.classes import Selection
from frcnn.data.dataset import PathLike
from frcnn.data.sources import Data, open_data, source_paths
from frcnn.data.summary import Summary, summarise
from frcnn.files import check_output
from frcnn.inference.detector import Detector
from frcnn.inference.loader import ModelName, load
from frcnn.presets import preset_named, with_image_size

if TYPE_CHECKING:
    from frcnn.metrics.suspects import Suspect


class Checkup(Summary):
    verdict: str | None
    """Why results on this dataset would mislead, if they would."""
    suspects: "list[Suspect] | None"
    """Likeliest first, or None if no model was asked."""

    def to_dict(self) -> dict[str, Any]:
        """What `frcnn check --json` prints."""
        values = msgspec.to_builtins({key: getattr(self, key) for key in Summary.__struct_fields__})
        if self.suspects is not None:
            values["suspects"] = [suspect.to_dict() for suspect in self.suspects]
        return values


def check(
    data: Data,
    *,
    model: Detector | ModelName | None = None,
    classes: Selection | None = None,
    images: PathLike | None = None,
    format: str | None = None,
    preset: str = "nano",
    image_size: int | None = None,
    tile: int | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    report: PathLike | None = None,
    overwrite: bool = False,
) -> Checkup:
    """Count `data` and name its problems. With a `model`, also rank the labels that it doubts.

    `data`, `classes`, `images` and `format` are as in `train`. The advice is for `preset` at
    `image_size`. `tile`, `device` and `precision` are the model's. `report` names a page to write.
    A dataset with too much wrong gets a `verdict`. One that cannot be read at all, a model that
    knows none of its classes, or a `report` that exists without `overwrite` raises a `FrcnnError`.
    """
    if report:
        check_output(Path(report), overwrite, *source_paths(data, images))
    config = with_image_size(preset_named(preset), image_size).model
    if model is not None and not isinstance(model, Detector):
        model = load(model, device=device, precision=precision)
    known = model.classes if model else None
    dataset = open_data(data, classes=classes, images=images, format=format, default_classes=known)
    summary, suspects = summarise(dataset, config), None
    if model:
        from frcnn.curate.audit import find_suspects

        suspects = find_suspects(model, dataset, tile)
    if report:
        from frcnn.report.dataset import write_dataset_report

        write_dataset_report(Path(report), dataset, summary, config, suspects)
    return Checkup(**msgspec.structs.asdict(summary), verdict=dataset.verdict, suspects=suspects)
