"""Writing samples and their images as a new dataset, in any format that has a writer."""

import io
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from PIL import Image

from frcnn.data.formats.document import Document
from frcnn.data.formats.registry import WRITERS, check_writable
from frcnn.data.images import examine
from frcnn.data.orientation import upright_boxes
from frcnn.data.sample import Sample
from frcnn.data.tree import fold
from frcnn.files import atomic_folder
from frcnn.parallel import map_ahead
from frcnn.progress import track


def write_dataset(
    out: Path,
    format: str,
    classes: Sequence[str],
    splits: Mapping[str, Sequence[Sample]],
    *,
    model: str | None = None,
) -> list[str]:
    """Fill the new or empty folder `out`, and return a sentence for each thing that was lost.

    `model` names the model that drew the boxes, which marks them as model-labelled.
    """
    check_writable(format)
    writer = WRITERS[format]
    folders = {split: writer.IMAGES.format(split=split) for split in splits}
    stems, renamed = _stems((folders[split], s) for split in splits for s in splits[split])
    with atomic_folder(out) as scratch:
        for folder in folders.values():
            (scratch / folder).mkdir(parents=True, exist_ok=True)
        copies = map_ahead(lambda key: _copy(key[1], scratch / key[0], stems[key]), stems)
        copied = dict(zip(stems, track(copies, "Copying images", len(stems)), strict=True))
        named = {split: [copied[folders[split], s] for s in splits[split]] for split in splits}
        document = Document(classes, named, model)
        for name, text in writer.write(document):
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_text(text, "utf-8", "backslashreplace", newline="")
    notes = _losses(document, format)
    if renamed:
        (sample, stem), more = renamed[0], len(renamed) - 1
        others = f", and {more:,} more are renamed" if more else ""
        notes.append(f"So that each has a name of its own, {sample.file} is now {stem}{others}.")
    return notes


def _stems(
    images: Iterable[tuple[str, Sample]],
) -> tuple[dict[tuple[str, Sample], str], list[tuple[Sample, str]]]:
    """A stem for each sample that no other in its folder has, and the ones that had to change."""
    wanted = {
        key: re.sub(r'^\.|[\\:*?"<>|\x00-\x1f\ud800-\udfff]', "_", key[1].path.stem).strip()
        for key in images
    }
    reserved = {(folder, fold(stem)) for (folder, _), stem in wanted.items()}
    numbers: dict[tuple[str, str], count[int]] = {}
    stems = {}
    for (folder, sample), stem in wanted.items():
        if (key := (folder, fold(stem))) in numbers:
            others = (f"{stem}-{number}" for number in numbers[key])
            stem = next(other for other in others if (folder, fold(other)) not in reserved)
        numbers.setdefault(key, count(2))
        stems[folder, sample] = stem
    return stems, [(s, stem) for (_, s), stem in stems.items() if stem != s.path.stem]


def _copy(sample: Sample, folder: Path, stem: str) -> Sample:
    """Copy the image as it is, and return the sample under its new name."""
    source = sample.open()
    if isinstance(source, Path):
        name = stem + source.suffix
        shutil.copyfile(source, folder / name)
    elif isinstance(source, io.BytesIO):
        kind = (Image.open(source).format or "png").lower()
        name = f"{stem}.{'jpg' if kind == 'jpeg' else kind}"
        (folder / name).write_bytes(source.getvalue())
    elif isinstance(source, np.ndarray) and source.dtype != np.uint8:
        from tifffile import imwrite

        imwrite(folder / (name := f"{stem}.tif"), source)
    else:
        sample.read().save(folder / (name := f"{stem}.png"), compress_level=3)
    if sample.upright:
        return replace(sample, file=name)
    # Labelling tools show the image turned, and not every format can say otherwise.
    shown = examine(folder / name)
    boxes = upright_boxes(sample.boxes, (sample.width, sample.height), shown.orientation)
    return replace(sample, file=name, width=shown.width, height=shown.height, boxes=boxes)


def _losses(document: Document, format: str) -> list[str]:
    samples = [sample for split in document.splits.values() for sample in split]
    writer, classes, notes = WRITERS[format], document.classes, []
    ignored = sum(int(sample.ignore.sum()) for sample in samples)
    if ignored and not writer.HOLDS_IGNORED:
        notes.append(
            f"{format} cannot hold ignored regions (crowd or difficult): {ignored:,} are left "
            "out, and so count as background."
        )
    elif classless := sum(int(s.classless.sum()) for s in samples if s.classless is not None):
        notes.append(
            f"{format} gives each ignored region a class, so {classless:,} that had none have one."
        )
    used = {label for sample in samples for label in sample.labels.tolist()}
    if not writer.HOLDS_CLASSES and not document.model:
        if unused := [name for label, name in enumerate(classes) if label not in used]:
            notes.append(f"{format} cannot hold classes with no boxes: {', '.join(unused)}.")
        if list(classes) != sorted(classes):
            notes.append(
                f"{format} cannot hold the order of the classes, so they read back sorted."
            )
    if unasked := sorted({label for sample in samples for label in sample.unasked}):
        notes.append(
            f"{format} cannot hold that {sum(bool(s.unasked) for s in samples):,} images were "
            f"never labelled for some classes ({', '.join(classes[k] for k in unasked)}), so any "
            "such objects in them count as background. Train on the datasets themselves."
        )
    return notes
