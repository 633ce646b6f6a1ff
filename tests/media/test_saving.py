import csv
import shutil
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import photo

from frcnn.inference.saving.labels import yolo_folder
from frcnn.inference.saving.places import Places, folder_name, relative_names
from frcnn.media.image import EXAMPLE


@pytest.fixture
def photos(cli):
    Path("in/a").mkdir(parents=True)
    shutil.copy(EXAMPLE, "in/a/me.jpg")
    Image.new("RGB", (64, 64), "grey").save("in/blank.png")
    return Path("in")


def table(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def test_counts_have_a_row_for_each_image_and_a_column_for_each_class(cli, photos):
    cli("detect", photos, "--save", "counts", "--classes", "Dog, person", "--out", "out")
    assert table("out/counts.csv") == [
        ["filename", "frame", "dog", "person", "total"],
        ["in/a/me.jpg", "", "0", "1", "1"],
        ["in/blank.png", "", "0", "0", "0"],
    ]
    assert cli("detect", "example", "--classes", "dog", "--json").json[0]["detections"] == []


def test_crops_are_the_boxes_own_pixels_in_a_folder_for_each_class(cli, photos):
    result = cli("detect", photos, "--save", "crops", "pictures", "--out", "out", "--json")
    x1, y1, x2, y2 = result.json[0]["detections"][0]["box"]
    expected = Image.open(EXAMPLE).crop((int(x1), int(y1), np.ceil(x2), np.ceil(y2)))
    (crop,) = Path("out/crops").rglob("*.*")
    assert crop == Path("out/crops/person/a/me_1.jpg")
    assert np.abs(np.asarray(Image.open(crop), int) - expected).mean() < 3


def test_each_page_of_a_deep_stack_gets_a_result_and_a_well_exposed_picture(cli):
    grey = photo(160, 160).mean(2)
    tifffile.imwrite("stack.tif", np.stack([grey[:, ::-1], grey]).astype(np.uint16) + 30_000)
    result = cli("detect", "stack.tif", "--json", "--out", "out", "--no-captions")
    assert [(line["frame"], line["detections"][0]["name"]) for line in result.json] == [
        (0, "person"),
        (1, "person"),
    ]
    saved = np.asarray(Image.open("out/stack-frame1.jpg").convert("L"))
    assert np.median(np.abs(saved - grey)) < 10


def test_whatever_a_folder_holds_besides_is_named(cli, photos):
    for name in ("a.CR2", "b.cr2", "more.zip"):
        (photos / name).write_bytes(b"PK\3\4")
    blank = Image.new("RGB", (64, 64))
    blank.save(photos / "c.gif", save_all=True, append_images=[Image.new("RGB", (64, 64), "red")])
    result = cli("detect", photos, "--json")
    assert result.code == 0 and len(result.json) == 3
    assert "2 .cr2 files, more.zip" in result.err and "first frame of in/c.gif" in result.err
    assert "zip archive. Unpack it" in cli("detect", photos / "more.zip").err


def test_each_list_of_classes_has_its_own_folder_of_yolo_labels(tmp_path):
    lists = ["cat"], ["dog"], ["cat"], ["owl"], ["dog"]
    folders = [yolo_folder(Places(tmp_path, []), names) for names in lists]
    assert [(tmp_path / f / "classes.txt").read_text().split() for f in folders] == list(lists)
    assert folders[0] == Path() and len(set(folders)) == 3


@pytest.mark.parametrize(
    ("sources", "names"),
    [
        (["C:/in/a/1.jpg", "C:/in/b/1.jpg"], ["a/1.jpg", "b/1.jpg"]),
        (["C:/in/1.jpg", "D:/in/1.jpg"], ["C/in/1.jpg", "D/in/1.jpg"]),
        (["C:/1.jpg", "//nas/photos/1.jpg"], ["C/1.jpg", "nas-photos/1.jpg"]),
    ],
)
def test_sources_on_different_drives_keep_apart(sources, names):
    assert relative_names([*map(PureWindowsPath, sources)]) == [*map(Path, names)]


def test_a_class_name_is_one_folder():
    names = "../up", "a/b", "..", "AUX", "猫 1"
    assert [*map(folder_name, names)] == ["%2E.%2Fup", "a%2Fb", "%2E%2E", "%41UX", "猫 1"]
