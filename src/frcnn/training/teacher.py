"""A larger model that teaches: its boxes label further images, and its features guide the neck."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from frcnn.data.classes import join_classes
from frcnn.data.image_cache import ImageCache
from frcnn.data.images import examine
from frcnn.data.sample import Sample
from frcnn.data.scenes import resemble
from frcnn.data.tree import is_image, walk
from frcnn.detections import Detections
from frcnn.errors import DataError, ImageError
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.inference.inputs import prepare
from frcnn.inference.loader import EXPORTED_SUFFIXES, load
from frcnn.inference.predictions import detect_samples, unknown_classes
from frcnn.parallel import map_ahead
from frcnn.progress import console, track
from frcnn.training.augment import resample
from frcnn.training.feature_cache import cache_frozen_maps

_DOUBT = 0.5  # from this share of its threshold up, a box is neither object nor background
_HINT_WIDTH = 48
_HINT_BASIS_IMAGES = 16
_MOST_HINTS = 20_000  # images, at about 100 kB each


def unlabelled_images(
    folder: Path, known: Sequence[Sample], avoided: Sequence[Sample] = ()
) -> list[Sample]:
    """The folder's images, but for copies of `known` ones and near-copies of `avoided` ones."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder. --unlabelled names a folder of images.")

    cache = ImageCache(folder)

    def attempt(path: Path) -> Sample | ImageError:
        try:
            facts = cache.facts(path, examine)
        except ImageError as error:
            return error
        none = np.zeros((0, 4), np.float32), np.zeros(0, np.int64), np.zeros(0, bool)
        sample = Sample(path, facts.width, facts.height, *none, path.stem)
        return replace(sample, digest=facts.digest, thumbnail=facts.thumbnail)

    paths, seen, samples = list(filter(is_image, walk(folder))), {s.digest for s in known}, []
    for result in track(map_ahead(attempt, paths), "Checking unlabelled images", len(paths)):
        if isinstance(result, ImageError):
            console.print(f"{result} It is left out.")
        elif result.digest not in seen:
            seen.add(result.digest)
            samples.append(result)
    cache.save(paths)
    if any(alike := resemble(samples, avoided)):
        console.print(f"{sum(alike):,} unlabelled images nearly copy val's, and are left out.")
        samples = [sample for sample, is_alike in zip(samples, alike, strict=True) if not is_alike]
    if not samples:
        raise DataError(f"{folder} holds no images beyond the dataset's. Leave out --unlabelled.")
    return samples


class Teacher:
    def __init__(self, name: str, device: torch.device) -> None:
        is_exported = Path(name).suffix.lower() in EXPORTED_SUFFIXES
        self._detector = load(name, device=None if is_exported else str(device), compile=False)
        engine = self._detector.engine
        self._engine = engine if isinstance(engine, TorchEngine) else None
        if self._engine and engine.config.trunk and device.type != "cuda":
            cache_frozen_maps([self._engine.model], self._engine.precision)

    def label(self, images: Sequence[Sample], classes: Sequence[str]) -> list[Sample]:
        """The `images`, model-labelled. The classes that the teacher lacks are left unasked."""
        unasked = tuple(map(list(classes).index, unknown_classes(self._detector, classes)))
        places, thresholds = join_classes(self._detector.classes, classes), np.ones(len(classes))
        thresholds[places[places >= 0]] = self._detector.thresholds()[places >= 0]

        def labelled(sample: Sample, found: Detections) -> Sample:
            found = found[found.scores > _DOUBT * thresholds[found.labels]]
            doubtful = found.scores <= thresholds[found.labels]
            return replace(
                sample, boxes=found.boxes, labels=found.labels, ignore=doubtful, unasked=unasked
            )

        return list(map(labelled, images, detect_samples(self._detector, images, classes)))

    @torch.no_grad()
    def hints(self, samples: Sequence[Sample]) -> list[Tensor]:
        """The first images' features [D, h, w], along their principal axes. An export has none."""
        if self._engine is None:
            return []
        samples = samples[:_MOST_HINTS]
        few = samples[:: math.ceil(len(samples) / _HINT_BASIS_IMAGES)]
        cells = torch.cat([self._features(sample).flatten(0, 1) for sample in few])
        # In float32, channels that never vary can make the axes NaN.
        axes = torch.linalg.eigh(cells.double().T.cov()).eigenvectors[:, -_HINT_WIDTH:].float()
        mean = cells.mean(0)
        axes /= ((cells - mean) @ axes).std().clamp(min=1e-6)
        return [
            ((self._features(sample) - mean) @ axes).permute(2, 0, 1).half()
            for sample in track(samples, "Asking the teacher", len(samples))
        ]

    def _features(self, sample: Sample) -> Tensor:
        """[h, w, C], covering the image without its padding."""
        assert self._engine is not None
        engine, item = self._engine, prepare(sample, self._engine.config, np.zeros((0, 4)), 0).whole
        images, sizes = (tensor.to(engine.device) for tensor in engine.stack([item]))
        whole = (
            engine.model.to(engine.device).branches[-1].features(images, sizes).semantics.float()
        )
        x, y = (side / canvas for side, canvas in zip(item.size, images.shape[2:0:-1], strict=True))
        return resample(whole[0].cpu(), (0, 0, x, y), whole.shape[2:]).permute(1, 2, 0)
