"""Each tool's own ways, and the formats that are only read."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from data.writers import PETS, coco_content, contents, messages, put, put_image, write
from scenes import detections, voc_xml

from frcnn import FrcnnError, evaluate, load_dataset
from frcnn.data import images
from frcnn.data.results import to_results
from frcnn.data.sample import Sample
from frcnn.data.writer import write_dataset
from frcnn.inference.predictions import outside_ignored
from frcnn.media.image import EXAMPLE, read_image

ONE = [("a.jpg", (80, 60), [("cat", 20, 15, 60, 45)]), ("b.jpg", (80, 60), [])]
CENTRED = {"label": "cat", "coordinates": {"x": 40, "y": 30, "width": 40, "height": 30}}
KITTI = "cat 0.00 0 -1.58 20 15 60 45 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59\n"


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def pictures(root, files):
    for name in ("a.jpg", "b.jpg"):
        put_image(root / name, (80, 60))
    for name, content in files.items():
        put(root / name, content)
    return load_dataset(root)


@pytest.mark.parametrize(
    ("format", "files"),
    [
        ("createml", {"x.json": [{"image": "a.jpg", "annotations": [CENTRED]}, {"image": "b.jpg", "annotations": []}]}),
        ("createml", {"a.json": [{"imagefilename": "a.jpg", "annotation": [CENTRED]}], "b.json": [{"image": "b.jpg", "annotations": []}]}),
        ("kitti", {"label_2/a.txt": KITTI, "label_2/b.txt": "", "calib/a.txt": "P0: " + "1.0 " * 12}),
        ("hugging-face", {"metadata.jsonl": lines({"file_name": "a.jpg", "objects": {"bbox": [[20, 15, 40, 30]], "categories": [0]}}, {"file_name": "b.jpg", "objects": {"bbox": [], "categories": []}}), "classes.txt": "cat"}),
        ("hugging-face", {"metadata.jsonl": lines({"file_name": "a.jpg", "objects": [{"bbox": [20, 15, 60, 45], "area": 1200, "label": "cat"}]}, {"file_name": "b.jpg", "objects": None})}),
        ("csv", {"x.csv": "b.jpg,,,,,\n/data/a.jpg,20,15,60,45,cat\n", "classes.csv": "cat,0\n"}),
        ("csv", {"x.csv": "a.jpg;80;60;cat;20;15;60;45\nb.jpg\n"}),
        ("csv", {"x.csv": "cat,20,15,40,30,a.jpg,80,60\n,,,,,b.jpg,80,60\n"}),
        ("csv", {"x.csv": "image_path,xmin,ymin,xmax,ymax,label\na.jpg,20,15,60,45,cat\nb.jpg,0,0,0,0,Tree\n"}),
        ("csv", {"x.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax\na,/m/01yrx,.25,.75,.25,.75\nb\n", "class-descriptions.csv": "/m/01yrx,cat\n"}),
        ("csv", {"x.csv": "file,width,height,class,x1,y1,x2,y2\na.jpg,40,30,cat,20,15,60,45\nb.jpg\n"}),
        ("voc", {"a.xml": voc_xml(*ONE[0]).replace("<object>", "<objects><object>").replace("</object>", "</object></objects>"), "b.xml": voc_xml(*ONE[1])}),
    ],
)  # fmt: skip
def test_other_tools_files_hold_the_same_box(tmp_path, format, files):
    dataset = pictures(tmp_path, files)
    assert (dataset.format, dataset.classes, contents(dataset)) == (format, ("cat",), ONE)
    assert not dataset.problems


def test_a_box_of_the_images_full_width_keeps_the_stated_size(tmp_path):
    table = "file,width,height,class,x1,y1,x2,y2\na.jpg,160,120,cat,0,10,160,40\n"
    assert contents(pictures(tmp_path, {"x.csv": table}))[0][2] == [("cat", 0, 5, 80, 20)]


def test_a_region_without_a_class_is_ignored_for_every_class(tmp_path):
    hidden = KITTI.replace("cat", "DontCare").replace("20 15 60 45", "0 0 80 60")
    dataset = pictures(tmp_path, {"a.txt": KITTI + hidden, "b.txt": KITTI.replace("cat", "dog")})
    sample = dataset.samples[0]
    assert (dataset.classes, sample.ignore.tolist()) == (("cat", "dog"), [False, True])
    found = detections(
        [[20, 15, 60, 45], [1, 1, 9, 9], [70, 50, 200, 200]], [0.9, 0.8, 0.7], [0, 1, 1]
    )
    assert outside_ignored(sample, found).boxes[:, 0].tolist() == [20, 70]


def test_labelme_reserves_a_label_and_points_alone_are_not_background(tmp_path):
    def file(name, *shapes):
        drawn = [{"label": n, "shape_type": t, "points": [[1, 1], [9, 9]]} for n, t in shapes]
        return {"shapes": drawn, "imagePath": name}

    boxes = file("a.jpg", ("cat", "rectangle"), ("__ignore__", "rectangle"))
    dataset = pictures(tmp_path, {"a.json": boxes, "b.json": file("b.jpg", ("cat", "line"))})
    assert (dataset.classes, [s.ignore.tolist() for s in dataset.samples]) == (
        ("cat",),
        [[False, True]],
    )


def test_nothing_in_a_folder_is_skipped_in_silence(tmp_path):
    files = {f"{task}_train.json": coco_content(ONE) for task in ("instances", "stuff", "captions")}
    files |= {"via.json": {"regions": []}, "scan.dcm": "", "clip.mp4": "", "more.zip": ""}
    put_image(tmp_path / "new/c.jpg", (8, 8))
    dataset = pictures(tmp_path, files)
    assert contents(dataset) == ONE
    assert {p.file.name for p in dataset.problems if p.kind == "skipped file"} == {
        "c.jpg",
        *files,
    } - {"instances_train.json"}


def test_empty_label_files_are_blamed(tmp_path):
    dataset = pictures(tmp_path, {"a.txt": "", "b.txt": "", "obj.names": "cat"})
    assert len(dataset.samples) == 2 and "holds no boxes" in messages(dataset)


def test_repeated_boxes_and_misspelt_classes_name_their_files(tmp_path):
    usual = [(name, n, 1, 30, 30) for n in range(8) for name in ("person", "RBC", "class1")]
    odd = [(name, 1, 1, 9, 9) for name in ("preson", "rbc", "WBC", "class2", "person", "person")]
    files = {"a.xml": voc_xml("", (80, 60), usual), "b.xml": voc_xml("", (80, 60), odd)}
    problems = pictures(tmp_path, files).problems
    assert {(p.file.name, p.image.name) for p in problems} == {("b.xml", "b.jpg")}
    assert [p.kind for p in problems] == ["repeated box", "class name", "class name"]
    assert "'preson' (1 in all) may be a misspelling of 'person'" in " ".join(
        p.message for p in problems
    )


def test_a_zip_reads_as_its_folder_with_or_without_a_cache(tmp_path, monkeypatch):
    archive = shutil.make_archive(tmp_path / "pets", "zip", write(tmp_path / "set", "yolo"))
    first = load_dataset(archive)
    first.samples[0].path.unlink()
    assert contents(first) == contents(load_dataset(archive)) == PETS
    monkeypatch.setenv("FRCNN_CACHE", archive)
    assert contents(load_dataset(archive)) == PETS
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr("../outside.txt", "")
    put(tmp_path / "text.zip", "no zip")
    for path, cause in ((archive, "outside"), (tmp_path / "text.zip", "not a zip")):
        with pytest.raises(FrcnnError, match=cause):
            load_dataset(path)


def test_an_unchanged_image_is_decoded_once(tmp_path, monkeypatch):
    monkeypatch.setenv("FRCNN_CACHE", str(tmp_path / "cache"))
    decoded, real = [], images.examine
    monkeypatch.setattr(images, "examine", lambda path: decoded.append(path.name) or real(path))
    root = write(tmp_path / "set", "yolo")
    assert (
        contents(load_dataset(root)) == contents(load_dataset(root)) == PETS and len(decoded) == 3
    )
    put_image(root / "images/c.jpg", (32, 32))
    assert load_dataset(root).samples[2].width == 32 and decoded[3:] == ["c.jpg"]
    (file,) = (tmp_path / "cache/images").iterdir()
    file.write_bytes(file.read_bytes()[:-9] + bytes(9))
    assert load_dataset(root).samples[2].width == 32 and len(decoded) == 7


@pytest.mark.parametrize("suffix", ["json", "jsonl", "csv"])
def test_saved_detections_go_by_names_and_never_to_a_namesake(tmp_path, suffix):
    boxes = {
        "train/1.png": [1, 1, 20, 20],
        "train/2.png": [30, 30, 50, 50],
        "val/1.png": [9, 9, 40, 40],
    }
    for split in ("train", "val"):
        names = [
            (
                f"{n}.png",
                (640, 480),
                [("cat", *boxes.get(f"{split}/{n}.png", boxes["train/2.png"]))],
            )
            for n in (2, 1)
        ]
        put(tmp_path / "set" / split / "x.json", coco_content(names))
    found = {
        name: detections([box, box], [0.9, 0.8], [1, 0], ("emu", "cat"))
        for name, box in boxes.items()
    }
    saved = {
        "json": [r for name, each in found.items() for r in to_results(1, each, [1, 2], name)],
        "jsonl": lines(*({"source": f"set/{n}", **each.to_dict()} for n, each in found.items())),
        "csv": "filename,class,score,xmin,ymin,xmax,ymax\n"
        + "".join(f"set/{name},cat,0.9,{str(box)[1:-1]}\n" for name, box in boxes.items()),
    }
    put(file := tmp_path / f"detections.{suffix}", saved[suffix])
    assert np.isclose(evaluate(None, tmp_path / "set", detections=file).voc_ap50, 0.5)
    assert (
        evaluate(None, tmp_path / "set", detections=file, split="train", classes="pet=cat").ap == 1
    )


def test_whatever_detect_saves_reads_back(cli, tmp_path, starter):
    photos = tmp_path / "photos"
    photos.mkdir()
    shutil.copy(EXAMPLE, photos / "0002.jpg")
    read_image(EXAMPLE).rotate(10).save(photos / "0001.jpg")
    truth = [
        Sample.drafted(path, starter(path, 0.2)) for path in sorted(photos.iterdir(), reverse=True)
    ]
    write_dataset(tmp_path / "truth", "coco", starter.classes, {"val": truth})
    names = sorted(starter.classes[label] for sample in truth for label in sample.labels)
    for kind, file in {
        "coco": "detections.json",
        "csv": "detections.csv",
        "jsonl": "detections.jsonl",
        "voc": "",
        "yolo": "",
    }.items():
        assert cli("detect", photos, "--min-score", 0.2, "--save", kind, "--out", kind).code == 0
        saved = load_dataset(kind, images=photos)
        assert sorted(name for *_, found in contents(saved) for name, *_ in found) == names
        result = cli("eval", tmp_path / "truth", "--detections", f"{kind}/{file}", "--json")
        assert "scored boxes" in result.err if kind == "yolo" else result.json[0]["ap50"] == 1
