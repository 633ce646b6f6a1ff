"""The page of `frcnn train` and `frcnn eval --report`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from frcnn.data.sample import Sample
from frcnn.detections import Detections
from frcnn.media.draw import draw, draw_boxes
from frcnn.metrics.coco import RECALLS
from frcnn.metrics.mistakes import KINDS, Judgement, judge
from frcnn.metrics.scores import Scores
from frcnn.metrics.table import asked
from frcnn.report.page import css_colour, inline, new_plot, write_page

_WORST_IMAGES = 9
_MATRIX_CLASSES = 30


def write_evaluation_report(
    path: Path,
    title: str,
    scores: Scores,
    samples: Sequence[Sample],
    found: Sequence[Detections],
    history: Sequence[dict[str, Any]] = (),
    command: str = "",
    settings: str = "",
) -> None:
    """A run's page adds its `history`, the `command` that started it and its TOML `settings`."""
    names = found[0].classes
    labels = [label for label, name in enumerate(names) if name in scores.classes]
    thresholds = np.array(scores.class_min_scores)
    found = [
        asked(s, f[f.scores > thresholds[f.labels]]) for s, f in zip(samples, found, strict=True)
    ]
    judged = [judge(sample, detections) for sample, detections in zip(samples, found, strict=True)]
    every = [judgement for judgements in judged for judgement in judgements]
    said = Counter(j.said for j in every if j.said >= 0)
    correct = Counter(j.said for j in every if j.kind == "correct")

    def rates(hits: int, detections: int, objects: int) -> dict[str, float]:
        return {"precision": hits / max(detections, 1), "recall": hits / max(objects, 1)}

    write_page(
        path,
        "evaluation.html",
        title=f"Results on {title}",
        scores=scores,
        command=command,
        settings=settings,
        overall=rates(correct.total(), said.total(), scores.objects),
        plots=_plots(scores, names, history),
        classes=[
            (k, names[k], rates(correct[k], said[k], scores.classes[names[k]].objects))
            for k in labels
        ],
        kinds=KINDS,
        mistakes=Counter(judgement.kind for judgement in every),
        matrix=_confusion(
            every, names, sorted(labels, key=lambda k: -scores.classes[names[k]].objects)
        ),
        worst=_worst(samples, found, judged),
    )


def _plots(
    scores: Scores, names: Sequence[str], history: Sequence[dict[str, Any]]
) -> dict[str, str]:
    plots = {}
    for caption, keys in {
        "Loss": ("loss", "val_loss"),
        "Average precision": ("ap", "ap50", "ap75"),
    }.items():
        if history:
            plots[caption] = axes = new_plot("epoch", caption.lower())
            axes.set_xlim(0.5, len(history) + 0.5)
            axes.locator_params("x", integer=True, min_n_ticks=1)
            for key in keys:
                points = [(n, line[key]) for n, line in enumerate(history, 1) if key in line]
                axes.plot(
                    *zip(*points, strict=True),
                    ".-",
                    label=key.replace("_", " ").replace("ap", "AP"),
                )
            axes.legend(frameon=False)
    plots["Precision and recall"] = axes = new_plot("recall", "precision at IoU 0.5")
    for name, curve in scores.curves.items():
        axes.plot(RECALLS, curve, color=css_colour(names.index(name)), linewidth=1)
    axes.plot(RECALLS, np.mean(list(scores.curves.values()), 0), color="black", label="mean")
    axes.legend(frameon=False)
    return {caption: inline(axes) for caption, axes in plots.items()}


def _confusion(
    judgements: Sequence[Judgement], names: Sequence[str], commonest: list[int]
) -> list[tuple[str, list[int]]]:
    pairs = Counter(
        (j.actual, j.said) for j in judgements if j.kind not in ("misplaced", "duplicate")
    )
    shown = [*sorted(commonest[:_MATRIX_CLASSES]), -1]
    return [
        ([*names, "nothing"][actual], [pairs[actual, said] for said in shown]) for actual in shown
    ]


def _worst(
    samples: Sequence[Sample], found: Sequence[Detections], judged: Sequence[list[Judgement]]
) -> list[tuple[str, str]]:
    mistakes = [Counter(j.kind for j in judgements if j.kind != "correct") for judgements in judged]
    pictures = []
    for index in sorted(range(len(samples)), key=lambda i: -mistakes[i].total())[:_WORST_IMAGES]:
        sample = samples[index]
        if mistakes[index]:
            image = sample.read()
            image.thumbnail((560, 560))
            boxes = sample.boxes[~sample.ignore] * image.width / sample.width
            draw_boxes(image, boxes, [(255, 255, 255)] * len(boxes))
            counts = ", ".join(f"{count} {kind}" for kind, count in mistakes[index].most_common())
            pictures.append((f"{sample.path.name}: {counts}", inline(draw(image, found[index]))))
    return pictures
