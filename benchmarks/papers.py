"""Train the papers' presets.

python benchmarks/papers.py overfit [NAME ...]   on a CPU: can each fit three bccd images?
python benchmarks/papers.py voc [NAME ...]       on a GPU: VOC07 mAP on voc2007 val
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from timing import data_folder

import frcnn
from frcnn.cli import main

# The images are 240 pixels high, so anchors and samples shrink to match, as do the fc layers that
# have no pretrained weights. Dropout and flips, which exist to hinder overfitting, are off.
OVERFIT_IMAGES = "BloodImage_00001", "BloodImage_00008", "BloodImage_00010"
OVERFIT_EPOCHS = {"faster-vgg16": 60, "fast-vgg16": 85}  # the others take 70
SMALL_HEAD = {"sampling": {"count": 64, "positive_fraction": 0.5}, "dropout": 0}
SMALL_RPN = {
    "anchor_sizes": [[36, 52, 96]],
    "min_side": 4,
    "train_top": (1000, 150),
    "test_top": (1000, 150),
}
VOC_TARGETS = {
    "faster-vgg16": "0.62",
    "alternating": "within 0.02 of faster-vgg16",
    "fast-vgg16": "0.58",
}


def overfit(name, folder):
    """The same three training images are scored, so this shows learning, not accuracy."""
    source, data = data_folder() / "bccd", folder / "data"
    for stem in OVERFIT_IMAGES:
        for split in ("train", "val"):
            (data / split).mkdir(parents=True, exist_ok=True)
            shutil.copy(source / f"JPEGImages/{stem}.jpg", data / split)
            shutil.copy(source / f"Annotations/{stem}.xml", data / split)
    preset = "faster-zf" if name == "alternating" else name
    head = SMALL_HEAD | ({} if "vgg16" in preset else {"widths": (1024, 1024)})
    model = {"head": head, "search": {"count": 500}} | (
        {"rpn": SMALL_RPN} if "faster" in preset else {}
    )
    run = frcnn.train(
        data,
        preset=preset,
        schedule="alternating" if name == "alternating" else "joint",
        out=folder / "run",
        config={"model": model},
        image_size=240,
        batch_size=1,
        learning_rate=3e-3,
        warmup=0.05,
        epochs=OVERFIT_EPOCHS.get(preset, 70),
        flip=False,
        validate_every=999,
    )
    return f"AP50 {run.scores.ap50:.3f} (target 0.8)"


def voc(name, folder):
    """Batches of 8 at four times the papers' rate, for five minutes."""
    data, preset = data_folder() / "voc2007", "faster-vgg16" if name == "alternating" else name
    run = frcnn.train(
        data,
        preset=preset,
        schedule="alternating" if name == "alternating" else "joint",
        out=folder / "run",
        batch_size=8,
        learning_rate=4e-3,
        warmup=0.05,
        minutes=8 if name == "alternating" else 5,
        validate_every=999,
    )
    main(["compress", "--model", str(run.folder), "--out", str(folder / "svd.safetensors")])
    svd = frcnn.evaluate(folder / "svd.safetensors", data).voc07_ap50
    return f"mAP {run.scores.voc07_ap50:.3f} (target {VOC_TARGETS.get(name)}), with SVD {svd:.3f} (at most 0.01 less)"


if __name__ == "__main__":
    job, *names = sys.argv[1:] or sys.exit(__doc__)
    every = [
        f"{kind}-{network}" for network in ("vgg16", "zf", "vggm") for kind in ("faster", "fast")
    ]
    for name in names or ([*every, "alternating"] if job == "overfit" else VOC_TARGETS):
        began = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            result = {"overfit": overfit, "voc": voc}[job](name, Path(folder))
        print(f"| {name} | {result} | {time.perf_counter() - began:.0f} s |", flush=True)
