"""Exported files, cold starts, tiling and the server.

python benchmarks/deployment.py [accuracy] [starter] [resnet] [tiles] [server]
"""

import http.client
import io
import json
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from msgspec.structs import replace
from peer import VARIANTS, as_tensor, photo, random_peer
from PIL import Image
from timing import data_folder, megabytes, print_header, race
from workloads import write_dataset

import frcnn
from frcnn.inference.predictions import detect_samples
from frcnn.metrics.scores import fitting_limit, score

SCRATCH = tempfile.TemporaryDirectory()
FRCNN = [sys.executable, "-m", "frcnn"]


@cache
def exported(name, model=None):
    """The model, by default the starter, as a file of that name. int8 calibrates on voc2007."""
    path = Path(SCRATCH.name, name)
    data = data_folder() / "voc2007" if "int8" in name else None
    if model and data:  # random weights have no accuracy to measure, so a few images do
        data = write_dataset(Path(SCRATCH.name, "few"), 5)
    if effect := frcnn.export(model, path, int8=data).int8:
        print(f"{name}: {effect}", flush=True)
    return path


def peer_in_onnx_runtime(peer, rgb):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            peer, ([as_tensor(rgb)],), file, dynamo=False, opset_version=17, input_names=["image"]
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return lambda: session.run(None, {"image": as_tensor(rgb).numpy()})


def accuracy():
    """AP of the source and of its exports, at batch 1 and 4."""
    dataset = frcnn.load_dataset(data_folder() / "voc2007", only="val")
    val = dataset.splits["val"]
    for name, batch in (
        ("torch", 1),
        ("starter.onnx", 1),
        ("starter.onnx", 4),
        ("starter.xml", 1),
        ("starter.xml", 4),
    ):
        detector = frcnn.load(
            None if name == "torch" else exported(name), device="cpu", precision="float32"
        )
        detector.engine.batch_size = batch
        ap = score(val, detect_samples(detector, val, dataset.classes), dataset.classes).ap
        print(f"{name}, batch {batch}: AP {ap:.4f}", flush=True)


def starter():
    image = photo(375, 500)
    theirs = peer_in_onnx_runtime(random_peer(VARIANTS[3], image, 1e-5), image)
    for name in ("starter.onnx", "starter-int8.onnx", "starter.xml", "starter-int8.xml"):
        detector = frcnn.load(exported(name))
        race(
            f"{name}, against MobileNet 320 in ONNX Runtime",
            theirs,
            lambda d=detector: d(image),
            budget=3,
        )
    fastest = frcnn.load(exported("starter-int8.xml"))
    for name in ("starter.onnx", "starter.xml"):
        exact = partial(frcnn.load(exported(name)), image)
        race(f"starter-int8.xml, against {name}", exact, partial(fastest, image), budget=3)
    commands = (
        [sys.executable, "-c", "import torchvision"],
        [*FRCNN, "detect", "example", "--model", exported("starter.onnx"), "--out", SCRATCH.name],
    )
    calls = [
        lambda c=command: subprocess.run(c, check=True, capture_output=True) for command in commands
    ]
    race("frcnn detect with starter.onnx, against importing torchvision", *calls)


def resnet():
    image, path = photo(800, 1216), Path(SCRATCH.name, "resnet.safetensors")
    peer = random_peer(VARIANTS[0], image, 1e-5, num_classes=21)
    frcnn.from_torchvision(peer, frcnn.load().classes).save(path)
    detector = frcnn.load(exported("resnet-int8.xml", path))
    race(
        "int8 ResNet-50 FPN, against ONNX Runtime",
        peer_in_onnx_runtime(peer, image),
        lambda: detector(image),
    )


def tiles():
    """AP50 of mosaics in tiles against their images singly, and memory for 100 megapixels."""
    dataset, detector = (
        frcnn.load_dataset(data_folder() / "voc2007", only="val"),
        frcnn.load(device="cpu"),
    )
    singles, mosaics = dataset.splits["val"][:200], []
    for start in range(0, len(singles), 25):
        canvas, parts, boxes = (
            Image.new("RGB", (2500, 2500), "grey"),
            singles[start : start + 25],
            [],
        )
        for number, part in enumerate(parts):
            corner = number % 5 * 500, number // 5 * 500
            canvas.paste(part.read(), corner)
            boxes.append(part.boxes + np.float32(corner * 2))
        canvas.save(path := Path(SCRATCH.name, f"{start}.bmp"))
        joined = {
            key: np.concatenate([getattr(p, key) for p in parts])
            for key in ("labels", "ignore", "areas")
        }
        mosaics.append(
            replace(
                parts[0], file=path, width=2500, height=2500, boxes=np.concatenate(boxes), **joined
            )
        )
    for name, samples, tile in (
        ("singly", singles, 0),
        ("tiles of 384", mosaics, 384),
        ("tiles of 512", mosaics, 512),
        ("whole", mosaics, 0),
    ):
        found = detect_samples(detector, samples, dataset.classes, tile=tile)
        print(
            f"{name}: AP50 {score(samples, found, dataset.classes, 25 * fitting_limit(singles)).ap50:.3f}",
            flush=True,
        )

    canvas.resize((10_000, 10_000)).save(path := Path(SCRATCH.name, "huge.jpg"))
    job = f"from frcnn.cli import main; main(['detect', {str(path)!r}, '--tile', '1024', '--out', {SCRATCH.name!r}])"
    job += "; from timing import megabytes; print(megabytes('VmHWM'))"
    printed = subprocess.check_output([sys.executable, "-c", job], cwd=Path(__file__).parent)
    print(f"100 megapixels: {float(printed.split()[-1]):,.0f} MB at the peak")


def server():
    """32 clients send 4,000 requests over loopback, one in ten malformed."""
    detector, bodies = frcnn.load(exported("starter.onnx")), []
    for number in range(32):
        Image.fromarray(photo(200, 200 + number)).save(file := io.BytesIO(), "JPEG")
        bodies.append((file.getvalue(), detector(io.BytesIO(file.getvalue()))))
    command = [*FRCNN, "serve", "--port", "0", "--model", exported("starter.onnx")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        port = int(process.stdout.readline().rpartition(":")[2])

        def is_answered_rightly(number):
            body, expected = bodies[number % 32]
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                connection.request("POST", "/detect", body if number % 10 else body[:300])
                response = connection.getresponse()
                answer = json.loads(response.read())
            if not number % 10:
                return response.status == 400
            boxes = [item["box"] for item in answer["detections"]]
            return answer["width"] == expected.width and np.allclose(
                boxes, expected.boxes, atol=0.1
            )

        try:
            for start in range(0, 4000, 500):
                began = time.perf_counter()
                with ThreadPoolExecutor(32) as clients:
                    right = sum(clients.map(is_answered_rightly, range(start, start + 500)))
                memory = megabytes("VmRSS", process.pid)
                print(
                    f"{right} of 500 right, {500 / (time.perf_counter() - began):.0f} a second, {memory:.0f} MB",
                    flush=True,
                )
        finally:
            process.terminate()


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, starter, resnet, tiles, server)}
    print_header()
    with SCRATCH:
        for part in sys.argv[1:] or parts:
            parts[part]()
