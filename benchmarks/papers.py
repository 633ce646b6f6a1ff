"""Train the papers' presets.

python benchmarks/papers.py overfit [NAME ...]   on a CPU: can each fit four bccd images?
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

# Four updates an epoch at a third of the papers' size, so anchors and samples shrink to match.
OVERFIT_STEPS = {"vgg16": 40, "zf": 60, "vggm": 60}
SMALL_HEAD = {"sampling": {"count": 32, "positive_fraction": 0.5}}
SMALL_RPN = {"anchor_sizes": [[28, 40, 72]], "min_side": 4, "test_top": (1000, 150)}
VOC_TARGETS = {
    "faster-vgg16": "0.62",
    "alternating": "within 0.02 of faster-vgg16",
    "fast-vgg16": "0.58",
}


def overfit(name, folder):
    """The same four training images are scored, so this shows learning, not accuracy."""
    source, data = data_folder() / "bccd", folder / "data"
    for stem in (source / "ImageSets/Main/train.txt").read_text().split()[:4]:
        for split in ("train", "val"):
            (data / split).mkdir(parents=True, exist_ok=True)
            shutil.copy(source / f"JPEGImages/{stem}.jpg", data / split)
            shutil.copy(source / f"Annotations/{stem}.xml", data / split)
    preset = "faster-zf" if name == "alternating" else name
    model = {"head": SMALL_HEAD, "search": {"count": 500}} | (
        {"rpn": SMALL_RPN} if "faster" in preset else {}
    )
    run = frcnn.train(
        data,
        preset=preset,
        schedule="alternating" if name == "alternating" else "joint",
        out=folder / "run",
        config={"model": model},
        image_size=192,
        epochs=OVERFIT_STEPS[preset.partition("-")[2]],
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
        learning_rate=4e-3 if preset.endswith("vgg16") else 1e-2,
        warmup=0.05,
        minutes=8 if name == "alternating" else 5,
        validate_every=999,
    )
    main(["compress", "--model", str(run.folder), "--out", str(folder / "svd.safetensors")])
    svd = frcnn.evaluate(folder / "svd.safetensors", data).voc07_ap50
    return f"mAP {run.scores.voc07_ap50:.3f} (target {VOC_TARGETS.get(name)}), with SVD {svd:.3f} (at most 0.01 less)"


if __name__ == "__main__":
    job, *names = sys.argv[1:] or sys.exit(__doc__)
    every = [f"{kind}-{network}" for network in OVERFIT_STEPS for kind in ("faster", "fast")]
    for name in names or ([*every, "alternating"] if job == "overfit" else VOC_TARGETS):
        began = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            result = {"overfit": overfit, "voc": voc}[job](name, Path(folder))
        print(f"| {name} | {result} | {time.perf_counter() - began:.0f} s |", flush=True)
