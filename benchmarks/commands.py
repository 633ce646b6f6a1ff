"""Every command with the starter, at a usual size and ten times that, on made-up photos.

python benchmarks/commands.py [COMMAND ...]
"""

import http.client
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, closing
from functools import cache, partial
from pathlib import Path

import numpy as np
from peer import photo
from PIL import Image
from timing import seconds
from workloads import write_dataset

import frcnn
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.media.video import VideoReader, video_writer
from frcnn.progress import console
from frcnn.training.learner import Learner

FRCNN = [sys.executable, "-m", "frcnn"]
starter = cache(frcnn.load)
in_network = []


def counted(function):
    def timed(*arguments, **options):
        began = time.perf_counter()
        result = function(*arguments, **options)
        in_network.append(time.perf_counter() - began)
        return result

    return timed


@cache
def dataset(count):
    return write_dataset(Path(f"set-{count}"), count)


def photos(count):
    return sorted(dataset(count).glob("*.jpg"))


# Each job gives a command's arguments, and the same work as a Python call.


def check(count):
    return ["check", dataset(count)], partial(frcnn.load_dataset, dataset(count))


def propose(count):
    return ["propose", dataset(count)], lambda: list(map(frcnn.selective_search, photos(count)))


def train(count):
    return ["train", dataset(count), "--epochs", "1"], partial(
        frcnn.train, dataset(count), epochs=1
    )


def eval(count):
    work = partial(frcnn.evaluate, starter(), dataset(count), split="all")
    return ["eval", dataset(count), "--split", "all"], work


def detect(count):
    return ["detect", dataset(count)], partial(starter(), photos(count))


def tile(megapixels):
    side, path = round(megapixels**0.5 * 1000), f"{megapixels}.jpg"
    Image.fromarray(np.tile(photo(300, 300), (side // 300 + 1,) * 2 + (1,))[:side, :side]).save(
        path
    )
    return ["detect", path, "--tile", "512"], partial(starter(), path, tile=512)


def video(frames):
    path, scene = Path(f"{frames}.mp4"), photo(720, 1280)
    with video_writer(path, 30, (1280, 720)) as write:
        for number in range(frames):
            write(np.roll(scene, 4 * number, 1))

    def work():
        with VideoReader(path) as clip:
            for _ in starter().stream(clip.frames()):
                pass

    return ["detect", path], work


JOBS = {
    check: (100, "images"),
    propose: (10, "images"),
    train: (20, "images"),
    eval: (20, "images"),
    detect: (20, "images"),
    tile: (2, "megapixels"),
    video: (20, "frames of 720p"),
}


def command(*arguments):
    with tempfile.TemporaryDirectory() as empty:
        options = {
            "check": True,
            "capture_output": True,
            "env": os.environ | {"FRCNN_CACHE": empty},
        }
        return seconds(partial(subprocess.run, [*FRCNN, *arguments], **options))


def time_job(job):
    size, unit = JOBS[job]
    (few, on_few), (many, on_many) = job(size), job(10 * size)
    on_few()  # loads the kernels
    times = [command(*few), command(*many), seconds(on_few)]
    in_network.clear()
    times.append(seconds(on_many))
    outside = f"{1 - sum(in_network) / times[-1]:.0%}" if in_network else ""
    return (
        f"| `{job.__name__}`, {size} {unit} | {' | '.join(f'{t:.1f}' for t in times)} | {outside} |"
    )


def serve():
    bodies, began = [path.read_bytes() for path in photos(200)], time.perf_counter()
    with subprocess.Popen([*FRCNN, "serve", "--port", "0"], stdout=subprocess.PIPE) as process:
        port = int(process.stdout.readline().rpartition(b":")[2])

        def post(body):
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                connection.request("POST", "/detect", body)
                assert connection.getresponse().status == 200

        try:
            post(bodies[0])
            first = time.perf_counter() - began
            with ThreadPoolExecutor(4) as clients:
                few, many = (
                    seconds(lambda n=n: list(clients.map(post, bodies[:n]))) for n in (20, 200)
                )
        finally:
            process.terminate()
    return f"serve: first answer after {first:.1f} s; 20 requests {few:.1f} s, 200 requests {many:.1f} s"


def export():
    return "export: " + ", ".join(
        f"{name} {command('export', '--out', name):.1f} s" for name in ("m.onnx", "m.xml")
    )


def start():
    peer = seconds(
        partial(subprocess.run, [sys.executable, "-c", "import torchvision"], check=True)
    )
    return (
        f"--help {command('--help'):.2f} s; detect example {command('detect', 'example'):.1f} s; "
        f"importing torchvision {peer:.1f} s"
    )


if __name__ == "__main__":
    parts = {job.__name__: partial(time_job, job) for job in JOBS}
    parts |= {part.__name__: part for part in (serve, export, start)}
    for owner, name in ((TorchEngine, "run"), (Learner, "_learn"), (Learner, "update")):
        setattr(owner, name, counted(getattr(owner, name)))
    console.quiet = True
    print("| Work | Command (s) | 10× | Python (s) | 10× | Outside the network |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in sys.argv[1:] or parts:
            print(parts[name](), flush=True)
