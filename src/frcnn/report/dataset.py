"""The page of `frcnn check --report`."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ImageOps

from frcnn.config import Config
from frcnn.data.advice import TINY, anchor_overlaps, object_sizes
from frcnn.data.dataset import Dataset
from frcnn.data.sample import Sample
from frcnn.data.summary import Summary
from frcnn.parallel import map_ahead
from frcnn.report.page import inline, new_plot, write_page

_CROPS_PER_CLASS = 8
_CROPS = 1600


def write_dataset_report(path: Path, dataset: Dataset, summary: Summary, config: Config) -> None:
    samples = next(iter(dataset.splits.values()), [])
    write_page(
        path,
        "dataset.html",
        title=f"Dataset check: {dataset.source}",
        summary=summary,
        verdict=dataset.verdict,
        plots=_plots(samples, config) if any(not s.ignore.all() for s in samples) else {},
        crops=_crops(samples, min(_CROPS_PER_CLASS, _CROPS // max(len(dataset.classes), 1) or 1)),
    )


def _plots(samples: Sequence[Sample], config: Config) -> dict[str, str]:
    sizes = object_sizes(samples, config.input)
    shapes = new_plot("width after resizing (px)", "height (px)")
    shapes.loglog(*sizes[:: len(sizes) // 5000 + 1].T, ".", markersize=3, alpha=0.35, base=2)
    shapes.xaxis.set_major_formatter("{x:g}")
    shapes.yaxis.set_major_formatter("{x:g}")
    shapes.plot(TINY, TINY, alpha=0)  # keeps the troublesome size in view
    crowds = new_plot("objects in an image", "images")
    counts = [len(sample.boxes) for sample in samples]
    crowds.hist(counts, min(max(counts) + 1, 40), range=(-0.5, max(counts) + 0.5))
    plots = {"Object sizes": shapes, "Objects per image": crowds}
    if config.rpn:
        plots["Anchor coverage"] = new_plot("IoU with the closest anchor shape", "objects")
        plots["Anchor coverage"].hist(anchor_overlaps(sizes, config), 25, range=(0, 1))
    return {caption: inline(plot) for caption, plot in plots.items()}


def _crops(samples: Sequence[Sample], per_class: int) -> dict[int, list[tuple[str, str]]]:
    chosen: defaultdict[int, list[tuple[Sample, np.ndarray]]] = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(samples)):
        sample = samples[index]
        for label, box in dict(zip(sample.labels.tolist(), sample.boxes, strict=True)).items():
            if len(chosen[label]) < per_class:
                chosen[label].append((sample, box))

    def crop(choice: tuple[Sample, np.ndarray]) -> tuple[str, str]:
        sample, box = choice
        x1, y1, x2, y2 = np.concatenate([np.floor(box[:2]), np.ceil(box[2:])]).tolist()
        return sample.path.name, inline(
            ImageOps.pad(sample.read().crop((x1, y1, x2, y2)), (80, 80), color="white")
        )

    return {label: list(map_ahead(crop, choices)) for label, choices in chosen.items()}
