import numpy as np
import pytest
from data.writers import coco_content, put, put_image
from PIL import Image
from scenes import voc_xml

from frcnn import load_dataset
from frcnn.data.sources import open_data
from frcnn.data.splits import hold_out, record_split, scoring_split, train_and_val

CAT = [("cat", 1, 1, 9, 9)]


@pytest.mark.parametrize(
    "layout",
    [
        {"train/beaker": "train", "train/test_tube": "train", "val/test_tube": "val", "val/train": "val"},
        {"car/train": "train", "car/val": "val", "train/train": "train", "train/val": "val"},
        {"train/val": "train", "train/zermatt": "train", "val/zermatt": "val"},
        {"Val Gardena": "train", "train_station": "train", "zermatt": "train"},
        {"train": "train", "test_tube": "train", "beaker": "train"},
        {"train": "train", "eval": "val"},
        {"train": "train", "val": "val", "evaluation": "test"},
        {"train": "train", "dev": "val", "test": "test"},
        {"pets_train": "train", "pets_val": "val", "extra": "train"},
        {"train_augmented": "train", "val_hard": "val"},
        {"TrainImages": "train", "valset": "val", "test-dev2017": "test"},
        {"test/train": "train", "test/valid": "val"},
    ],
    ids=lambda layout: "+".join(layout),
)  # fmt: skip
def test_only_the_names_of_splits_choose_one(tmp_path, layout):
    for folder in layout:
        put_image(tmp_path / folder / "a.png", (16, 16))
        put(tmp_path / folder / "a.xml", voc_xml("a.png", (16, 16), CAT))
    splits = load_dataset(tmp_path).splits.items()
    assert {str(s.path.parent.relative_to(tmp_path)): k for k, v in splits for s in v} == layout


@pytest.mark.parametrize(
    "layout",
    [
        {"test_tubes": "train"},
        {"val_thorens": "train", "zermatt": "train"},
        {"pets_train": "train", "pets_val": "val"},
        {"instances_val2017": "val"},
        {"train/signals": "train", "val/train": "val"},
    ],
)
def test_the_same_holds_for_files(tmp_path, layout):
    for number, name in enumerate(layout):
        put_image(tmp_path / f"{number}.png", (16, 16))
        put(tmp_path / f"{name}.json", coco_content([(f"{number}.png", (16, 16), CAT)]))
    splits = load_dataset(tmp_path).splits.items()
    assert {list(layout)[int(s.path.stem)]: k for k, v in splits for s in v} == layout


def film(scenes, frames, label=lambda number: 1):
    """Pairs of noisy frames, and each one's scene as its id divided by `frames`."""
    rng, pairs = np.random.default_rng(0), []
    for _ in range(scenes):
        still = np.asarray(
            Image.fromarray(rng.integers(9, 240, (5, 5, 3), np.uint8)).resize((32, 32))
        )
        noisy = (still + rng.integers(0, 9, still.shape, np.uint8) for _ in range(frames))
        pairs += noisy
    targets = [{"boxes": [[1, 1, 9, 9]], "labels": [label(n)]} for n in range(len(pairs))]
    return open_data(list(zip(pairs, targets, strict=True)), classes=list("abcde"))


@pytest.mark.parametrize(("scenes", "frames"), [(10, 6), (3, 20), (2, 9), (600, 2)])
def test_frames_of_one_scene_stay_on_one_side(scenes, frames):
    dataset = film(scenes, frames)
    train, val = ({s.id // frames for s in side} for side in train_and_val(dataset))
    assert not train & val and 0 < len(val) <= max(0.35 * scenes, 1)
    train, val = ({s.id // frames for s in side} for side in train_and_val(dataset, version=1))
    assert train & val


def test_one_long_scene_is_held_out_in_runs():
    val = [sample.id for sample in train_and_val(film(1, 100))[1]]
    assert 10 <= len(val) <= 35 and len(val) == 20 * len({id // 20 for id in val})


@pytest.mark.parametrize(("scenes", "frames"), [(1, 50), (5, 10)])
def test_no_class_is_held_out_whole(scenes, frames):
    train, val = train_and_val(film(scenes, frames, label=lambda number: 1 + number // 10))
    assert len({sample.labels[0] for sample in train}) == 5 and 5 <= len(val) <= 17


def test_unlike_images_split_as_they_always_have():
    samples = film(60, 1).samples
    assert hold_out(samples) == hold_out(samples, version=1)


def test_a_record_gives_the_same_split_and_marks_the_file_that_was_trained_on(tmp_path):
    rows = [f"{number}.png,1,1,9,9,cat\n" for number in range(30)]
    for number in range(30):
        put_image(tmp_path / f"{number}.png", (16, 16))
    for name, part in {"first": rows[:20], "grown": rows, "other": rows[18:]}.items():
        put(tmp_path / f"{name}.csv", "".join(part))
    first, grown, other = (load_dataset(tmp_path / f"{n}.csv") for n in ("first", "grown", "other"))
    train, val = first.samples[:15], first.samples[15:]
    record = record_split(first, train, val)
    assert train_and_val(first, record) == (train, val)
    assert scoring_split(first, None, record) == ("val", val)
    assert [s.path for s in scoring_split(grown, None, record)[1]] == [s.path for s in val]
    assert {s.path for s in train} < {s.path for s in train_and_val(grown, record)[0]}
    assert scoring_split(other, None, record) == ("all", other.samples)
