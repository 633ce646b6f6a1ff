"""Loading and scoring COCO-sized label files beside pycocotools, each in a process of its own.

python benchmarks/large_labels.py
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

MEASURE = """
import contextlib, io, re, time
{imports}
began = time.perf_counter()
with contextlib.redirect_stdout(io.StringIO()):
    {work}
print(time.perf_counter() - began, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
PEER = "from pycocotools.coco import COCO; from pycocotools.cocoeval import COCOeval"
LOAD = {
    "pycocotools": (PEER, "COCO('labels.json')"),
    "frcnn": ("from frcnn import load_dataset", "load_dataset('labels.json', open_images=False)"),
}
SCORE = {
    "pycocotools": (
        PEER,
        "c = COCO('labels.json'); e = COCOeval(c, c.loadRes('found.json'), 'bbox'); e.evaluate(); e.accumulate(); e.summarize()",
    ),
    "frcnn": (
        "from frcnn import evaluate",
        "evaluate(None, 'labels.json', detections='found.json')",
    ),
}


def write(folder, images, boxes, detections_per_box):
    """Boxes with empty outlines, as labelling tools export them. COCO's own masks would slow the peer further."""
    rng, annotations = random.Random(0), []
    for id in range(1, boxes + 1):
        box = [round(rng.uniform(5, 230), 2) for _ in range(4)]
        owner = {"image_id": rng.randrange(images), "category_id": rng.randrange(80)}
        annotations.append(
            {
                "id": id,
                **owner,
                "bbox": box,
                "area": round(box[2] * box[3], 2),
                "segmentation": [],
                "iscrowd": 0,
            }
        )
    content = {
        "images": [
            {"id": n, "file_name": f"{n:012}.jpg", "width": 640, "height": 480}
            for n in range(images)
        ],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(80)],
        "annotations": annotations,
    }
    found = [
        {
            "image_id": a["image_id"],
            "category_id": a["category_id"],
            "bbox": [round(v * rng.uniform(0.8, 1.2), 2) for v in a["bbox"]],
            "score": round(rng.random(), 4),
        }
        for a in annotations * detections_per_box
    ]
    Path(folder, "labels.json").write_text(json.dumps(content))
    Path(folder, "found.json").write_text(json.dumps(found))


print("| Work | pycocotools | frcnn | Speed-up |\n|---|--:|--:|--:|")
for verb, programs, size in (
    ("Load", LOAD, (12_000, 86_000, 0)),
    ("Load", LOAD, (120_000, 860_000, 0)),
    ("Score", SCORE, (5000, 36_000, 8)),
):
    with tempfile.TemporaryDirectory() as folder:
        write(folder, *size)
        measured = []
        for imports, work in programs.values():
            command = [sys.executable, "-c", MEASURE.format(imports=imports, work=work)]
            measured.append(list(map(float, subprocess.check_output(command, cwd=folder).split())))
    cells = " | ".join(f"{time:.2f} s, {memory / 1024:,.0f} MB" for time, memory in measured)
    print(
        f"| {verb} {size[0]:,} images, {size[1]:,} boxes | {cells} | {measured[0][0] / measured[1][0]:.1f}× |",
        flush=True,
    )
