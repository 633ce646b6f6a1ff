import re
import shutil

import numpy as np
import pytest
from msgspec.structs import replace
from scenes import detections, sample, voc_xml

import frcnn
from frcnn.metrics.overlap import iou
from frcnn.metrics.scores import score
from frcnn.metrics.suspects import rank_suspects, verdicts
from frcnn.report.evaluation import write_evaluation_report

A, B, C = [10, 10, 60, 60], [100, 100, 160, 160], [300, 300, 400, 400]
CLEAN = sample([A, B], [0, 1]), detections([A, B], [0.9, 0.9], [0, 1])


def suspects(*scenes, known=(0, 1)):
    samples, found = zip(*[CLEAN] * 5, *scenes, strict=True)
    splits = ["val" if own.id == "val" else "train" for own in samples]
    return rank_suspects(samples, found, list(map(verdicts, samples, found)), known, splits)


def test_each_kind_is_named_once_with_its_box():
    wide = [80, 80, 180, 180]
    ranked = suspects(
        (sample([]), detections([C, np.add(C, 3)], [0.9, 0.5], [1, 0])),
        (sample([A], [1]), detections([A, A], [0.8, 0.05], [0, 1])),
        (sample([wide]), detections([B], [0.9])),
        (sample([C]), detections([], [])),
    )
    assert {(s.kind, s.name, s.box, s.better_name, s.better_box) for s in ranked} == {
        ("missing", "b", tuple(C), None, None),
        ("wrong class", "b", tuple(A), "a", None),
        ("loose", "a", tuple(wide), None, tuple(B)),
        ("spurious", "a", tuple(C), None, None),
    }
    assert len(ranked) == 4 and 1 >= ranked[0].score >= ranked[-1].score > 0


def test_a_half_learnt_wrong_label_outranks_a_hard_right_one():
    wrong = sample([A], [1], id="wrong"), detections([A, A], [0.2, 0.1], [0, 1])
    hard = sample([A], [1]), detections([A, A], [0.15, 0.05], [1, 0])
    assert suspects(hard, wrong)[0].sample.id == "wrong"


def test_doubts_count_for_less_on_a_split_that_the_model_knows_less_well():
    found = detections([C, A], [0.9, 0.4])
    ranked = suspects((sample([A], id="val"), found), (sample([A], id="train"), found))
    assert [s.sample.id for s in ranked] == ["train", "val"]


def test_a_dataset_without_any_box_can_have_missing_ones():
    empty, found = sample([]), detections([C], [0.9])
    (only,) = rank_suspects([empty], [found], [verdicts(empty, found)], (0, 1), ["train"])
    assert only.kind == "missing" and only.score > 0.5


def test_what_cannot_be_judged_is_no_suspect():
    assert not suspects(
        (sample([[0, 0, 500, 450]], ignore=[True]), detections([A, B], [0.9, 0.9], [0, 1])),
        (replace(sample([]), unasked=(1,)), detections([C], [0.9], [1])),
        (sample([C], [1]), detections([C], [0.9], [0])),
        known=(0,),
    )


@pytest.fixture(scope="module")
def spoilt(shapes, tmp_path_factory):
    """The shapes with one box deleted and one renamed, and where those are."""
    root = shutil.copytree(shapes, tmp_path_factory.mktemp("spoilt") / "data")
    dataset, planted = frcnn.load_dataset(root), {}
    for kind, own in zip(("missing", "wrong class"), dataset.splits["train"], strict=False):
        labels = [1 - own.labels[0], own.labels[1]]
        rows = [(dataset.classes[k], *box) for k, box in zip(labels, own.boxes, strict=True)]
        text = voc_xml(own.path.name, (own.width, own.height), rows[kind == "missing" :])
        own.path.with_suffix(".xml").write_text(text)
        planted[str(own.path), kind] = own.boxes[:1]
    return root, planted


def test_planted_mistakes_come_first_in_the_json_and_the_page(cli, spoilt, shapes_run, tmp_path):
    (root, planted), page = spoilt, tmp_path / "page.html"
    (printed,) = cli("check", root, "--model", shapes_run.folder, "--json", "--report", page).json
    top = printed["suspects"][:2]
    assert {(s["file"], s["kind"]) for s in top} == set(planted)
    for suspect in top:
        assert set(suspect) == {"file", "kind", "name", "box", "score"}
        assert iou(np.array([suspect["box"]]), planted[suspect["file"], suspect["kind"]]) > 0.5
    assert page.read_text().count("<figure>") == len(printed["suspects"])
    assert frcnn.check(root, model=frcnn.load(shapes_run)).to_dict() == printed
    assert "looks like" in cli("check", root, "--model", shapes_run.folder).out


def test_without_a_model_check_counts_and_prints_nothing(shapes, capsys):
    checkup = frcnn.check(str(shapes))
    assert checkup.splits["val"].boxes == 14 and checkup.verdict is None
    assert "suspects" not in checkup.to_dict() and not capsys.readouterr().out


def test_a_model_of_other_classes_and_a_page_in_the_dataset_are_refused(shapes, starter):
    with pytest.raises(frcnn.FrcnnError, match="none of the dataset's classes"):
        frcnn.check(shapes, model=starter)
    with pytest.raises(frcnn.FrcnnError, match="would change the input"):
        frcnn.check(shapes, report=shapes / "page.html")


def test_the_page_groups_problems_and_links_their_pictures(shapes, tmp_path):
    root = shutil.copytree(shapes, tmp_path / "a #1")
    for number in (0, 1):
        objects = [("<b>box", 5, 5, 40, 40), ("disc", 9, 9, 9, 20)]
        text = voc_xml(f"val{number}.png", (128, 96), objects).replace("<b>", "&lt;b&gt;")
        (root / f"val/val{number}.xml").write_text(text)
    (root / "val/val2.xml").unlink()
    frcnn.check(root, report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    groups = dict(re.findall("<summary>(.*?)</summary>(.*?)</details>", page, re.S))
    assert groups["Bad box: 2"].count("<img") == 2
    assert f'href="{(root / "val/val1.png").as_uri()}"' in groups["Bad box: 2"]
    assert (root / "val/val2.png").as_uri() in groups["Not labelled: 1"]
    assert page.count('<img alt="&lt;b&gt;box"') == 2 and "<b>box" not in page


def test_a_runs_page_states_its_command_and_settings_as_text(tmp_path):
    samples, found, page = [CLEAN[0]], [CLEAN[1]], tmp_path / "page.html"
    told = {"command": "frcnn train '<i>' --epochs 2", "settings": "[recipe]\nepochs = 2"}
    write_evaluation_report(page, "data", score(samples, found, "ab"), samples, found, **told)
    assert "&lt;i&gt;&#39; --epochs 2" in page.read_text() and told["settings"] in page.read_text()
