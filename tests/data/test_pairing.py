"""Labels reach the image that they were drawn on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from data.writers import coco_content, messages, put, put_image
from PIL import Image
from scenes import voc_xml

from frcnn import load_dataset
from frcnn.data.finder import ImageFinder

SIZE, CAT, ROW = (80, 60), [("cat", 5, 10, 25, 20)], "0 .5 .5 .5 .5\n"


def make(root, images, labels):
    """`labels` are label files, or for a COCO file its path and the names in it."""
    for name in images.split():
        put_image(root / name, SIZE)
    for item in labels.split() if isinstance(labels, str) else ():
        put(root / item, ROW if item.endswith(".txt") else voc_xml("", SIZE, CAT))
    for file, names in labels.items() if isinstance(labels, dict) else ():
        put(root / file, coco_content([(name, SIZE, CAT) for name in names.split()]))
    return root


def used(root, source="", **options):
    samples = load_dataset(root / source, **options).samples
    return " ".join(sorted(s.path.relative_to(root).as_posix() for s in samples))


@pytest.mark.parametrize(
    ("images", "labels", "expected"),
    [
        ("a/1.jpg b/2.jpg", {"x.json": "b/1.jpg b/2.jpg"}, "b/2.jpg"),
        ("a/1.jpg a/2.jpg", {"x.json": "b/1.jpg a/2.jpg"}, "a/2.jpg"),
        ("a/images/1.jpg b/images/2.jpg", {"x.json": "b/images/1.jpg b/images/2.jpg"}, "b/images/2.jpg"),
        ("a/1.jpg b/2.jpg", "b/1.xml b/2.xml", "b/2.jpg"),
        ("a/pics/1.jpg b/pics/2.jpg", "b/xml/1.xml b/xml/2.xml", "b/pics/2.jpg"),
        ("images/a/1.jpg images/a/2.jpg", "labels/b/1.txt labels/a/2.txt", "images/a/2.jpg"),
        ("train/1.jpg val/2.jpg", {"train/x.json": "1.jpg", "val/x.json": "1.jpg 2.jpg"}, "train/1.jpg val/2.jpg"),
        ("train2017/1.jpg val2017/2.jpg", {"train.json": "1.jpg", "val.json": "1.jpg 2.jpg"}, "train2017/1.jpg val2017/2.jpg"),
        ("photos/1.jpg masks/1.png masks/2.png", "xml/1.xml xml/2.xml", "photos/1.jpg"),
        ("JPEGImages/1.jpg Annotations/1.png", "Annotations/1.xml", "JPEGImages/1.jpg"),
        ("images/1.jpg labels/1.jpg", "labels/1.txt", "images/1.jpg"),
        ("raw/1.jpg previews/1.jpg", {"x.json": "1.jpg"}, "raw/1.jpg"),
        ("images/1.jpg small/1.jpg", "labels/1.txt", "images/1.jpg"),
        ("images/mask/1.jpg images/no_mask/2.jpg images/3.jpg", "labels/1.txt labels/2.txt", "images/mask/1.jpg images/no_mask/2.jpg"),
        ("mask/1.jpg bare/1.jpg", "mask/1.xml bare/1.xml", "bare/1.jpg mask/1.jpg"),
        ("a/1.jpg b/1.jpg", {"a.json": "1.jpg", "b.json": "1.jpg"}, "a/1.jpg b/1.jpg"),
        ("a/1.jpg b/2.jpg", {"x.json": "/home/b/a/1.jpg /home/b/b/2.jpg"}, "a/1.jpg b/2.jpg"),
        ("pics/1.jpg xml/chart.png", "xml/1.xml", "pics/1.jpg"),
        ("pics/1.jpg pics/2.jpg", "xml/1.xml pics/2.xml", "pics/1.jpg pics/2.jpg"),
        ("images/é.jpg images/b.jpg", "labels/%C3%A9.txt labels/0a1b2c3d__b.txt", "images/b.jpg images/é.jpg"),
    ],
)  # fmt: skip
def test_no_mask_preview_or_namesake_stands_in(tmp_path, images, labels, expected):
    dataset = load_dataset(make(tmp_path, images, labels))
    assert used(tmp_path) == expected
    assert sum(map(len, dataset.splits.values())) == len(expected.split())


def test_masks_beside_an_annotation_file_do_not_hide_the_photos(tmp_path):
    make(
        tmp_path,
        "val2017/1.jpg annotations/panoptic_val2017/1.png",
        {"annotations/x.json": "1.jpg"},
    )
    assert used(tmp_path, "annotations/x.json") == used(tmp_path) == "val2017/1.jpg"
    assert "mask or a preview" in messages(load_dataset(tmp_path))


def test_a_copied_label_file_does_not_take_the_image_that_it_names(tmp_path):
    make(tmp_path, "b.jpg", "b.xml")
    put(tmp_path / "a.xml", voc_xml("b.jpg", SIZE, [("dog", 1, 1, 9, 9)]))
    dataset = load_dataset(tmp_path)
    assert [dataset.classes[s.labels[0]] for s in dataset.samples] == ["cat"]


@pytest.mark.parametrize(
    "description",
    [
        "path: {root}\ntrain: images/train\nval: images/val",
        "path: ../images/set\ntrain: images/train\nval: images/val",
        "train: ../images/set/images/train\nval: {root}/images/val",
        "path: {root}\ntrain: train.txt\nval: [images/val/1.jpg, images/val/2.jpg]",
    ],
)
def test_a_description_outside_its_dataset_reads_as_one_inside(tmp_path, monkeypatch, description):
    images = "images/train/1.jpg images/val/1.jpg images/val/2.jpg"
    root = make(tmp_path / "images/set", images, "labels/train/1.txt labels/val/1.txt")
    put(root / "labels/val/2.txt", "")
    put(root / "train.txt", "./images/train/1.jpg")
    make(tmp_path / "code", "docs/1.jpg", "runs/1.txt")
    put(tmp_path / "code/data.yaml", description.format(root=root) + "\nnames: [cat]")
    monkeypatch.chdir(tmp_path / "code")
    dataset = load_dataset("data.yaml")
    assert used(root, tmp_path / "code/data.yaml") == images
    assert [problem.kind for problem in dataset.problems] == ["duplicate image"]
    assert {k: [len(s.boxes) for s in v] for k, v in dataset.splits.items()} == {
        "train": [1],
        "val": [1, 0],
    }


def test_namesakes_in_many_folders_are_not_all_compared(tmp_path, monkeypatch):
    put_image(tmp_path / "image.png", (8, 8))
    for case in range(200):
        put(tmp_path / f"set/labels/case{case}/image.txt", ROW)
        Path(tmp_path / f"set/images/case{case}").mkdir(parents=True)
        shutil.copy(tmp_path / "image.png", tmp_path / f"set/images/case{case}")
    calls, real = [], ImageFinder._is_foreign
    monkeypatch.setattr(ImageFinder, "_is_foreign", lambda *a: calls.append(0) or real(*a))
    assert len(load_dataset(tmp_path / "set").samples) == len(calls) == 200


def put_turned(path, orientation, size=SIZE):
    """A white patch at CAT's box in the stored pixels."""
    image, exif = Image.new("RGB", size), Image.Exif()
    image.paste("white", CAT[0][1:])
    exif[274] = orientation
    image.save(path, exif=exif)


def on_target(sample):
    return np.mean(sample.read().crop(sample.boxes[0].tolist())) == 255


def test_a_photo_whose_size_cannot_tell_goes_as_the_others_do(tmp_path):
    put_turned(tmp_path / "a.png", 3)
    put(tmp_path / "a.xml", voc_xml("a.png", SIZE, CAT))
    alone = load_dataset(tmp_path)
    assert alone.samples[0].upright and alone.problems[0].kind == "orientation"
    put_turned(tmp_path / "b.png", 6)
    put(tmp_path / "b.xml", voc_xml("b.png", SIZE, CAT))
    assert [on_target(sample) for sample in load_dataset(tmp_path).samples] == [True, True]


def test_label_studio_draws_on_the_turned_photo_but_records_the_stored_size(tmp_path):
    put_turned(tmp_path / "a.png", 6)
    content = coco_content([("a.png", SIZE, [("cat", 40, 5, 50, 25)])])
    put(tmp_path / "result.json", json.dumps(content | {"info": {"contributor": "Label Studio"}}))
    dataset = load_dataset(tmp_path)
    assert on_target(dataset.samples[0]) and not dataset.problems


def test_boxes_that_fit_only_the_stored_pixels_are_on_them(tmp_path):
    put_turned(tmp_path / "a.png", 8)
    put(tmp_path / "x.csv", "a.png,5,10,25,20,cat\na.png,65,10,78,20,cat\n")
    assert on_target(load_dataset(tmp_path).samples[0])
