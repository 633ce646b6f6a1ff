import base64
import tempfile
from pathlib import Path

import numpy as np
import pytest
from data.writers import (
    PETS,
    WRITERS,
    coco_content,
    contents,
    faults,
    label_files,
    messages,
    put,
    put_image,
    write,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import voc_xml

from frcnn import load_dataset
from frcnn.errors import DataError

every_format = pytest.mark.parametrize("format", WRITERS)
names = st.sampled_from(["cat", "no", "1", "traffic light", "a&b <c>", "猫", 'say "hi", ok'])
quarters = st.lists(st.integers(8, 160), min_size=2, max_size=2, unique=True).map(sorted)
objects = st.builds(
    lambda n, x, y: (n, x[0] / 4, y[0] / 4, x[1] / 4, y[1] / 4), names, quarters, quarters
)
images = st.tuples(
    st.tuples(st.integers(40, 90), st.integers(40, 90)), st.lists(objects, max_size=4)
)
datasets = st.lists(images, min_size=1, max_size=4).map(
    lambda found: [(f"写真 {n}.v2.png", *image) for n, image in enumerate(found)]
)


def boxes_of(root, **options):
    return [item for *_, found in contents(load_dataset(root, **options)) for item in found]


@every_format
@settings(max_examples=12)
@given(datasets)
def test_random_datasets_survive_each_format(format, dataset):
    with tempfile.TemporaryDirectory() as folder:
        loaded = load_dataset(write(Path(folder), format, dataset))
    assert (loaded.format, faults(loaded), contents(loaded)) == (format, [], dataset)


@every_format
@settings(max_examples=80)
@given(st.data())
def test_mutated_label_files_only_ever_raise_our_own_error(format, data):
    junk = [
        b"",
        b"\0",
        b"\xff",
        b"-",
        b"1e999",
        b"NaN",
        b"null",
        b"[",
        b"]",
        b"{",
        b'"',
        b"<",
        b",",
        b"\n",
        b" ",
        b":",
        b"9" * 30,
        b"../",
    ]
    with tempfile.TemporaryDirectory() as folder:
        file = data.draw(st.sampled_from(label_files(write(Path(folder), format))))
        content = file.read_bytes()
        for _ in range(data.draw(st.integers(1, 3))):
            start = data.draw(st.integers(0, len(content)))
            content = (
                content[:start]
                + data.draw(st.sampled_from(junk))
                + content[start + data.draw(st.integers(0, 6)) :]
            )
        file.write_bytes(content)
        try:
            loaded = load_dataset(folder)
        except DataError:
            return
    for sample in (sample for split in loaded.splits.values() for sample in split):
        assert (sample.boxes[:, 2:] > sample.boxes[:, :2]).all()
        assert (sample.boxes >= 0).all() and (
            sample.boxes[:, 2:] <= (sample.width, sample.height)
        ).all()


@every_format
@pytest.mark.parametrize(
    "save",
    [
        lambda t: "\ufeff" + t,
        lambda t: t.replace("\n", "\r\n"),
        lambda t: t.replace("\n", "\r"),
        lambda t: "\n" + t.replace("\n", "\n\n"),
        str.rstrip,
    ],
    ids=["bom", "crlf", "cr", "blank-rows", "no-last-newline"],
)
def test_ordinary_ways_of_saving_change_nothing(tmp_path, format, save):
    for file in label_files(write(tmp_path, format)):
        file.write_bytes(save(file.read_text()).encode())
    assert contents(load_dataset(tmp_path)) == PETS


@pytest.mark.parametrize(
    "save",
    [
        lambda t: t.replace(",", ";").replace(".5", ",5").replace(".25", ",25"),
        lambda t: t.replace(",", "\t"),
        lambda t: t.replace(",", ", "),
        lambda t: t.replace("filename", "File Name").replace("xm", "XM").replace("class", "Label"),
        lambda t: "My pets, 2024\n,,,\n" + t + ",,,,,,,\n",
    ],
    ids=["semicolons", "tabs", "spaces", "header-case", "title-row"],
)
def test_spreadsheet_habits_change_nothing(tmp_path, save):
    (file,) = label_files(write(tmp_path, "csv"))
    file.write_text(save(file.read_text()))
    assert contents(load_dataset(tmp_path)) == PETS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a.jpg,1,2,30,40,7\n", "needs a header row"),
        (
            "filename;class;xmin;ymin;xmax;ymax\na.jpg;cat;1;2;1,234;40\n",
            "line 2: '1,234' could hold",
        ),
        ("filename,class,xmin,ymin,xmax,ymax\na.jpg,cat,1,5,2,30,40\n", "line 2 has more values"),
        (
            "filename,class,xmin,ymin,xmax,ymax\n\na.jpg,cat,one,2,30,40\n",
            "line 3, xmin: 'one' is not",
        ),
    ],
)
def test_unclear_tables_name_the_cause(tmp_path, content, cause):
    put(write(tmp_path, "csv") / "boxes.csv", content)
    with pytest.raises(DataError, match=cause):
        load_dataset(tmp_path)


def test_the_five_published_formats_hold_the_same_273_boxes(real_data):
    found = [
        contents(load_dataset(real_data / "formats", format=f))
        for f in ("voc", "coco", "yolo", "cvat", "labelme")
    ]
    assert sum(len(boxes) for *_, boxes in found[0]) == 273
    for other in found[1:]:
        for (name, size, boxes), theirs in zip(found[0], other, strict=True):
            # LabelMe's files hold their images, so they stand for them.
            assert Path(name).stem == Path(theirs[0]).stem
            assert (size, len(boxes)) == (theirs[1], len(theirs[2]))
            for label, *box in boxes:
                assert any(
                    label == n and np.abs(np.subtract(box, b)).max() <= 1 for n, *b in theirs[2]
                )


def test_real_datasets_load_as_they_stand(real_data):
    aquarium, bccd = load_dataset(real_data / "aquarium"), load_dataset(real_data / "bccd")
    assert {name: len(split) for name, split in aquarium.splits.items()} == {
        "train": 448,
        "val": 127,
    }
    assert [len(split) for split in bccd.splits.values()] == [205, 87, 72]
    assert [file.stem for file, text in bccd.problems if "zero size" in text] == [
        "BloodImage_00338",
        "BloodImage_00343",
    ]


@every_format
def test_classes_are_in_order_whichever_comes_first(tmp_path, format):
    images = [("a.jpg", (80, 60), [("dog", 1, 1, 9, 9), ("cat", 2, 2, 8, 8)])]
    dataset = load_dataset(write(tmp_path, format, images))
    assert (dataset.classes, contents(dataset)) == (("cat", "dog"), images)


def test_two_readings_are_both_named_with_the_flag_that_chooses(tmp_path):
    write(write(tmp_path, "voc"), "coco")
    with pytest.raises(DataError, match=r"voc.*coco.*--format"):
        load_dataset(tmp_path)
    assert contents(load_dataset(tmp_path, format="coco")) == PETS


def test_voc_lists_parts_and_difficult_objects(tmp_path):
    write(tmp_path, "voc")
    part = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part><bndbox>"
    put(
        tmp_path / "Annotations/a.xml",
        voc_xml("wrong.png", (0, 0), [("cat", 4, 5, 40, 30, 1)]).replace("<bndbox>", part),
    )
    for name, text in {
        "train": "a\nc\n",
        "val": "b\n",
        "trainval": "a\nb\nc\n",
        "cat_test": "a 1\n",
    }.items():
        put(tmp_path / f"ImageSets/Main/{name}.txt", text)
    dataset = load_dataset(tmp_path)
    assert {name: [s.id for s in split] for name, split in dataset.splits.items()} == {
        "train": ["a", "c"],
        "val": ["b"],
    }
    assert dataset.splits["train"][0].ignore.tolist() == [True]
    assert dataset.classes == ("cat", "dog")


def test_roboflow_coco_drops_the_parent_and_joins_classes_by_name(tmp_path):
    for split, ids in (("train", (1, 2, 7)), ("valid", ("x", 2**40, 0))):
        categories = [
            {"id": id, "name": n, "supercategory": "pets"}
            for id, n in zip(ids, ("cat", "dog", "emu"), strict=True)
        ]
        content = {
            "categories": [
                {"id": 99, "name": "pets", "supercategory": "none"},
                *categories[:: 1 if split == "train" else -1],
            ],
            "images": [{"id": ids[1], "file_name": "a.jpg", "width": 80, "height": 60}],
            "annotations": [
                {
                    "image_id": str(ids[1]),
                    "category_id": ids[1],
                    "bbox": [1, 2, 30, 40],
                    "iscrowd": "0",
                },
                {
                    "image_id": ids[1],
                    "category_id": ids[0],
                    "segmentation": [[5, 5, 20, 9, 8, 30]],
                    "iscrowd": 1,
                },
            ],
        }
        put(tmp_path / split / "_annotations.coco.json", content)
        put_image(tmp_path / split / "a.jpg", (80, 60))
    dataset = load_dataset(tmp_path)
    (val,) = dataset.splits["val"]
    assert (dataset.classes, dataset.class_ids("val")) == (("cat", "dog", "emu"), ["x", 2**40, 0])
    assert (val.id, val.path.parent.name, val.labels.tolist(), val.ignore.tolist()) == (
        2**40,
        "valid",
        [1, 0],
        [False, True],
    )
    assert val.boxes[1].tolist() == [5, 5, 20, 30]


def test_coco_orphans_and_shared_ids_are_reported(tmp_path):
    content = coco_content(PETS)
    content["annotations"].append({"image_id": 55, "category_id": 0, "bbox": [1, 1, 5, 5]})
    content["images"][2]["id"] = 1
    put(write(tmp_path, "coco") / "annotations/instances.json", content)
    dataset = load_dataset(tmp_path)
    assert "annotation 4 has the image id 55" in messages(dataset)
    assert "'b.jpg' and 'c.jpg' share the image id 1" in messages(dataset)
    assert contents(dataset) == PETS[:1]


def test_yolo_rows_may_mix_boxes_polygons_scores_and_separators(tmp_path):
    rows = "0 .5 .5 .5 .5\n1 0.1 0.1 0.5 0.2 0.3 0.9\n0 0,5 0,5 0,5 0,5 0,9\n1;0,5;0,5;0,5;0,5\n0,0.5,0.5,0.5,0.5\n"
    put(write(tmp_path, "yolo", PETS[:1]) / "labels/a.txt", rows)
    middle = 20, 15, 60, 45
    assert boxes_of(tmp_path) == [
        ("cat", *middle),
        ("dog", 8, 6, 40, 54),
        ("cat", *middle),
        ("dog", *middle),
        ("cat", *middle),
    ]


def test_a_heading_in_a_class_list_does_not_shift_the_classes(tmp_path):
    (write(tmp_path, "yolo") / "data.yaml").unlink()
    put(tmp_path / "classes.txt", "# pets\n\ncat\ndog\n")
    assert contents(load_dataset(tmp_path)) == PETS
    put(tmp_path / "classes.txt", "Classes\ncat\ndog\n")
    with pytest.raises(DataError, match="heading"):
        load_dataset(tmp_path)


def test_yolo_poses_names_and_downloads(tmp_path):
    put(write(tmp_path, "yolo", PETS[:1]) / "labels/a.txt", "1 .5 .5 .5 .5 .1 .1 .9 .9\n")
    put(
        tmp_path / "data.yaml",
        f"names: {{0: 1, 1: no}}\nkpt_shape: [2, 2]\ndownload: touch {tmp_path}/ran\n",
    )
    assert boxes_of(tmp_path) == [("no", 20, 15, 60, 45)]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("folders", "files"),
    [
        (
            ("images/{}", "labels/{}"),
            {
                "data.yaml": "path: /far/away\ntrain: images/day\nvalidation: [images/night]\nnames: [cat]"
            },
        ),
        (
            ("{}/images", "{}/labels"),
            {
                "d.yml": "train: C:\\set\\day\\images\nval: ../night/images\ntest: gone\nnames: [cat]"
            },
        ),
        (
            ("{}", "{}"),
            {"obj.names": "cat", "train.txt": "data/day/a.jpg", "valid.txt": "data/night/a.jpg"},
        ),
        (
            ("images/{}", "labels/{}"),
            {
                "data.yaml": "train: t.txt\nval: v.txt\nnames: [cat]",
                "t.txt": "./images/day/a.jpg",
                "v.txt": "./images/night/a.jpg",
            },
        ),
    ],
)
def test_yolo_layouts_with_any_folder_names(tmp_path, folders, files):
    for place, width in (("day", 40), ("night", 80)):
        put_image(tmp_path / folders[0].format(place) / "a.jpg", (width, 40))
        put(tmp_path / folders[1].format(place) / "a.txt", f"0 .5 .5 {width / 100} .5")
    for name, text in files.items():
        put(tmp_path / name, text)
    splits = load_dataset(tmp_path).splits
    widths = {
        name: [round(float(s.boxes[0, 2] - s.boxes[0, 0])) for s in split]
        for name, split in splits.items()
    }
    assert widths == {"train": [16], "val": [64]}


def test_labelme_circles_groups_points_and_embedded_images(tmp_path):
    put_image(tmp_path / "a.png", (80, 60))
    shapes = [
        {"label": "ball", "points": [[20, 20], [23, 24]], "shape_type": "circle"},
        {"label": "cat", "points": [[1, 1], [9, 2], [5, 8]], "group_id": 1},
        {"label": "cat", "points": [[30, 30], [40, 50]], "shape_type": "rectangle", "group_id": 1},
        {"label": "nose", "points": [[3, 3]], "shape_type": "point"},
        {"label": " ", "points": [[5, 5], [9, 9]], "shape_type": "rectangle"},
    ]
    data = base64.b64encode((tmp_path / "a.png").read_bytes()).decode()
    put(tmp_path / "set/a.json", {"shapes": shapes, "imagePath": "gone.png", "imageData": data})
    dataset = load_dataset(tmp_path / "set")
    assert boxes_of(tmp_path / "set") == [("ball", 15, 15, 25, 25), ("cat", 1, 1, 40, 50)]
    assert "shape 4 is a point" in messages(dataset) and "shape 5 has no label" in messages(dataset)
    assert dataset.splits["train"][0].read().size == (80, 60)


def test_cvat_turns_boxes_about_their_centre_and_refuses_tracks(tmp_path):
    file = (
        write(tmp_path, "cvat", [("a.jpg", (80, 60), [("cat", 20, 25, 60, 35)])])
        / "annotations.xml"
    )
    put(file, file.read_text().replace("<box", '<tag label="day"/><box rotation="90"'))
    assert boxes_of(tmp_path) == [("cat", 35, 10, 45, 50)]
    put(file, '<annotations><track label="cat"/></annotations>')
    with pytest.raises(DataError, match="video tracks"):
        load_dataset(tmp_path)


def test_label_studio_turns_about_the_corner_and_skips_what_is_not_ground_truth(tmp_path):
    write(tmp_path, "label-studio")
    shape = {"x": 50, "y": 10, "width": 25, "height": 50, "rotation": 90}
    size = {"original_width": 80, "original_height": 60}
    results = [
        {"id": "r", "type": "rectangle", "value": shape, **size},
        {"id": "r", "type": "labels", "value": {"labels": ["cat"]}},
    ]
    tasks = [
        {
            "data": {"img": "/data/local-files/?d=pets%2Fa.jpg"},
            "annotations": [{"result": results}],
        },
        {
            "data": {"img": "https://example.com/b.jpg"},
            "annotations": [{"was_cancelled": True}],
            "predictions": [{"result": results}],
        },
    ]
    put(tmp_path / "export.json", tasks)
    assert boxes_of(tmp_path) == [("cat", 10, 6, 40, 26)]
    assert load_dataset(tmp_path).unlabelled == {"train": 2}
    put(
        tmp_path / "export.json",
        [{"image": "a.jpg", "label": [shape | size | {"rectanglelabels": ["cat"]}]}],
    )
    assert boxes_of(tmp_path) == [("cat", 10, 6, 40, 26)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xml", '<!DOCTYPE a [<!ENTITY x "y">]><annotations>&x;</annotations>', "entities"),
        ("a.xml", "<annotations>" + "<a>" * 10_000, "limit of 64 levels"),
        ("a.xml", "<annotations>\n<image>\n</annotations>", "line 3"),
        ("a.json", '{"images": [], "x": ' + "[" * 100_000, "nested beyond"),
        ("a.json", '{"images": [],\n"annotations": [}', "line 2"),
        ("a.json", '{"images": [{"id": []}], "categories": []}', r"images\[0\].id"),
        (
            "a.yaml",
            "names: &a [x]\n" + "".join(f"k{n}: [*a, *a]\n" for n in range(99)),
            "16 aliases",
        ),
        ("a.yaml", "names: " + "[" * 10_000, "64 levels"),
    ],
    ids=range(8),
)
def test_hostile_and_malformed_files_are_refused_by_name(tmp_path, name, content, cause):
    put(tmp_path / name, content)
    with pytest.raises(DataError, match=f"{name}.*{cause}"):
        load_dataset(tmp_path)
