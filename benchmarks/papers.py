"""Train the papers' presets, and score each on a val split by the VOC07 rule.

python benchmarks/papers.py voc [NAME ...]      voc2007 at the papers' sizes, for a GPU
python benchmarks/papers.py frozen [NAME ...]   voc2007 with VGG-16's convolutions frozen, for a CPU
python benchmarks/papers.py cats [NAME ...]     160 photos of cats, with the whole of fc6
python benchmarks/papers.py bccd [NAME ...]     every preset, and the four steps

A NAME is a preset, or `alternating`. --out FOLDER keeps the runs, and a later call takes them up.
"""

import argparse
from pathlib import Path

import numpy as np
from timing import data_folder, workplace

import frcnn
from frcnn.data.union import select
from frcnn.data.writer import write_dataset
from frcnn.training.defaults import FROZEN_RECIPE

VGG16 = "fast-vgg16", "faster-vgg16"
SMALLER = "fast-zf", "faster-zf", "fast-vggm", "faster-vggm"
PAPER_RANKS = {"model": {"head": {"ranks": (1024, 256)}}}
CATS = 160


def train(name, folder, data, *, four_steps="faster-vgg16", **options):
    """The model of the last epoch, so that val chooses nothing."""
    if name == "alternating":
        options |= {"preset": four_steps, "schedule": name}
    out = folder / name
    options = {"preset": name, "validate_every": 999} | options
    return frcnn.train(data, out=out, resume=out.exists(), **options)


def frozen(name, folder):
    """Shrunk until two cores train both in about an hour."""
    recipe = FROZEN_RECIPE | {"learning_rate": 2e-4, "drop_at": None}
    return train(
        name,
        folder,
        data_folder() / "voc2007",
        config={"model": {"head": {"ranks": (1024, 512)}}, "recipe": recipe},
        frozen_stride=16,
        image_size=384,
        flip=False,
        epochs=4,
        batch_size=4,
    )


def cats(name, folder):
    data = folder / "data"
    if not data.exists():
        voc = select(frcnn.load_dataset(data_folder() / "voc2007"), ["cat"])
        splits = {
            split: [sample for sample in samples if not np.all(sample.ignore)][:CATS]
            for split, samples in voc.splits.items()
        }
        write_dataset(data, "voc", voc.classes, splits)
    return train(name, folder, data, frozen_stride=16, image_size=288, epochs=8)


def bccd(name, folder):
    """Small enough for a CPU. The networks that start from scratch get narrower fc layers."""
    options = {"config": PAPER_RANKS, "frozen_stride": 16}
    if name not in VGG16:
        options = {"config": {"model": {"head": {"widths": (512, 512)}}}, "batch_size": 1}
    data = data_folder() / "bccd"
    return train(name, folder, data, four_steps="faster-zf", image_size=240, epochs=3, **options)


def voc(name, folder):
    """Batches of 8 at four times the papers' rate."""
    return train(
        name,
        folder,
        data_folder() / "voc2007",
        batch_size=8,
        learning_rate=4e-3,
        warmup=0.05,
        epochs=6 if name == "alternating" else None,
    )


if __name__ == "__main__":
    jobs = {
        "frozen": (frozen, VGG16),
        "cats": (cats, VGG16),
        "bccd": (bccd, (*VGG16, *SMALLER, "alternating")),
        "voc": (voc, (*VGG16, "alternating")),
    }
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--out")
    arguments = parser.parse_args()
    job, names = jobs[arguments.job]
    with workplace(arguments.out) as folder:
        for name in arguments.names or names:
            scores = job(name, Path(folder, arguments.job)).scores
            print(f"| {name} | mAP {scores.voc07_ap50:.3f} | AP {scores.ap:.3f} |", flush=True)
