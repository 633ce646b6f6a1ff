"""The page of `frcnn check --report`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from frcnn.config import Config
from frcnn.data.advice import TINY, anchor_overlaps, object_sizes
from frcnn.data.crops import read_crops, widened
from frcnn.data.dataset import Dataset
from frcnn.data.labels import Problem
from frcnn.data.sample import Sample
from frcnn.data.summary import Summary
from frcnn.data.tree import is_image
from frcnn.media.draw import Colour, draw_boxes
from frcnn.metrics.suspects import KINDS, Suspect
from frcnn.parallel import map_ahead
from frcnn.report.page import inline, new_plot, write_page

_CROPS_PER_CLASS = 8
_CROPS = 1600
_PICTURES_PER_KIND = 24
_SUSPECTS = 300
_LABEL, _MODEL = (255, 255, 255), (255, 140, 0)


def write_dataset_report(
    path: Path,
    dataset: Dataset,
    summary: Summary,
    config: Config,
    suspects: Sequence[Suspect] | None = None,
) -> None:
    samples = next(iter(dataset.splits.values()), [])
    per_class = min(_CROPS_PER_CLASS, _CROPS // max(len(dataset.classes), 1) or 1)
    write_page(
        path,
        "dataset.html",
        title=f"Dataset check: {dataset.name}",
        summary=summary,
        verdict=dataset.verdict,
        problems=_problems(dataset),
        kinds=KINDS,
        suspect_counts=None if suspects is None else Counter(s.kind for s in suspects),
        suspects=list(map_ahead(_suspect, (suspects or ())[:_SUSPECTS])),
        plots=_plots(samples, config) if any(not s.ignore.all() for s in samples) else {},
        crops=_crops(dataset.samples, per_class),
    )


def _problems(dataset: Dataset) -> dict[str, list[tuple[Problem, str | None, str | None]]]:
    """By kind, the commonest first: each problem, a link to its image and a picture of that."""
    samples = {sample.path: sample for sample in dataset.samples} if dataset.problems else {}
    groups = defaultdict(list)
    for problem in dataset.problems:
        groups[problem.kind].append(problem)

    def illustrate(job: tuple[int, Problem]) -> tuple[Problem, str | None, str | None]:
        number, problem = job
        image = problem.image or problem.file
        sample = samples.get(image) if number < _PICTURES_PER_KIND else None
        if sample is None:
            return problem, _link(image), None
        frame = np.array([0, 0, sample.width, sample.height])
        picture = _picture(sample, frame, 128, sample.boxes, [_LABEL] * len(sample.boxes))
        return problem, _link(image), picture

    ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
    return {kind: list(map_ahead(illustrate, enumerate(group))) for kind, group in ranked}


def _suspect(suspect: Suspect) -> tuple[Suspect, str | None, str]:
    boxes = np.array([box for box in (suspect.box, suspect.better_box) if box])
    colours = [_MODEL] if suspect.kind == "missing" else [_LABEL, _MODEL][: len(boxes)]
    both = np.hstack([boxes[:, :2].min(0), boxes[:, 2:].max(0)])[None]
    sides = both[:, 2:] - both[:, :2]
    (window,) = widened(suspect.sample, both, (max(1.8 * sides.max(), 48) - sides) / 2)
    picture = _picture(suspect.sample, window, 220, boxes, colours)
    return suspect, _link(suspect.sample.path), picture


def _crops(samples: Sequence[Sample], per_class: int) -> dict[int, list[dict[str, Any]]]:
    chosen: defaultdict[int, list[tuple[Sample, np.ndarray]]] = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(samples)):
        sample = samples[index]
        labels, boxes = sample.labels[~sample.ignore].tolist(), sample.boxes[~sample.ignore]
        for label, box in dict(zip(labels, boxes, strict=True)).items():
            if len(chosen[label]) < per_class:
                chosen[label].append((sample, box))

    def crop(choice: tuple[Sample, np.ndarray]) -> dict[str, Any]:
        path = choice[0].path
        return {"name": path.name, "link": _link(path), "picture": _picture(*choice, 96)}

    return {label: list(map_ahead(crop, choices)) for label, choices in chosen.items()}


def _picture(
    sample: Sample,
    window: np.ndarray,
    side: int,
    boxes: np.ndarray | None = None,
    colours: Sequence[Colour] = (),
) -> str:
    """A `window` of the image, `side` pixels along its longer side, with `boxes` drawn on it."""
    sides = window[2:] - window[:2]
    width, height = np.ceil(sides * side / sides.max()).astype(int).tolist()
    (picture,) = read_crops(sample, window[None], (width, height))
    if boxes is not None:
        placed = (boxes - np.tile(window[:2], 2)) * side / sides.max()
        for growth, inks in ((2, [(0, 0, 0)] * len(placed)), (1, colours), (0, colours)):
            draw_boxes(picture, placed + growth * np.array([-1, -1, 1, 1]), inks)
    return inline(picture)


def _link(path: Path) -> str | None:
    return path.resolve().as_uri() if is_image(path) and path.is_file() else None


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
