"""Time and peak memory beside torchvision, and whether the boxes are the same.

python benchmarks/speed.py [parity] [time] [memory] [crowding] [--only TEXT] [--compile]
"""

import argparse
import os
import tempfile
from functools import partial

import numpy as np
import torch
from peer import VARIANTS, VGG, found_share, peer_detect, photo, random_peer
from timing import data_folder, peak_megabytes, print_header, race
from workloads import (
    Detect,
    Epoch,
    Folder,
    Network,
    Pool,
    Step,
    Suppress,
    crowded_step,
    write_photos,
)

import frcnn
from frcnn.deploy.parity import agreement

RESNET, MOBILE = VARIANTS[0], VARIANTS[3]
LARGE, PAPER = (800, 1216), (600, 1000)


def cpu_rows(folder):
    resnet, mobile = Network(RESNET, "cpu"), Network(MOBILE, "cpu")
    learning, paths = Network(MOBILE, "cpu", 21), write_photos(folder, 100)
    return {
        "Detection, ResNet-50 FPN, 800×1216": (Detect(resnet, LARGE), 1.5),
        "Detection, MobileNet 320, 375×500": (Detect(mobile, (375, 500)), 2.5),
        "Detection, the starter against that": (Detect(mobile, (375, 500), starter=True), 2),
        "100 JPEGs to JSON, MobileNet 320": (Folder(mobile, paths, 1), None),
        "Training step, MobileNet 320, batch 4": (Step(learning, (320, 448), 4), 2),
        "RoIAlign, 1,000 boxes": (Pool("cpu", 1000, LARGE, 256, (4, 8, 16, 32)), 5),
        "RoI max pooling, 2,000 boxes": (Pool("cpu", 2000, PAPER, 512, (16,)), 5),
        "NMS, 12,000 boxes to 2,000": (Suppress("cpu", 12_000, 2000), 5),
    }


def gpu_rows(folder, compile):
    resnet, learning = Network(RESNET, "cuda", 91, compile), Network(RESNET, "cuda", 21, compile)
    vgg, paths = Network(VGG, "cuda", 21, compile), write_photos(folder, 1000)
    return {
        "Detection, ResNet-50 FPN, batch 1": (Detect(resnet, LARGE, 1, compile_peer=True), 5),
        "Detection, ResNet-50 FPN, batch 8": (Detect(resnet, LARGE, 8, compile_peer=True), 3.5),
        "Training step, ResNet-50 FPN, batch 2": (Step(learning, LARGE, 2), 4),
        "Training step, ResNet-50 FPN, batch 8": (Step(learning, LARGE, 8), 3),
        "Detection, VGG-16, batch 1": (Detect(vgg, PAPER), 3.5),
        "Training step, VGG-16, batch 8": (Step(vgg, PAPER, 8), 2.7),
        "1,000 JPEGs to JSON, ResNet-50 FPN": (Folder(Network(RESNET, "cuda"), paths, 8), 3),
        "An epoch of 400 JPEGs": (Epoch(Network(RESNET, "cuda", 21), paths[:400], 8), 3),
    }


def parity(device):
    """Our boxes against torchvision's on the CPU, and in a GPU's fast form against our own there."""
    images = [photo(375, 500), photo(500, 333), np.flip(photo(480, 640), 1).copy()]
    for variant in VARIANTS if device == "cpu" else (MOBILE,):
        peer = random_peer(variant, images[0], None if variant.endswith("v2") else 1e-5)
        expected = [peer_detect(peer, image) for image in images]
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            found = frcnn.from_torchvision(peer, device=device, half=False)(images)
        count = sum(len(own["boxes"]) for own in expected)
        print(f"{variant}: {found_share(expected, found):.2%} of {count} boxes (target 99%)")
    if device != "cpu":
        expected, fast = frcnn.load(device="cpu")(images, 0.05), frcnn.load(device=device)
        for call in ("eager", "recorded", "replayed"):
            shares = map(partial(agreement, floor=0.05), expected, fast(images, 0.05))
            print(f"The starter in float16, {call}: {np.mean(list(shares)):.2%} of the CPU's boxes")
        if "FRCNN_DATA" in os.environ:
            exact = frcnn.load(device=device, half=False)
            full, half = (frcnn.evaluate(d, data_folder() / "voc2007").ap for d in (exact, fast))
            print(f"float16 changes its AP from {full:.4f} to {half:.4f} (target: within 0.003)")


def time(rows):
    print_header()
    for name, (job, target) in rows.items():
        race(name, job.peer(), job.ours(), target)


def memory(rows, device):
    print("| Work | Peer (MB) | frcnn (MB) |\n|---|--:|--:|")
    for name, (job, _) in rows.items():
        peer, ours = (peak_megabytes(side, device) for side in (job.peer, job.ours))
        print(f"| {name} | {peer:,.0f} | {ours:,.0f} |", flush=True)


def crowding():
    few, many = (peak_megabytes(partial(crowded_step, count), "cpu") for count in (10, 2000))
    print(f"A step with 10 objects: {few:,.0f} MB; with 2,000: {many:,.0f} MB (target under 1.5×)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["parity", "time", "memory"])
    parser.add_argument("--only", default="", help="the rows whose names hold this text")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--compile", action="store_true", default=None, help="compile frcnn's side on a GPU"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = cpu_rows(folder) if options.device == "cpu" else gpu_rows(folder, options.compile)
        rows = {name: row for name, row in rows.items() if options.only in name}
        parts = {
            "parity": partial(parity, options.device),
            "time": partial(time, rows),
            "memory": partial(memory, rows, options.device),
            "crowding": crowding,
        }
        for part in options.parts:
            parts[part]()
