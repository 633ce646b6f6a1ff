import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from data.writers import PETS, contents, faults, put, write
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from scenes import detections, voc_xml

import frcnn
from frcnn.data.formats.registry import WRITERS
from frcnn.data.sample import Sample
from frcnn.data.writer import write_dataset
from frcnn.media.image import EXAMPLE

every_format = pytest.mark.parametrize("format", WRITERS)
CLASSES = ["cat", "no", "1", "a: b", "a&b <c>", "猫", 'say "hi", ok', "=SUM(A1)", "background"]
STEMS = ["a", "A", "image 1", "写真.v2", "50% #1+?", "train", "classes", "-1", "007", "a-2"]
edges = st.lists(st.integers(8, 160), min_size=2, max_size=2, unique=True).map(sorted)
objects = st.tuples(st.integers(0, len(CLASSES) - 1), edges, edges, st.booleans())
images = st.tuples(
    st.sampled_from(["train", "val", "test"]),
    st.sampled_from(STEMS),
    st.tuples(st.integers(40, 90), st.integers(40, 90)),
    st.lists(objects, max_size=3, unique_by=lambda item: str(item[1:3])),
)


def described(splits, classes, ignored=True):
    """Each image's split, pixels and objects, whatever its name."""
    return sorted(
        (
            split,
            s.path.read_bytes(),
            [
                (classes[k], box.astype(float).round(2).tolist(), flag)
                for k, box, flag in zip(s.labels, s.boxes, s.ignore.tolist(), strict=True)
                if ignored or not flag
            ],
        )
        for split, samples in splits.items()
        for s in samples
    )


@every_format
@settings(max_examples=15)
@given(st.lists(images, min_size=1, max_size=5))
def test_random_datasets_survive_writing_and_reading(format, drawn):
    with tempfile.TemporaryDirectory() as folder:
        splits = {}
        for number, (split, stem, size, found) in enumerate(drawn):
            path = Path(folder, str(number), f"{stem}.png")
            path.parent.mkdir()
            Image.new("RGB", size, (number, 0, 0)).save(path)
            boxes = np.array([(x[0], y[0], x[1], y[1]) for _, x, y, _ in found], "f4").reshape(
                -1, 4
            )
            labels, ignore = (
                np.array([item[at] for item in found], t) for at, t in ((0, int), (3, bool))
            )
            splits.setdefault(split, []).append(
                Sample(path, *size, boxes / 4, labels, ignore, stem)
            )
        notes = write_dataset(Path(folder, "out"), format, CLASSES, splits)
        back = frcnn.load_dataset(Path(folder, "out"))
        assert (back.format, faults(back)) == (format, [])
        assert described(back.splits, back.classes) == described(splits, CLASSES, format != "yolo")
    has_ignored = any(item[3] for *_, found in drawn for item in found)
    assert ("ignored regions" in " ".join(notes)) == (has_ignored and format == "yolo")
    assert back.classes == tuple(CLASSES) or "order of the classes" in " ".join(notes)


def test_a_dataset_goes_through_every_format_in_turn(cli, tmp_path):
    data = write(tmp_path / "start", "labelme")
    for format in WRITERS:
        (done,) = cli(
            "convert", data, "--to", format, "--out", data := tmp_path / format, "--json"
        ).json
        assert (done["images"], done["notes"]) == ({"train": 3}, [])
    assert contents(frcnn.load_dataset(data)) == PETS


def test_pycocotools_loads_several_datasets_joined(tmp_path, shapes):
    pets = write(tmp_path / "pets", "yolo")
    done = frcnn.convert([shapes, pets], to="coco", out=tmp_path / "out", classes="box,pet=cat+dog")
    train, val = (COCO(done.folder / f"annotations/instances_{s}.json") for s in ("train", "val"))
    assert len(train.imgs) + len(val.imgs) == 35 and len(val.imgs) > 8
    assert [category["name"] for category in val.cats.values()] == ["box", "pet"]
    assert sum(len(part.getAnnIds(catIds=[2])) for part in (train, val)) == 3
    assert "never labelled" in done.notes[-1]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_on_stored_pixels_are_turned_with_their_photo(tmp_path, orientation):
    image, exif = Image.new("RGB", (80, 60)), Image.Exif()
    image.paste("white", (5, 10, 25, 20))
    exif[274] = orientation
    put(tmp_path / "in/a.xml", voc_xml("a.png", (80, 60), [("cat", 5, 10, 25, 20)]))
    image.save(tmp_path / "in/a.png", exif=exif)
    (sample,) = frcnn.load_dataset(
        frcnn.convert(tmp_path / "in", to="yolo", out=tmp_path / "out")
    ).samples
    assert sample.read().getbbox() == tuple(sample.boxes[0].round())


def test_pairs_are_saved_as_images(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (30, 40, 3), np.uint8)
    pairs = [(pixels, {"boxes": [[1, 2, 20, 25]], "labels": [1]})]
    (sample,) = frcnn.load_dataset(
        frcnn.convert(pairs, classes=["cat"], to="voc", out=tmp_path)
    ).samples
    assert (np.asarray(sample.read()) == pixels).all() and sample.boxes.tolist() == [[1, 2, 20, 25]]


@every_format
def test_drafts_are_marked_as_model_labelled(tmp_path, format):
    draft = Sample.drafted(EXAMPLE, detections([[64, 48, 128, 96]], [0.875]))
    write_dataset(tmp_path, format, ("a", "b"), {"train": [draft]}, model="m")
    text = "".join(file.read_text() for file in tmp_path.rglob("*.*") if file.suffix != ".jpg")
    assert "model-labelled by m" in text and ("0.875" in text) == (format != "yolo")
    if format == "label-studio":
        (task,) = json.loads((tmp_path / "train.json").read_text())
        assert "annotations" not in task and task["predictions"][0]["result"][0]["value"]["x"] == 10


def test_convert_writes_neither_into_a_dataset_nor_over_anything(cli, tmp_path):
    data = write(tmp_path / "pets", "voc")
    assert "would change the input" in cli("convert", data, "--to", "coco", "--out", data / "x").err
    table = write(tmp_path / "table", "csv") / "boxes.csv"
    assert (
        "would change"
        in cli("convert", table, "--to", "voc", "--out", table.parent / "images/x").err
    )
    assert "not empty" in cli("convert", data, "--to", "coco", "--out", tmp_path).err
    assert cli("convert", data, "--to", "kitti", "--out", "x").code == 2
    assert cli("convert", data, "--to", "coco", "--out", "x", "--classes", "emu").code == 1
    assert not list(Path().iterdir())
