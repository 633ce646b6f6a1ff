"""Proposals for many images: from an RPN, from selective search or from a file."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from frcnn.config import HeldOut, Intensity, SearchConfig, SearchMode, override
from frcnn.data.dataset import PathLike, load_dataset
from frcnn.data.sample import Boxes, Sample
from frcnn.data.splits import scoring_split
from frcnn.data.tree import is_image, walk
from frcnn.errors import NoLabelsError, SettingsError
from frcnn.files import check_output, first_free
from frcnn.inference.detector import Detector
from frcnn.inference.engines.protocol import Output
from frcnn.inference.inputs import Source, prepare
from frcnn.inference.loader import ModelName, load
from frcnn.media.image import read_image
from frcnn.parallel import map_ahead
from frcnn.progress import track
from frcnn.proposals.files import ProposalFile, write_proposals

if TYPE_CHECKING:
    from frcnn.inference.engines.torch_engine import TorchEngine
    from frcnn.metrics.recall import Coverage

SELECTIVE_SEARCH = "selective-search"
_COUNTS = 10, 50, 100, 300, 1000, 2000, 5000


class Proposed(NamedTuple):
    path: Path
    images: int
    mean_proposals: float
    coverage: list["Coverage"]

    def __fspath__(self) -> str:
        return str(self.path)


def propose(
    data: PathLike,
    *,
    images: PathLike | None = None,
    format: str | None = None,
    split: str = "all",
    model: Detector | ModelName | None = None,
    mode: SearchMode = "fast",
    count: int = 2000,
    out: PathLike | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> Proposed:
    """Write up to `count` proposals for each image of `data`: a dataset, a folder or one image.

    They come from the RPN of `model` on `device` or, with no model, from selective search in
    `mode`. `images`, `format` and `split` say how to read a dataset. `out` defaults to a new file
    under `runs`. Returns its `path`, the number of `images`, their `mean_proposals` and, given
    labels, `coverage`: rows of `proposals`, `recall` and `mabo`. Raises `FrcnnError` for unusable
    data, a model without an RPN, or an `out` that exists without `overwrite`.
    """
    from frcnn.metrics.recall import coverage

    search = override(SearchConfig(), {"mode": mode, "count": count})
    path = Path(out) if out else first_free(Path("runs", "proposals.jsonl"))
    check_output(path, overwrite, data, images)
    detector = load(model, device=device) if isinstance(model, str | os.PathLike) else model
    held_out = detector.engine.held_out if detector else None
    paths, samples = _sources(Path(data), images, format, split, held_out)
    if detector:
        found = _best_of_rpn(detector, samples or paths, search.count)
    else:
        found = searched_proposals(samples or paths, search)
    write_proposals(path, zip(paths, found, strict=True))
    counts = [*(fewer for fewer in _COUNTS if fewer < search.count), search.count]
    rows = coverage(samples, found, counts) if samples else []
    return Proposed(path, len(paths), sum(map(len, found)) / len(paths), rows)


def rpn_proposals(
    engine: "TorchEngine", images: Sequence[Source], top: tuple[int, int]
) -> list[Output]:
    """Each image's proposals in its own pixels, best first."""
    found = []
    ready = map_ahead(lambda image: prepare(image, engine.config, tile=0), images)
    for size, item, _, _ in track(ready, "Proposing", len(images)):
        output = engine.propose(item, top)
        scale = np.tile(np.divide(size, item.size), 2).astype(np.float32)
        found.append(output._replace(boxes=output.boxes * scale))
    return found


def searched_proposals(
    images: Sequence[Source], config: SearchConfig, intensity: Intensity | None = None
) -> list[Boxes]:
    from frcnn.proposals.cache import cached_search

    def search(image: Source) -> Boxes:
        read = image.read if isinstance(image, Sample) else partial(read_image, image)
        return cached_search(read(intensity=intensity), config)

    return list(track(map_ahead(search, images), "Selective search", len(images)))


def _best_of_rpn(detector: Detector, images: Sequence[Source], count: int) -> list[Boxes]:
    if detector.config.rpn is None:
        raise SettingsError("This model has no RPN. Leave out --model to use selective search.")
    top = max(detector.config.rpn.test_top[0], 3 * count), count
    return [found.boxes for found in rpn_proposals(detector.torch_engine("Proposing"), images, top)]


def _sources(
    data: Path, images: PathLike | None, format: str | None, split: str, held_out: HeldOut | None
) -> tuple[list[Path], list[Sample]]:
    """The images of a dataset, a plain folder or a single file, and their labels if any."""
    try:
        if not is_image(data):
            dataset = load_dataset(data, images=images, format=format, only=split)
            dataset.require_usable()
            samples = scoring_split(dataset, split, held_out)[1]
            return [sample.path for sample in samples], samples
    except NoLabelsError:
        if data.is_dir() and not format and (paths := list(filter(is_image, walk(data)))):
            return paths, []
        raise
    return [data], []


def open_proposals(source: PathLike | None, known: Iterable[Path]) -> ProposalFile | None:
    """The file that `--proposals` names, if it names one, checked against the `known` images."""
    if source is None or source == SELECTIVE_SEARCH:
        return None
    file = ProposalFile(source)
    file.require_known(known)
    return file


def given_proposals(
    source: PathLike | None, images: Sequence[Path], known: Iterable[Path]
) -> list[Boxes] | str | None:
    """What `--proposals` asks of a detector: nothing, selective search, or a file's boxes."""
    if file := open_proposals(source, known):
        return [file.boxes_for(image) for image in images]
    return None if source is None else SELECTIVE_SEARCH
