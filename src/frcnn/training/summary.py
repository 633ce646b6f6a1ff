"""What a finished run costs to use, and the one command that would improve on it."""

import shlex
import time
from collections.abc import Sequence

import numpy as np

from frcnn.inference.loader import load
from frcnn.media.image import EXAMPLE, read_image
from frcnn.training.run import Run

_STILL_RISING = 0.01  # AP, since the validation before the last


def cost(run: Run, device: str | None) -> str:
    detector, seconds = load(run, device=device), []
    photo = np.asarray(read_image(EXAMPLE).resize(run.image_size))
    for _ in range(3):  # the first calls prepare the kernels
        began = time.perf_counter()
        detector(photo)
        seconds.append(time.perf_counter() - began)
    megabytes = run.best.stat().st_size / 1e6
    return f"The model takes {1000 * min(seconds):,.0f} ms an image here, and {megabytes:,.0f} MB."


def next_step(run: Run, data: Sequence[str]) -> str:
    """`data` are the command's words that name the dataset."""

    def command(*words: object) -> str:
        return shlex.join(["frcnn", "train", *data, *map(str, words)])

    aps = [record.ap for record in run.history if record.ap is not None]
    if len(aps) > 1 and aps[-1] > aps[-2] + _STILL_RISING:
        more = "--out", run.folder, "--resume", "--epochs", 2 * run.history[-1].epoch
        return f"AP was still rising. For more: {command(*more)}"
    if run.preset == "nano":
        return f"For a more accurate, slower model: {command('--preset', 'base')}"
    return f"For a faster model: {command('--preset', 'nano', '--teacher', run.folder)}"
