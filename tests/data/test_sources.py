import numpy as np
import pytest
import torch
from data.writers import PETS, contents, write
from PIL import Image
from scenes import shapes_scene
from torchvision import tv_tensors

from frcnn import FrcnnError, load_dataset
from frcnn.data.sources import open_data, source_paths
from frcnn.data.splits import scoring_split, train_and_val
from frcnn.data.tiles import with_tiles

BIRDS = [
    (f"bird{n}.jpg", (80, 60), [("emu", 1, 2, 30, 40), ("Cat", 5, 5, 20, 20)]) for n in range(9)
]
PIXELS = np.asarray(shapes_scene(np.random.default_rng(0))[0])
TARGET = {"boxes": [[4, 5, 40, 30], [10, 10, 50, 60]], "labels": [2, 1], "iscrowd": [0, 1]}


def test_datasets_join_by_name_and_each_keeps_its_own_val(tmp_path, shapes):
    pets, birds = write(tmp_path / "pets", "coco"), write(tmp_path / "birds", "yolo", BIRDS)
    dataset = open_data([pets, birds, load_dataset(shapes), pets])
    assert dataset.classes == ("cat", "dog", "emu", "box", "disc")
    assert {s.path.stem[0]: s.unasked for s in dataset.samples if s.path.stem[0] != "b"} == {
        **dict.fromkeys("ac", (2, 3, 4)),
        **dict.fromkeys("tv", (0, 1, 2)),
    }
    assert contents(dataset)[2][2] == [("emu", 1, 2, 30, 40), ("cat", 5, 5, 20, 20)]
    alone = [train_and_val(load_dataset(part))[1] for part in (pets, birds, shapes)]
    val = train_and_val(dataset)[1]
    assert [s.path for s in val] == [s.path for part in alone for s in part]
    assert scoring_split(dataset, None) == ("val", val)
    assert source_paths([pets, load_dataset(birds)], None, [(PIXELS, TARGET)]) == [pets, birds]
    with with_tiles(dataset.samples[:1], 48) as tiles:
        assert len(tiles) > 1 and {tile.unasked for tile in tiles} == {(2, 3, 4)}


def test_a_dataset_without_any_box_teaches_background(tmp_path):
    empty = write(tmp_path / "empty", "voc", [("x.jpg", (80, 60), [])])
    assert {s.unasked for s in open_data([write(tmp_path / "pets", "voc"), empty]).samples} == {()}


def test_val_replaces_the_hold_out(tmp_path):
    dataset = open_data(write(tmp_path / "a", "voc"), val=write(tmp_path / "b", "csv", BIRDS))
    train, val = train_and_val(dataset)
    assert (len(train), len(val), dataset.classes) == (3, 9, ("cat", "dog", "emu"))
    assert {s.unasked for s in dataset.samples} == {()}


def test_classes_are_kept_renamed_and_merged(tmp_path):
    data = [write(tmp_path / "a", "voc"), write(tmp_path / "b", "coco", BIRDS)]
    dataset = open_data(data, classes="emu, pet=cat+dog")
    assert dataset.classes == ("emu", "pet")
    assert [name for name, *_ in contents(dataset)[0][2]] == ["pet", "pet"]
    assert {s.unasked for s in dataset.samples} == {(0,), ()}
    assert [len(boxes) for *_, boxes in contents(open_data(data[0], classes=["cat"]))] == [1, 0, 0]
    for selection, cause in {"cot": "mean 'cat'", "a=cat,b=cat": "two", "cat+dog": "new="}.items():
        with pytest.raises(FrcnnError, match=cause):
            open_data(data[0], classes=selection)


def test_pairs_take_every_kind_of_image(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    tensor = torch.tensor(PIXELS).permute(2, 0, 1)
    images = [tmp_path / "a.png", Image.fromarray(PIXELS), PIXELS, tensor, tensor / 255]
    wide = tv_tensors.BoundingBoxes(
        [[4, 5, 36, 25], [10, 10, 40, 50]], format="XYWH", canvas_size=(96, 128)
    )
    pairs = [(image, TARGET) for image in images] + [(PIXELS, TARGET | {"boxes": wide})]
    dataset = open_data(pairs, classes=["cat", "dog"])
    assert len(dataset.samples) == 6
    for sample in dataset.samples:
        assert (np.asarray(sample.read()) == PIXELS).all()
        assert sample.boxes.tolist() == TARGET["boxes"]
        assert (sample.labels.tolist(), sample.ignore.tolist()) == ([1, 0], [False, True])


@pytest.mark.parametrize(
    ("pair", "cause"),
    [
        ((PIXELS, TARGET | {"labels": [0, 1]}), "torchvision's background"),
        ((PIXELS, TARGET | {"labels": [3, 1]}), "only 1 to 2"),
        ((PIXELS, TARGET | {"labels": [1]}), r"\[N, 4\]"),
        ((PIXELS, {"bboxes": []}), 'needs "boxes"'),
        ((PIXELS, [1, 2]), "not a pair"),
        ((PIXELS / 64 - 2, TARGET), "Normalize"),
    ],
)
def test_bad_pairs_are_named(pair, cause):
    with pytest.raises(FrcnnError, match=rf"pairs\[1\].*{cause}"):
        open_data([(PIXELS, TARGET), pair], classes=["cat", "dog"])


def test_bad_boxes_in_pairs_are_named_as_in_files():
    dataset = open_data([(PIXELS, TARGET | {"boxes": [[1, 1, 9, 9], [5, 5, 5, 9]]})], classes="a,b")
    assert "{}: {}".format(*dataset.problems[0]).startswith(
        "pairs[0]: box 1 (a at 5, 5, 5, 9) has zero"
    )


def test_random_transforms_never_part_an_image_from_its_boxes():
    rng = np.random.default_rng(0)

    class Shifting:
        def __len__(self):
            return 4

        def __getitem__(self, index):
            pixels, x = np.zeros((40, 80, 3), np.uint8), int(rng.integers(60))
            pixels[10:30, x : x + 20] = 255
            return pixels, {"boxes": [[x, 10, x + 20, 30]], "labels": [1]}

    for sample in open_data(Shifting(), classes=["white"]).samples:
        assert sample.read().getbbox() == tuple(sample.boxes[0])


def test_eval_joins_datasets_and_takes_pairs(cli, tmp_path, starter):
    from frcnn import evaluate

    data = write(tmp_path / "a", "voc"), write(tmp_path / "b", "csv", BIRDS[:1]) / "boxes.csv"
    (scores,) = cli("eval", *data, "--classes", "cat", "--split", "all", "--json").json
    assert (scores["images"], scores["objects"]) == (len(PETS) + 1, 2)
    assert evaluate(starter, [(PIXELS, TARGET)] * 2).images == 2
