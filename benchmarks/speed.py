"""Time and peak memory beside torchvision, and whether the boxes are the same.

python benchmarks/speed.py [parity] [time] [memory] [crowding] [--only TEXT] [--compile]
                           [--precision P] [--trained] [--against SOURCE]

Both sides get the same threshold and the same precision: by default, the machine's fastest.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from peer import VARIANTS, VGG, found_share, peer_detect, photo, random_peer
from timing import data_folder, peak_megabytes, print_header, race
from workloads import (
    MIN_SCORE,
    Detect,
    Epoch,
    Folder,
    Network,
    Pool,
    Step,
    Suppress,
    Versions,
    crowded_step,
    write_photos,
)

import frcnn
from frcnn.accelerate.precision import resolve_precision

RESNET, MOBILE = VARIANTS[0], VARIANTS[3]
LARGE, PAPER, SMALL = (800, 1216), (600, 1000), (375, 500)


def cpu_rows(folder, precision, trained):
    resnet, mobile = (Network(name, "cpu", precision, trained=trained) for name in (RESNET, MOBILE))
    small, paths = Network(MOBILE, "cpu", precision, 21), write_photos(folder, 100)
    large = Network(RESNET, "cpu", precision, 21, sides=PAPER)
    return {
        "Detection, ResNet-50 FPN, 800×1216": Detect(resnet, LARGE),
        "Detection, MobileNet 320, 375×500": Detect(mobile, SMALL),
        "Detection, base against ResNet-50 FPN, 375×500": Detect(resnet, SMALL, model="base"),
        "Detection of VOC, the starter against MobileNet 320": Detect(
            small, SMALL, model="starter"
        ),
        "Detection of VOC, base against ResNet-50 FPN at 600": Detect(large, SMALL, model="base"),
        "100 JPEGs to JSON, MobileNet 320": Folder(mobile, paths, 1),
        "Training step, MobileNet 320, batch 4": Step(small, (320, 448), 4),
        "RoIAlign, 1,000 boxes": Pool("cpu", 1000, LARGE, 256, (4, 8, 16, 32)),
        "RoI max pooling, 2,000 boxes": Pool("cpu", 2000, PAPER, 512, (16,)),
        "NMS, 12,000 boxes to 2,000": Suppress("cpu", 12_000, 2000),
    }


def gpu_rows(folder, precision, trained, compile):
    network = partial(Network, device="cuda", precision=precision)
    resnet = network(RESNET, compile=compile, trained=trained)
    learning, vgg = (network(name, classes=21, compile=compile) for name in (RESNET, VGG))
    paths = write_photos(folder, 1000)
    return {
        "Detection, ResNet-50 FPN, batch 1": Detect(resnet, LARGE, 1, compile_peer=True),
        "Detection, ResNet-50 FPN, batch 8": Detect(resnet, LARGE, 8, compile_peer=True),
        "Training step, ResNet-50 FPN, batch 2": Step(learning, LARGE, 2),
        "Training step, ResNet-50 FPN, batch 8": Step(learning, LARGE, 8),
        "Detection, VGG-16, batch 1": Detect(vgg, PAPER),
        "Training step, VGG-16, batch 8": Step(vgg, PAPER, 8),
        "1,000 JPEGs to JSON, ResNet-50 FPN": Folder(network(RESNET, trained=trained), paths, 8),
        "An epoch of 400 JPEGs": Epoch(network(RESNET, classes=21), paths[:400], 8),
    }


def version_rows(folder, source):
    """The earlier version's ONNX file races this one's fastest export, OpenVINO's int8."""
    pixels = Path(folder, "photo.npy")
    np.save(pixels, photo(*SMALL))
    image = f"import numpy; image = numpy.load({str(pixels)!r})"
    detect, bccd = f"detector(image, {MIN_SCORE})", str(data_folder() / "bccd")

    def exported(name, *options):
        words = ["export", "--out", str(Path(folder, name)), "--overwrite", *options]
        export = f"subprocess.run([sys.executable, '-m', 'frcnn', *{words}], check=True)"
        return f"import subprocess; {export}; {image}; detector = frcnn.load({words[2]!r})"

    int8 = exported("new.xml", "--int8", str(data_folder() / "voc2007"))
    out = f"out=tempfile.mkdtemp(dir={str(folder)!r})"
    return {
        "The starter, against the earlier version": Versions(
            source, f"{image}; detector = frcnn.load()", detect
        ),
        "Its fastest export, against the earlier float one": Versions(
            source, exported("old.onnx"), detect, int8
        ),
        "An epoch of nano on bccd, against the earlier version": Versions(
            source, "import tempfile", f"frcnn.train({bccd!r}, preset='nano', epochs=1, {out})"
        ),
    }


def parity(device):
    """Our boxes against torchvision's on the CPU, and in a GPU's fast form against our own there."""
    from frcnn.deploy.parity import agreement

    images = [photo(375, 500), photo(500, 333), np.flip(photo(480, 640), 1).copy()]
    for variant in VARIANTS if device == "cpu" else (MOBILE,):
        peer = random_peer(variant, images[0], None if variant.endswith("v2") else 1e-5)
        expected = [peer_detect(peer, image) for image in images]
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            found = frcnn.from_torchvision(peer, device=device, half=False)(images)
        count = sum(len(own["boxes"]) for own in expected)
        print(f"{variant}: {found_share(expected, found):.2%} of {count} boxes")
    if device != "cpu":
        expected, fast = (
            frcnn.load(device="cpu", half=False)(images, 0.05),
            frcnn.load(device=device),
        )
        for call in ("eager", "recorded", "replayed"):
            shares = map(partial(agreement, floor=0.05), expected, fast(images, 0.05))
            print(f"The starter in float16, {call}: {np.mean(list(shares)):.2%} of the CPU's boxes")
    exact, fast = frcnn.load(device=device, half=False), frcnn.load(device=device)
    if "FRCNN_DATA" in os.environ and fast.engine.precision != "float32":
        full, half = (frcnn.evaluate(d, data_folder() / "voc2007").ap for d in (exact, fast))
        print(f"{fast.engine.precision} changes the starter's AP from {full:.4f} to {half:.4f}")


def time(rows):
    print_header()
    for name, job in rows.items():
        race(name, job.peer(), job.ours())


def memory(rows, device, folder):
    print("| Work | Peer (MB) | frcnn (MB) |\n|---|--:|--:|")
    for name, job in rows.items():
        is_alone = device == "cpu" and isinstance(job, Detect)
        sides = job.peer, partial(job.alone, folder) if is_alone else job.ours
        peer, ours = (peak_megabytes(side, device) for side in sides)
        print(f"| {name} | {peer:,.0f} | {ours:,.0f} |", flush=True)


def crowding():
    few, many = (peak_megabytes(partial(crowded_step, count), "cpu") for count in (10, 2000))
    print(f"A step with 10 objects: {few:,.0f} MB; with 2,000: {many:,.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["parity", "time", "memory"])
    parser.add_argument("--only", default="", help="the rows whose names hold this text")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--compile", action="store_true", default=None, help="compile frcnn's side on a GPU"
    )
    parser.add_argument("--precision", default="auto", help="of the CPU rows and a GPU's peer")
    parser.add_argument(
        "--trained", action="store_true", help="download COCO weights, in place of random ones"
    )
    parser.add_argument(
        "--against", type=Path, metavar="SOURCE", help="race an earlier checkout's src folder"
    )
    options = parser.parse_args()
    precision = resolve_precision(options.precision, torch.device(options.device), training=True)
    print(f"{options.device}, {precision}, {'trained' if options.trained else 'random'} weights\n")
    with tempfile.TemporaryDirectory() as folder:
        if options.against:
            rows = version_rows(folder, options.against.resolve())
        elif options.device == "cpu":
            rows = cpu_rows(folder, precision, options.trained)
        else:
            rows = gpu_rows(folder, precision, options.trained, options.compile)
        rows = {name: row for name, row in rows.items() if options.only in name}
        parts = {
            "parity": partial(parity, options.device),
            "time": partial(time, rows),
            "memory": partial(memory, rows, options.device, folder),
            "crowding": crowding,
        }
        for part in options.parts:
            parts[part]()
