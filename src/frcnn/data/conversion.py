"""`frcnn.convert`: one dataset or several, written again in another format."""

from dataclasses import dataclass
from pathlib import Path

from frcnn.data.classes import Selection
from frcnn.data.dataset import PathLike
from frcnn.data.formats.registry import check_writable
from frcnn.data.sources import Data, open_data, source_paths
from frcnn.data.splits import own_sides
from frcnn.data.writer import write_dataset
from frcnn.files import check_new_folder


@dataclass(frozen=True)
class Conversion:
    folder: Path
    format: str
    classes: tuple[str, ...]
    images: dict[str, int]
    """How many were written to each split."""
    notes: list[str]
    """A sentence for each thing that did not carry over."""

    def __fspath__(self) -> str:
        return str(self.folder)


def convert(
    data: Data,
    *more: Data,
    to: str,
    out: PathLike,
    classes: Selection | None = None,
    val: Data | None = None,
    images: PathLike | None = None,
    format: str | None = None,
) -> Conversion:
    """Write `data` in the format `to`, with copies of its images, in the new folder `out`.

    `data`, `classes`, `val`, `images` and `format` are as in `train`. The result can stand for its
    folder. Unusable data, or an `out` that is used or lies in a dataset, raises a `FrcnnError`.
    """
    out, data = Path(out), [data, *more] if more else data
    check_writable(to)
    check_new_folder(out, *source_paths(data, val, images))
    dataset = open_data(data, classes=classes, val=val, images=images, format=format)
    dataset.require_usable()
    # An annotation file's images are part of its dataset too, wherever they are.
    beside = {place.resolve().parent for place in dataset.places}
    folders = {sample.path.parent for sample in dataset.samples if not sample.fetch}
    check_new_folder(
        out,
        *(folder for folder in folders if folder.resolve() not in beside) if dataset.places else (),
    )
    splits, notes = dict(dataset.splits), []
    if "val" in splits and not dataset.has_val and "train" in splits:
        splits["train"], splits["val"] = own_sides(dataset)
        notes.append("Of each dataset without a val split, what training would hold out is in val.")
    if unlabelled := sum(dataset.unlabelled.values()):
        notes.append(f"{unlabelled:,} images are not labelled, and are not copied.")
    notes += write_dataset(out, to, dataset.classes, splits)
    counts = {name: len(samples) for name, samples in splits.items()}
    return Conversion(out, to, dataset.classes, counts, notes)
