"""The commands of docs/labelling.md, in order, on tiny data."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scenes import shapes_scene, voc_xml

import frcnn
from frcnn.media.video import video_writer

MANUAL = (Path(__file__).parents[2] / "docs/labelling.md").read_text(encoding="utf-8")
LOOP = MANUAL.partition("## How well it works")[0]


def make_inputs(shapes):
    rng = np.random.default_rng(1)
    shutil.copytree(shapes, "first")
    Path("photos").mkdir()
    Path("helmets").mkdir()
    for number in range(32):
        shapes_scene(rng)[0].save(f"photos/{number}.png")
    for number in range(6):
        image, box = shapes_scene(rng, 1)[0], (70, 10 + 5 * number, 110, 50 + 5 * number)
        ImageDraw.Draw(image).pieslice(box, 0, 300, "yellow")
        image.save(path := Path(f"helmets/helmet{number}.png"))
        path.with_suffix(".xml").write_text(voc_xml(path.name, image.size, [("helmet", *box)]))
    with video_writer(Path("gate.mp4"), 10, (640, 360)) as write:
        for x in range(130, 370, 20):
            frame = Image.new("RGB", (640, 360), (120, 120, 120))
            ImageDraw.Draw(frame).rectangle((x, 100, x + 150, 250), "red")
            write(np.asarray(frame))


def test_the_loop_runs_as_written(cli, shapes, shapes_run):
    make_inputs(shapes)
    for block in re.findall("```sh\n(.*?)```", LOOP, re.S):
        for _, *words in map(shlex.split, block.splitlines()):
            if words[0] == "train":  # one epoch, from a model that already knows the shapes
                words += ["--epochs", 1] + ["--init", shapes_run.folder] * ("--init" not in words)
            done = cli(*words)
            assert done.code == 0, (words, done.err)
    exec(re.findall("```python\n(.*?)```", LOOP, re.S)[0], {})

    assert len(frcnn.load_dataset("merged").samples) == 32 + 30
    assert frcnn.load("runs/third").classes == ("box", "disc", "helmet")
    with Path("counted/counts.csv").open(encoding="utf-8-sig") as file:
        assert len(list(csv.DictReader(file))) == 32
    assert "Suspect labels" in Path("suspects.html").read_text(encoding="utf-8")
    assert len(frcnn.load_dataset("round-3").samples) == 10
