import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from data.writers import contents
from PIL import Image

import frcnn
from frcnn.cli import COMMANDS
from frcnn.media.image import EXAMPLE


def test_help_answers_without_torch_or_numpy(python):
    script = f"""
import contextlib, sys
from frcnn.cli import main
for command in [[], *([name] for name in {COMMANDS!r})]:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
assert not {{"torch", "numpy"}} & set(sys.modules)
"""
    assert python("-c", script).count("usage: frcnn") == len(COMMANDS) + 1
    assert "--learning-rate" in python("-m", "frcnn", "train", "--help")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["detect", "example", "--min-scor", "1"], "Did you mean --min-score?"),
        (["detcet"], "detect"),
        (["detect", "nowhere.jpg"], "nowhere.jpg does not exist"),
        (["detect", "example", "--model", "nowhere"], "nowhere does not exist"),
        (["detect", "example", "--model", EXAMPLE], "damaged"),
        (["detect", "example", "--min-score", "50"], "between 0 and 1"),
        (["detect", "example", "--device", "cuda:99"], "not available"),
        (["detect", "example", "--tile", "3"], "too small"),
        (["detect", "example", "--classes", "persn"], "Did you mean person?"),
        (["detect", "example", "--track"], "need a video"),
        (["detect", "example", "--line", "1,2,3"], "four numbers"),
        (["train", "nowhere"], "nowhere does not exist"),
        (["train", "nowhere", "--epochs", "0"], "--epochs 0"),
        (["train", "nowhere", "--preset", "huge"], "nano"),
        (["train", "nowhere", "--resume"], "no run to resume"),
        (["eval", "."], "no known labels"),
        (["export", "--out", "model.txt"], ".onnx or .xml"),
    ],
)
def test_bad_input_gives_one_line_and_a_non_zero_exit(cli, arguments, cause):
    result = cli(*arguments)
    assert result.code and not result.out and len(result.err.splitlines()) == 1
    assert cause in result.err


def test_a_misspelt_setting_in_a_file_is_named(cli, shapes):
    Path("settings.toml").write_text("[model.head]\nwidht = 3\n")
    assert "`widht`" in cli("train", shapes, "--config", "settings.toml").err


def test_detect_prints_and_saves_without_overwriting(cli):
    assert "1 person" in cli("detect", "example").out
    cli("detect", "example")
    assert sorted(path.name for path in Path("runs/detect").iterdir()) == [
        "example-2.jpg",
        "example.jpg",
    ]
    assert Image.open("runs/detect/example.jpg").size == (512, 512)


def test_one_bad_image_is_named_and_namesakes_both_survive(cli):
    for folder in ("in/a", "in/b"):
        Path(folder).mkdir(parents=True)
        shutil.copy(EXAMPLE, f"{folder}/same.JPG")
    Path("in/a/broken.png").write_text("not a picture")
    result = cli("detect", "in", "--json", "--out", "out")
    assert result.code == 1 and "broken.png" in result.err
    assert [line["source"] for line in result.json] == ["in/a/same.JPG", "in/b/same.JPG"]
    assert list(result.json[0]) == ["source", "width", "height", "detections"]
    assert list(result.json[0]["detections"][0]) == ["name", "score", "box"]
    assert Path("out/a/same.JPG").exists() and Path("out/b/same.JPG").exists()


def test_every_saved_format_holds_the_same_detections(cli):
    Path("in").mkdir()
    shutil.copy(EXAMPLE, "in/me.jpg")
    (line,) = cli(
        "detect", "in", "--json", "--out", "out", "--save", "jsonl", "csv", "coco", "voc", "yolo"
    ).json
    assert json.loads(Path("out/detections.jsonl").read_text()) == line
    for format in ("voc", "yolo", "csv"):
        ((_, size, boxes),) = contents(frcnn.load_dataset("out", images="in", format=format))
        assert size == (512, 512) and [name for name, *_ in boxes] == [
            d["name"] for d in line["detections"]
        ]
        np.testing.assert_allclose(
            [box for _, *box in boxes], [d["box"] for d in line["detections"]], atol=0.51
        )
    scores = cli(
        "eval",
        "out",
        "--format",
        "yolo",
        "--images",
        "in",
        "--split",
        "all",
        "--detections",
        "out/detections.json",
        "--json",
    )
    assert scores.json[0]["ap"] == pytest.approx(1)


def test_names_stay_text_in_a_spreadsheet(cli):
    shutil.copy(EXAMPLE, "=1+1.jpg")
    cli("detect", "=1+1.jpg", "--save", "csv")
    assert (
        next(csv.DictReader(Path("runs/detect/detections.csv").read_text().splitlines()))[
            "filename"
        ]
        == "'=1+1.jpg"
    )


def test_eval_reports_and_its_saved_detections_score_the_same(cli, shapes, shapes_run):
    options = "--report", "report.html", "--save-detections", "found.json", "--json"
    (scores,) = cli("eval", shapes, "--model", shapes_run.folder, *options).json
    assert {"ap", "ap50", "ap75", "voc07_ap50", "voc_ap50"} < scores.keys() and scores[
        "classes"
    ].keys() == {"box", "disc"}
    assert cli("eval", shapes, "--detections", "found.json", "--json").json[0][
        "ap"
    ] == pytest.approx(scores["ap"])
    assert "suggested threshold" in Path("report.html").read_text()
    assert "up to 100 detections" in cli("eval", shapes, "--detections", "found.json").out
    assert (
        "check --split" in cli("eval", shapes, "--detections", "found.json", "--split", "train").err
    )
    assert "none of the dataset's classes" in cli("eval", shapes).err


def test_propose_reports_coverage_from_search_and_from_an_rpn(cli, shapes, shapes_run):
    for source in ([], ["--model", shapes_run.folder]):
        (report,) = cli(
            "propose", shapes, "--split", "val", "--count", "100", "--json", *source
        ).json
        assert [row["proposals"] for row in report["coverage"]] == [10, 50, 100]
        assert report["coverage"][-1]["recall"] > 0.9
    assert cli("propose", EXAMPLE, "--out", "one.jsonl").code == 0
    assert "person" in cli("detect", "example", "--proposals", "one.jsonl").out


def test_explain_draws_six_panels_and_compress_saves_an_ordinary_model(cli):
    assert cli("explain", "example").code == 0
    assert Image.open("runs/explain/example.png").size == (1488, 1044)
    assert cli("compress", "--out", "small.safetensors", "--ranks", "256", "256").code == 0
    assert frcnn.load("small.safetensors")(EXAMPLE).names[0] == "person"


def test_nothing_follows_an_error_when_triton_is_loaded(tmp_path):
    pytest.importorskip("triton")
    code = "import triton, frcnn.cli; frcnn.cli.main(['check', 'missing'])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=tmp_path)
    assert done.stderr.startswith(b"frcnn: ") and len(done.stderr.splitlines()) == 1
