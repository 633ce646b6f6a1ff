"""Train `nano` with one part of a base recipe changed at a time, and print the val scores.

python benchmarks/ablation.py $FRCNN_DATA/bccd --image-size 256 --epochs 12
"""

import argparse
import tempfile
import time

import frcnn
from frcnn.config import merged

SMOOTH_L1 = {"box_loss": {"kind": "smooth_l1", "weight": 1.0}}
BASE = {"model": {"head": {"vote_sigma": 0}}, "recipe": {"learning_rate": 6e-4}}
VARIANTS = {
    "base": {},
    "voting": {"model": {"head": {"vote_sigma": 0.03}}},
    "double-rate": {"recipe": {"learning_rate": 1.2e-3}},
    "plain-score": {"model": {"head": {"iou_aware": False}}},
    "smooth-l1": {"model": {"rpn": SMOOTH_L1, "head": SMOOTH_L1}},
    "hard-nms": {"model": {"head": {"soft_sigma": 0, "nms_iou": 0.5}}},
    "no-average": {"recipe": {"average": False}},
    "no-scale-jitter": {"recipe": {"scale_jitter": (1, 1)}},
    "no-colour-jitter": {"recipe": {"colour_jitter": 0}},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
parser.add_argument("--init")
parser.add_argument("--image-size", type=int)
parser.add_argument("--epochs", type=int)
options = vars(parser.parse_args())

for name in options.pop("variants"):
    config = merged(BASE, VARIANTS[name])
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        run = frcnn.train(**options, preset="nano", config=config, out=out, validate_every=999)
    seconds = time.perf_counter() - began
    print(f"| {name} | {run.scores.ap:.3f} | {run.scores.ap50:.3f} | {seconds:.0f} s |", flush=True)
