"""Timing ours and a peer in turns, and printing the result."""

import ctypes
import gc
import os
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory


def data_folder():
    if "FRCNN_DATA" not in os.environ:
        sys.exit("Set FRCNN_DATA to the folder that holds voc2007, bccd and aquarium.")
    return Path(os.environ["FRCNN_DATA"])


def workplace(kept):
    """The folder for a benchmark's runs: `kept`, or else one that is deleted afterwards."""
    return nullcontext(kept) if kept else TemporaryDirectory()


def seconds(work):
    if isinstance(work, Worker):
        time.sleep(0.02)  # the other worker's threads spin for some milliseconds after its turn
    began = time.perf_counter()
    work()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - began


def print_header():
    print("| Work | Peer (ms) | frcnn (ms) | Speed-up | Warm-up (s) |")
    print("|---|--:|--:|--:|--:|")


def race(name, peer, ours, *, budget=5.0):
    """Medians over alternating calls, so that a busy moment costs both alike."""
    # A GPU records its graphs on the second call.
    warm = [(seconds(peer), seconds(ours)) for _ in range(2)]
    rounds = []
    while len(rounds) < 200 and sum(map(sum, rounds)) < (
        budget if len(rounds) >= 3 else 3 * budget
    ):
        rounds.append((seconds(peer), seconds(ours)))
    theirs, mine = map(statistics.median, zip(*rounds, strict=True))
    first = " / ".join(f"{sum(side):.1f}" for side in zip(*warm, strict=True))
    print(
        f"| {name} | {1e3 * theirs:,.1f} | {1e3 * mine:,.1f} | {theirs / mine:.2f}× | {first} |",
        flush=True,
    )


class Worker:
    """Python code in a process of its own, so that it may use another checkout's `source` folder.

    `setup` runs once, and `work` at each call. The process ends when its input is closed.
    """

    def __init__(self, setup, work, source=None):
        code = (
            f"import sys, frcnn\n{setup}\nfor _ in sys.stdin:\n {work}\n print('done', flush=True)"
        )
        self.process = subprocess.Popen(
            [sys.executable, "-c", code],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | ({"PYTHONPATH": str(source)} if source else {}),
        )

    def __call__(self):
        print(file=self.process.stdin, flush=True)
        if "done\n" not in self.process.stdout:
            sys.exit("A worker failed.")


def megabytes(field, process="self"):
    """A figure from Linux's status of a process: VmRSS is its memory now, and VmHWM its peak."""
    return (
        int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) / 1024
    )


def peak_megabytes(build, device):
    """The peak while the work that `build` returns runs: of the GPU, or of a process of its own."""
    if device == "cpu":
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            return process.submit(_process_peak, build).result()
    cuda = sys.modules["torch"].cuda
    gc.collect()
    cuda.empty_cache()
    before = cuda.memory_reserved()
    cuda.reset_peak_memory_stats()
    work = build()
    work(), work()
    return (cuda.max_memory_reserved() - before) / 2**20


def _process_peak(build):
    work = build()
    if isinstance(work, Worker):
        work(), work()
        return megabytes("VmHWM", work.process.pid)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # forget what making random weights took
    work(), work()
    return megabytes("VmHWM")
