"""Every command with the starter, at a usual size and ten times that, on made-up photos.

python benchmarks/commands.py [JOB ...]

The jobs are the keys of JOBS, and serve, export and start.
"""

import http.client
import io
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, closing, redirect_stdout
from functools import cache, partial
from pathlib import Path

import numpy as np
from peer import photo
from PIL import Image
from timing import seconds
from workloads import write_dataset

import frcnn
from frcnn.cli import main
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.media.video import VideoReader, video_writer
from frcnn.progress import console
from frcnn.training.learner import Learner

FRCNN = [sys.executable, "-m", "frcnn"]
starter = cache(frcnn.load)
in_network = []
NEW = "a new folder for each run"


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


def in_process(*arguments):
    """For a job whose Python call is its command."""

    def work():
        with redirect_stdout(io.StringIO()):
            assert main(words(arguments)) == 0

    return arguments, work


def words(arguments):
    return [tempfile.mkdtemp(dir=".") if word is NEW else str(word) for word in arguments]


def check(count):
    return ["check", dataset(count)], partial(frcnn.check, dataset(count))


def suspects(count):
    work = partial(frcnn.check, dataset(count), model=starter())
    return ["check", dataset(count), "--model", "starter"], work


def convert(count):
    return in_process("convert", dataset(count), "--to", "coco", "--out", NEW)


def label(count):
    return in_process("label", dataset(count), "--to", "coco", "--out", NEW, "--pick", count // 2)


def compare(count):
    work = partial(frcnn.compare, dataset(count), [starter()] * 2, split="all")
    return ["compare", dataset(count), "starter", "starter", "--split", "all"], work


def counts(count):
    return in_process("detect", dataset(count), "--save", "counts", "--out", NEW)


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


@cache
def clip(frames):
    path, scene = Path(f"{frames}.mp4"), photo(720, 1280)
    with video_writer(path, 30, (1280, 720)) as write:
        for number in range(frames):
            write(np.roll(scene, 4 * number, 1))
    return path


def video(frames):
    def work():
        with VideoReader(clip(frames)) as reader:
            for _ in starter().stream(reader.frames(), live=False):
                pass

    return ["detect", clip(frames)], work


def track(frames):
    return in_process("detect", clip(frames), "--line", "640,0,640,720", "--json")


JOBS = {
    check: (100, "images"),
    suspects: (20, "images"),
    convert: (100, "images"),
    label: (20, "images"),
    compare: (20, "images"),
    counts: (20, "images"),
    propose: (10, "images"),
    train: (20, "images"),
    eval: (20, "images"),
    detect: (20, "images"),
    tile: (2, "megapixels"),
    video: (20, "frames of 720p"),
    track: (20, "frames of 720p"),
}


def command(*arguments):
    with tempfile.TemporaryDirectory() as empty:
        options = {
            "check": True,
            "capture_output": True,
            "env": os.environ | {"FRCNN_CACHE": empty},
        }
        return seconds(partial(subprocess.run, [*FRCNN, *words(arguments)], **options))


def time_job(job):
    size, unit = JOBS[job]
    (few, on_few), (many, on_many) = job(size), job(10 * size)
    on_few()  # loads the kernels
    times, processor = [command(*few), command(*many)], []
    for work in (on_few, on_many):
        in_network.clear()
        os.environ["FRCNN_CACHE"] = tempfile.mkdtemp(dir=Path.cwd())
        began = time.process_time()
        times.append(seconds(work))
        processor.append(time.process_time() - began)
    outside = f"{1 - sum(in_network) / times[-1]:.0%}" if in_network else ""
    cells = *(f"{t:.1f}" for t in times), f"{processor[1] / processor[0]:.1f}×", outside
    return f"| `{job.__name__}`, {size} {unit} | {' | '.join(cells)} |"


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
    for owner, name in ((TorchEngine, "run"), (Learner, "learn"), (Learner, "update")):
        setattr(owner, name, counted(getattr(owner, name)))
    console.quiet = True
    print("| Work | Command (s) | 10× | Python (s) | 10× | CPU time grows | Outside the network |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in sys.argv[1:] or parts:
            print(parts[name](), flush=True)
