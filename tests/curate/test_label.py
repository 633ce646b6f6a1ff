import shutil

import numpy as np
import pytest
from scenes import detections

import frcnn
from frcnn.curate.picking import class_doubts, pick_images


@pytest.fixture(scope="module")
def model(shapes_run):
    return frcnn.load(shapes_run)


@pytest.fixture
def photos(shapes, tmp_path):
    return shutil.copytree(shapes / "val", tmp_path / "new", ignore=shutil.ignore_patterns("*.xml"))


@pytest.mark.parametrize("to", ["voc", "coco", "yolo", "labelme", "cvat", "csv"])
def test_drafts_read_back_as_the_models_detections(model, photos, tmp_path, to):
    dataset = frcnn.load_dataset(frcnn.label(photos, model=model, to=to, out=tmp_path / "out"))
    assert len(dataset.samples) == 8
    for own in dataset.samples:
        found = model(photos / own.path.name)
        assert [dataset.classes[k] for k in own.labels] == found.names.tolist()
        assert own.boxes == pytest.approx(found.boxes, abs=1.01)


def test_pick_writes_that_many_and_no_copies(cli, shapes_run, photos):
    for number in range(8):
        shutil.copy(photos / f"val{number}.png", photos / f"copy{number}.png")
    (photos / "broken.png").write_text("no image")
    words = "label", photos, "--model", shapes_run.folder, "--to", "yolo", "--pick"
    done = cli(*words, 8, "--out", "out", "--json")
    assert done.code == 1 and "broken.png" in done.err
    assert sorted(name[-5] for name in done.json[0]["images"]) == list("01234567")
    assert len(frcnn.load_dataset("out").samples) == 8
    for more, cause in (
        ((8, "--out", "out"), "not empty"),
        ((8, "--out", photos / "out"), "would change the input"),
        ((17, "--out", "other"), "the 16 readable images"),
        ((0, "--out", "other"), "at least 1"),
    ):
        done = cli(*words, *more)
        assert done.code == 1 and cause in done.err


def test_classes_are_kept_and_renamed(model, photos, tmp_path):
    drafts = frcnn.label(photos, model=model, to="coco", out=tmp_path / "out", classes="ball=disc")
    discs = sum((model(path).names == "disc").sum() for path in photos.iterdir())
    assert frcnn.load_dataset(drafts).classes == ("ball",) and drafts.boxes == discs > 0


def test_doubt_peaks_at_each_classes_threshold():
    found = detections([[0, 0, 9, 9]] * 3, [0.99, 0.01, 0.2], [0, 0, 1])
    assert class_doubts(found, np.array([0.5, 0.2])) == pytest.approx([0, 1], abs=0.01)


def test_picking_prefers_doubt_then_rare_classes_then_new_looks():
    looks = [np.random.default_rng(seed).bytes(192) for seed in (0, 1, 2, 3, 0)]
    doubts = np.array([[9, 0], [5, 0], [0, 3], [0, 0], [8, 0]])
    assert pick_images(doubts, looks, 5) == [0, 2, 1, 3, 4]
