"""What default training reaches on the val splits, and how long it takes with an empty cache.

python benchmarks/accuracy.py cpu [ROW ...] [--out FOLDER]
python benchmarks/accuracy.py gpu [ROW ...] [--out FOLDER]

--out keeps the runs, and has them share one feature cache.
"""

import argparse
import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from timing import data_folder, workplace

import frcnn

# The dataset, how many of its training images, the options, and the AP to aim for.
# A name in place of options scores that bundled model. A teacher is the run of the row with that name.
ROWS = {
    "cpu": {
        "voc-starter": ("voc2007", None, "starter", 0.41),
        "voc-base": ("voc2007", None, "base", 0.52),
        "aquarium-50": ("aquarium", 50, {}, 0.25),
        "aquarium-50-nano": ("aquarium", 50, {"preset": "nano", "validate_every": 16}, None),
        "aquarium-50-taught": (
            "aquarium",
            50,
            {"teacher": "aquarium-50", "epochs": 6},
            "nano's + 0.05",
        ),
        "aquarium": ("aquarium", None, {}, 0.45),
        "aquarium-nano": ("aquarium", None, {"preset": "nano"}, None),
        "bccd-20": ("bccd", 20, {}, 0.58),
        "bccd-20-nano": ("bccd", 20, {"preset": "nano"}, None),
        "bccd": ("bccd", None, {}, 0.62),
        "bccd-nano": ("bccd", None, {"preset": "nano"}, None),
    },
    "gpu": {
        f"{row}-{preset}": (name, count, {"preset": preset}, target)
        for row, name, count, target in [
            ("voc", "voc2007", None, 0.45),
            ("aquarium", "aquarium", None, 0.42),
            ("aquarium-50", "aquarium", 50, 0.25),
            ("bccd", "bccd", None, 0.61),
            ("bccd-20", "bccd", 20, 0.58),
        ]
        for preset in ("base", "balanced", "accurate")
    }
    | {"voc-accurate": ("voc2007", None, {"preset": "accurate"}, 0.52)},
}


def first_images(dataset, count):
    train = dataset.splits["train"]
    chosen = np.random.default_rng(0).permutation(len(train))[:count]
    return replace(dataset, splits=dataset.splits | {"train": [train[i] for i in chosen]})


def measure(row, rows, device, folder):
    name, count, options, _ = rows[row]
    dataset = frcnn.load_dataset(data_folder() / name)
    if isinstance(options, str):
        return frcnn.evaluate(options, dataset, device=device)
    if teacher := options.get("teacher"):
        if not (folder / teacher).exists():
            measure(teacher, rows, device, folder)
        others = dataset.splits["train"][0].path.parent
        options = options | {"teacher": folder / teacher, "unlabelled": others}
    return frcnn.train(
        first_images(dataset, count), out=folder / row, device=device, **options
    ).scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("kind", choices=ROWS)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--out")
    kind, chosen, out = vars(parser.parse_args()).values()
    with workplace(out) as runs:
        for row in chosen or ROWS[kind]:
            with workplace(out and f"{out}/cache") as os.environ["FRCNN_CACHE"]:
                began = time.perf_counter()
                scores = measure(row, ROWS[kind], "cuda" if kind == "gpu" else "cpu", Path(runs))
            cells = f"{time.perf_counter() - began:.0f} s", f"{scores.ap:.3f}", f"{scores.ap50:.3f}"
            print(f"| {row} | {' | '.join(cells)} | {ROWS[kind][row][3] or ''} |", flush=True)
