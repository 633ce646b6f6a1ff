import shutil

import numpy as np
import pytest
from data.writers import PETS, contents, messages, put, put_image, write
from PIL import Image
from scenes import voc_xml, write_shapes

from frcnn import load_dataset
from frcnn.data.splits import hold_out, scoring_split, train_and_val
from frcnn.errors import DataError


def relabel(root, objects, size=(80, 60)):
    put(write(root, "voc") / "Annotations/a.xml", voc_xml("a.jpg", size, objects))
    return load_dataset(root)


@pytest.mark.parametrize(
    ("box", "fault"),
    [
        ((5, 5, 5, 20), "zero size"),
        ((30, 5, 10, 20), "inverted"),
        ((5, "nan", 10, 20), "non-finite"),
        ((100, 100, 120, 120), "outside"),
        ((0.1, 0.1, 0.5, 0.5), "fractions"),
    ],
)
def test_an_unusable_box_is_named_and_dropped(tmp_path, box, fault):
    dataset = relabel(tmp_path, [("cat", 4, 5, 40, 30), ("dog", *box)])
    assert messages(dataset).startswith("a.xml: object 2 (dog at") and fault in messages(dataset)
    assert contents(dataset)[0][2] == [("cat", 4, 5, 40, 30)]
    assert dataset.verdict is None


def test_overshoots_are_clipped_and_only_large_ones_mentioned(tmp_path):
    dataset = relabel(tmp_path, [("cat", -1, 5, 81, 30), ("dog", 10, 10, 90, 50)])
    assert contents(dataset)[0][2] == [("cat", 0, 5, 80, 30), ("dog", 10, 10, 80, 50)]
    assert [text for _, text in dataset.problems] == [
        "object 2 (dog at 10, 10, 90, 50) reaches 10 px outside its image; clipped"
    ]


def test_an_image_that_lost_all_its_boxes_is_not_background(tmp_path):
    assert [name for name, *_ in contents(relabel(tmp_path, [("cat", 5, 5, 5, 5)]))] == [
        "b.jpg",
        "c.jpg",
    ]


def test_mostly_unusable_labels_stop_everything(tmp_path):
    dataset = relabel(tmp_path, [("cat", 0.1, 0.1, 0.5, 0.5)] * 3)
    with pytest.raises(DataError, match=r"3 of the 4 boxes.*a\.xml.*fractions"):
        dataset.require_usable()


def test_size_mismatches_scale_or_leave_out(tmp_path):
    halved = relabel(tmp_path, [("cat", 8, 10, 80, 60)], (160, 120))
    assert contents(halved)[0][2] == [("cat", 4, 5, 40, 30)] and "scaled" in messages(halved)
    other = relabel(tmp_path, [("cat", 8, 10, 50, 60)], (60, 80))
    assert len(contents(other)) == 2 and "60×80, but it is 80×60" in messages(other)


@pytest.mark.parametrize(("recorded", "corner"), [((80, 60), (0, 0)), ((60, 80), (40, 0))])
def test_exif_rotation_follows_the_size_that_the_labels_recorded(tmp_path, recorded, corner):
    image, exif = Image.new("RGB", (80, 60)), Image.Exif()
    image.paste("white", (0, 0, 20, 20))
    exif[274] = 6
    image.save(tmp_path / "a.jpg", exif=exif)
    put(tmp_path / "a.xml", voc_xml("a.jpg", recorded, [("cat", *corner, corner[0] + 20, 20)]))
    (sample,) = load_dataset(tmp_path).splits["train"]
    assert sample.read().size == recorded
    assert np.mean(sample.read().crop(sample.boxes[0].tolist())) > 240


@pytest.mark.parametrize(
    "written", ["C:\\Users\\me\\A.JPG", "/home/me/set/a.png", "../../a", "http://example.com/a.jpg"]
)
def test_images_are_found_despite_their_written_paths(tmp_path, written):
    file = write(tmp_path, "csv") / "boxes.csv"
    put(file, file.read_text().replace("a.jpg", written))
    assert contents(load_dataset(tmp_path)) == PETS


def test_two_candidate_images_are_not_guessed_between(tmp_path):
    put_image(write(tmp_path, "yolo") / "images/a.png", (80, 60))
    dataset = load_dataset(tmp_path)
    assert contents(dataset) == PETS[1:] and "a.jpg or " in messages(dataset)


def test_images_may_lie_beside_the_labels_folder_or_be_named(tmp_path):
    write(tmp_path, "coco")
    assert contents(load_dataset(tmp_path / "annotations/instances.json")) == PETS
    (tmp_path / "images").rename(tmp_path / "elsewhere")
    assert "--images" in load_dataset(tmp_path / "annotations").verdict
    assert contents(load_dataset(tmp_path / "annotations", images=tmp_path / "elsewhere")) == PETS


def test_check_counts_and_names_everything_and_writes_nothing(cli, tmp_path):
    root = write_shapes(tmp_path / "set")
    (root / "train/train0.png").unlink()
    (root / "train/train1.png").write_bytes((root / "train/train1.png").read_bytes()[:500])
    (root / "train/train2.xml").unlink()
    put(root / "train/train3.xml", "<annotation><object>")
    put(
        root / "train/train4.xml",
        voc_xml("", (128, 96), [("&lt;b>Box", 1, 1, 9, 9), ("&lt;b>box", 1, 1, 9, 9)]),
    )
    shutil.copy(root / "val/val0.png", root / "train/train6.png")
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}

    result = cli("check", root, "--json", "--report", tmp_path / "report.html")
    (summary,) = result.json
    train = summary["splits"]["train"]
    assert (result.code, summary["format"]) == (0, "voc")
    assert (train["images"], train["boxes"], train["no_objects"], train["not_labelled"]) == (
        20,
        38,
        1,
        1,
    )
    problems = {
        problem["file"].rpartition("/")[2]: problem["message"] for problem in summary["problems"]
    }
    expected = {
        "train0.xml": "missing",
        "train1.png": "truncated",
        "train2.png": "not labelled",
        "train3.xml": "line 1",
        "train6.png": "duplicate",
        "train4.xml": "only in case",
    }
    assert problems.keys() == expected.keys()
    assert all(word in problems[name] for name, word in expected.items())
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;Box" in page and "<b>Box" not in page and "data:image/jpeg" in page
    assert before == {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    assert "would change the input" in cli("check", root, "--report", root / "report.html").err
    assert "already exists" in cli("check", root, "--report", tmp_path / "report.html").err


@pytest.mark.parametrize(
    ("side", "advice"), [(800, "--image-size 768"), (4000, "--tile 384"), (300, "suits")]
)
def test_check_advises_on_image_size_or_tiling(cli, tmp_path, side, advice):
    root = write(tmp_path / "set", "voc", [("a.jpg", (side, side), [("cat", 10, 10, 26.5, 26.5)])])
    assert advice in cli("check", root).out


def test_the_held_out_split_is_stable_and_keeps_copies_together(tmp_path):
    write_shapes(tmp_path, train=60, val=0)
    for suffix in (".png", ".xml"):
        for number in range(10):
            shutil.copy(
                tmp_path / f"train/train{number}{suffix}", tmp_path / f"train/copy{number}{suffix}"
            )
    dataset = load_dataset(tmp_path)
    train, val = train_and_val(dataset)
    assert 5 <= len(val) <= 25 and len(train) + len(val) == 70
    assert not {s.digest for s in train} & {s.digest for s in val}
    fewer = dataset.splits["train"][:40]
    assert hold_out(fewer)[1] == [sample for sample in val if sample in fewer]
    assert scoring_split(dataset, None) == ("val", val)


def test_training_never_sees_a_copy_of_a_val_image(tmp_path):
    shutil.copy(write_shapes(tmp_path) / "val/val0.png", tmp_path / "train/train0.png")
    train, val = train_and_val(load_dataset(tmp_path))
    assert (len(train), len(val)) == (23, 8)


def test_losing_much_of_one_split_stops_everything(tmp_path):
    write_shapes(tmp_path)
    for number in range(4):
        (tmp_path / f"val/val{number}.png").unlink()
    assert "4 of the 8 val images" in load_dataset(tmp_path).verdict


def test_a_val_folder_named_by_itself_is_scored_whole(shapes):
    assert len(scoring_split(load_dataset(shapes / "val"), None)[1]) == 8


def test_a_single_annotation_file_is_scored_whole(tmp_path):
    dataset = load_dataset(write(tmp_path, "csv") / "boxes.csv")
    assert len(scoring_split(dataset, None)[1]) == 3
