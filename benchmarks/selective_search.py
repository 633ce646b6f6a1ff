"""Fast-mode selective search beside OpenCV contrib's, one image at a time on voc2007 val.

Needs opencv-contrib-python-headless in place of opencv-python-headless.

    python benchmarks/selective_search.py [IMAGES]
"""

import sys
import time

import cv2
import numpy as np
from timing import data_folder

import frcnn
from frcnn.metrics.recall import coverage


def opencv(rgb):
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(np.ascontiguousarray(rgb[..., ::-1]))
    search.switchToSelectiveSearchFast()
    boxes = search.process()
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


samples = frcnn.load_dataset(data_folder() / "voc2007", only="val").splits["val"]
samples = samples[: int(sys.argv[1]) if sys.argv[1:] else 100]
frcnn.selective_search(samples[0].path)  # loads the compiled code
results = {opencv: [], frcnn.selective_search: []}
for sample in samples:
    rgb = np.asarray(sample.read())
    for search, rows in results.items():
        began = time.perf_counter()
        rows.append((search(rgb), time.perf_counter() - began))

print("Targets: 10× faster, with recall and MABO at most 0.005 lower.")
print("| Search | ms an image | Boxes | Recall at 2,000 | MABO at 2,000 |\n|---|--:|--:|--:|--:|")
for name, rows in zip(("OpenCV", "frcnn"), results.values(), strict=True):
    boxes, times = zip(*rows, strict=True)
    (row,) = coverage(samples, boxes, [2000])
    count = np.mean([len(own) for own in boxes])
    print(
        f"| {name} | {1e3 * np.mean(times):.0f} | {count:,.0f} | {row.recall:.3f} | {row.mabo:.3f} |"
    )
