"""How well `check --model` finds planted mistakes, and whether `label --pick` beats chance.

python benchmarks/labelling.py mistakes [DATASET ...]     (needs: pip install cleanlab)
python benchmarks/labelling.py picking [DATASET ...]

Both train the default model, unless --preset, --image-size or --epochs ask for a smaller one.
--out FOLDER keeps the runs, and a later call takes them up.
"""

import argparse
from itertools import zip_longest
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from timing import data_folder, workplace

import frcnn
from frcnn.data.writer import write_dataset
from frcnn.inference.predictions import detect_samples
from frcnn.metrics.overlap import iou
from frcnn.training.feature_cache import cache_frozen_maps

FIRST = MORE = 30


def train(folder, dataset, samples, **options):
    """The model of the last epoch, so that val chooses nothing, with its scores on val."""
    data, out = folder / "data", folder / "run"
    if not data.exists():
        splits = {"train": samples, "val": dataset.splits["val"]}
        write_dataset(data, "coco", dataset.classes, splits)
    return frcnn.train(data, out=out, resume=out.exists(), validate_every=999, **options)


def plant(sample, classes, rng):
    """Delete one box in twenty and give another a wrong class. Also returns those boxes."""
    draws = rng.random(len(sample.boxes))
    wrong = (sample.labels + rng.integers(1, classes, len(draws))) % classes
    labels, kept = np.where(draws < 0.1, wrong, sample.labels), draws >= 0.05
    objects = {"boxes": sample.boxes[kept], "labels": labels[kept], "ignore": sample.ignore[kept]}
    return replace(sample, **objects, areas=None), sample.boxes[draws < 0.1]


def share_planted(ranked, planted):
    """Of the first (image name, box) pairs, as many as were planted. Each mistake counts once."""
    total, caught = sum(map(len, planted.values())), set()
    for name, box in ranked[:total]:
        overlap = iou(np.array([box]), planted[name])[0]
        if overlap.max(initial=0) >= 0.5:
            caught.add((name, overlap.argmax()))
    return len(caught) / total


def cleanlab_ranking(samples, found, sure):
    """Its overlooked and its swapped boxes in turns, as planted: their scores share no scale.

    It heeds only the detections above `sure`.
    """
    from cleanlab.object_detection import rank

    labels = [{"bboxes": s.boxes, "labels": s.labels} for s in samples]
    predictions = [
        [
            np.column_stack([f.boxes, f.scores])[(f.labels == k) & (f.scores > sure)]
            for k in range(len(f.classes))
        ]
        for f in found
    ]

    def ranked(scorer, boxes):
        scores = scorer(labels=labels, predictions=predictions, high_probability_threshold=sure)
        rows = [
            (quality, sample.path.name, box[:4])
            for sample, own, qualities in zip(samples, boxes, scores, strict=True)
            for box, quality in zip(own, qualities, strict=True)
            if quality < 1
        ]
        return [row[1:] for row in sorted(rows, key=lambda row: row[0])]

    overlooked = ranked(rank.compute_overlooked_box_scores, map(np.vstack, predictions))
    swapped = ranked(rank.compute_swap_box_scores, [sample.boxes for sample in samples])
    return [row for pair in zip_longest(overlooked, swapped) for row in pair if row]


def mistakes(folder, dataset, **options):
    rng = np.random.default_rng(1)
    spoilt = [plant(sample, len(dataset.classes), rng) for sample in dataset.splits["train"]]
    samples, planted = [s for s, _ in spoilt], {s.path.name: boxes for s, boxes in spoilt}
    model = frcnn.load(run := train(folder, dataset, samples, **options))
    if model.config.trunk and model.engine.device.type == "cpu":  # training has cached its maps
        cache_frozen_maps([model.model], model.engine.precision)
    suspects = frcnn.check(folder / "data/annotations/instances_train.json", model=model).suspects
    ours = share_planted([(s.sample.path.name, s.box) for s in suspects], planted)
    found = detect_samples(model, samples, dataset.classes)
    peer = [
        share_planted(cleanlab_ranking(samples, found, sure), planted) for sure in (0.95, 0.5, 0.25)
    ]
    return (
        f"val AP50 {run.scores.ap50:.2f}, {sum(map(len, planted.values()))} planted: frcnn {ours:.0%}, "
        f"cleanlab {peer[0]:.0%} by default and {max(peer):.0%} at its best threshold"
    )


def picking(folder, dataset, **options):
    results = []
    for seed in range(3):
        here, options["seed"] = folder / str(seed), seed
        samples = np.random.default_rng(seed).permutation(dataset.splits["train"]).tolist()
        first, pool = samples[:FIRST], {sample.path: sample for sample in samples[FIRST:]}
        model = train(here / "first", dataset, first, **options)
        with workplace(None) as out:
            drafts = frcnn.label(list(pool), model=model, to="coco", out=out, pick=MORE)
        more = {"picked": [pool[path] for path in drafts.images], "random": samples[-MORE:]}
        results.append(
            [train(here / rule, dataset, first + more[rule], **options).scores.ap for rule in more]
        )
    picked, random = (
        f"{' '.join(f'{ap:.3f}' for ap in aps)} (mean {np.mean(aps):.3f})"
        for aps in zip(*results, strict=True)
    )
    return f"val AP with {FIRST} + {MORE} images: picked {picked}, random {random}"


if __name__ == "__main__":
    jobs = {"mistakes": (mistakes, ["aquarium", "bccd"]), "picking": (picking, ["aquarium"])}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("datasets", nargs="*")
    parser.add_argument("--preset")
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--out")
    options = vars(parser.parse_args())
    (job, names), out = jobs[options.pop("job")], options.pop("out")
    for name in options.pop("datasets") or names:
        with workplace(out) as folder:
            dataset = frcnn.load_dataset(data_folder() / name)
            print(f"{name}: {job(Path(folder, name), dataset, **options)}", flush=True)
