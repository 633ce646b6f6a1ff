"""How much AP depends on which images happened to be scored."""

from collections.abc import Sequence

import numpy as np

from frcnn.data.sample import Sample
from frcnn.detections import Detections
from frcnn.jit import jit
from frcnn.metrics.coco import RECALLS, coco_verdicts
from frcnn.metrics.table import HIT, IGNORED, tabulate

RESAMPLES = 1000


def draw_resamples(images: int, resamples: int = RESAMPLES) -> np.ndarray:
    """[images, resamples]: how often each image is drawn. Models that share them are paired."""
    rng, weights = np.random.default_rng(0), np.empty((images, resamples), np.uint8)
    for column in weights.T:
        column[:] = np.bincount(rng.integers(images, size=images), minlength=images)
    return weights


def resampled_ap(
    samples: Sequence[Sample],
    found: Sequence[Detections],
    classes: int,
    limit: int,
    weights: np.ndarray,
) -> np.ndarray:
    """COCO's AP [classes, resamples]. NaN stands where a resample has no object of a class.

    Matching happens within an image, so it is done once, and a resample only weighs the verdicts.
    """
    table = tabulate(samples, found, classes)
    verdicts, _ = coco_verdicts(table, limit)
    ap = np.full((classes, weights.shape[1]), np.nan)
    for label in np.flatnonzero(table.counts):
        holders = table.object_images[(table.object_labels == label) & ~table.ignore]
        images, counts = np.unique(holders, return_counts=True)
        objects = np.einsum("i,ij->j", counts, weights[images])
        rows = table.by_score[label]
        best = _best_precisions(verdicts[:, rows], table.images[rows], weights, objects)
        envelope = np.maximum.accumulate(best[..., ::-1], 2)
        ap[label, objects > 0] = envelope.mean((0, 2))[objects > 0]
    return ap


@jit()
def _best_precisions(
    verdicts: np.ndarray, images: np.ndarray, weights: np.ndarray, objects: np.ndarray
) -> np.ndarray:
    """[thresholds, resamples, recalls]: the best precision between each recall and the next."""
    resamples = len(objects)
    best = np.zeros((len(verdicts), resamples, len(RECALLS)), np.float32)
    said = np.zeros(resamples, np.int32)
    hits = np.zeros((len(verdicts), resamples), np.int32)
    ignored, steps = np.zeros_like(hits), np.zeros_like(hits)
    for d, image in enumerate(images):
        drawn = weights[image]
        said += drawn
        for t in range(len(verdicts)):
            if verdicts[t, d] == IGNORED:
                ignored[t] += drawn
            elif verdicts[t, d] == HIT:
                hits[t] += drawn
                for r in range(resamples):
                    if drawn[r]:
                        step, recall = steps[t, r], hits[t, r] / objects[r]
                        while step + 1 < len(RECALLS) and RECALLS[step + 1] <= recall:
                            step += 1
                        precision = hits[t, r] / (said[r] - ignored[t, r])
                        steps[t, r], best[t, r, step] = step, max(best[t, r, step], precision)
    return best
