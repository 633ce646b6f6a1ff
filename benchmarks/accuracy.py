"""The accuracy that default training reaches in a given time, on the val splits.

python benchmarks/accuracy.py cpu [ROW ...]
python benchmarks/accuracy.py gpu [ROW ...]
"""

import sys
import tempfile
import time

from timing import data_folder

import frcnn

# preset, dataset, minutes (None for the default schedule), target
ROWS = {
    "cpu": [
        ("nano", "bccd", None, "AP50 0.85 within 5 minutes"),
        ("nano", "bccd", 2, "AP 0.432"),
        ("nano", "bccd", 10, "AP 0.57"),
        ("nano", "aquarium", 30, "AP 0.34"),
    ],
    "gpu": [
        ("balanced", "voc2007", 6, "AP 0.45"),
        ("balanced", "aquarium", 2, "AP 0.42"),
        ("balanced", "bccd", 2, "AP 0.61"),
        ("accurate", "voc2007", 9, "AP 0.52"),
    ],
}

kind, *chosen = sys.argv[1:] or sys.exit(__doc__)
for preset, data, minutes, target in [ROWS[kind][int(n)] for n in chosen] or ROWS[kind]:
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        device = "cuda" if kind == "gpu" else "cpu"
        scores = frcnn.train(
            data_folder() / data, preset=preset, minutes=minutes, out=out, device=device
        ).scores
    taken = time.perf_counter() - began
    print(
        f"| {preset} | {data} | {taken:.0f} s | {scores.ap:.3f} | {scores.ap50:.3f} | {target} |",
        flush=True,
    )
