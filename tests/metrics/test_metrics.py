import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scenes import detections, sample

from frcnn.data.results import to_results
from frcnn.metrics.mistakes import judge
from frcnn.metrics.recall import coverage
from frcnn.metrics.scores import fitting_limit, score
from frcnn.metrics.thresholds import borrowed_samples

A, B, C = [0, 0, 10, 10], [20, 20, 30, 30], [50, 50, 60, 60]


def test_the_twelve_published_coco_statistics(real_data, cli):
    folder = real_data / "metrics/coco"
    (scores,) = cli(
        "eval", folder / "ground_truth.json", "--detections", folder / "detections.json", "--json"
    ).json
    published = "0.503647 0.696973 0.571667 0.593252 0.557991 0.489363 0.386813 0.593680 0.595353 0.654764 0.603130 0.553744"
    assert list(scores["coco"].values()) == pytest.approx(
        list(map(float, published.split())), abs=1e-6
    )
    assert [scores[key] for key in ("ap", "ap50", "ap75")] == pytest.approx(
        [0.503647, 0.696973, 0.571667], abs=1e-6
    )


def test_the_published_voc_values(real_data):
    folder, classes = real_data / "metrics/voc", {}

    def read(path, columns):
        rows = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
        values = np.array([row[1 : 1 + columns] for row in rows], float).reshape(-1, columns)
        labels = [classes.setdefault(row[0], len(classes)) for row in rows]
        return (
            values[:, -4:] + (0, 0, 1, 1),
            labels,
            values[:, 0],
            ["difficult" in row for row in rows],
        )

    samples, found = [], []
    for path in sorted((folder / "ground-truth").iterdir()):
        boxes, labels, _, difficult = read(path, 4)
        samples.append(sample(boxes, labels, difficult, path.stem))
        boxes, labels, scores, _ = read(folder / "detections" / path.name, 5)
        found.append(detections(boxes, scores, labels))
    scores = score(samples, found, list(classes))
    expected = dict(line.split() for line in (folder / "expected.txt").read_text().splitlines())
    assert {name: f"{100 * own.voc_ap50:.2f}" for name, own in scores.classes.items()} == expected
    assert f"{100 * scores.voc_ap50:.2f}" == "31.05"


@given(st.integers(0, 2**31))
def test_random_scenes_score_as_in_pycocotools(seed):
    """Whole coordinates and coarse scores make ties. There are crowds, and over 100 detections."""
    rng = np.random.default_rng(seed)
    samples, found = [], []
    for id in rng.permutation(5).tolist():
        corners = rng.integers(0, 100, (rng.integers(1, 9), 2))
        boxes = np.hstack([corners, corners + rng.integers(8, 140, corners.shape)])
        labels = rng.integers(0, 2, len(boxes))
        samples.append(sample(boxes, labels, rng.random(len(boxes)) < 0.2, id))
        near = rng.integers(0, len(boxes), rng.choice([0, 10, 250]) if id else 5)
        found.append(
            detections(
                boxes[near] + rng.integers(-3, 4, (len(near), 4)),
                rng.random(len(near)).round(1),
                labels[near] ^ (rng.random(len(near)) < 0.2),
            )
        )

    truth = COCO()
    rows = [
        (s.id, k, b.tolist(), c)
        for s in samples
        for k, b, c in zip(s.labels, s.boxes, s.ignore, strict=True)
    ]
    truth.dataset = {
        "images": [{"id": s.id} for s in samples],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [
            {
                "id": n,
                "image_id": id,
                "category_id": k,
                "bbox": [x, y, r - x, b - y],
                "area": (r - x) * (b - y),
                "iscrowd": int(crowd),
            }
            for n, (id, k, (x, y, r, b), crowd) in enumerate(rows, 1)
        ],
    }
    truth.createIndex()
    oracle = COCOeval(
        truth,
        truth.loadRes(
            [r for s, f in zip(samples, found, strict=True) for r in to_results(s.id, f, [0, 1])]
        ),
        "bbox",
    )
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    ours = [-1 if value is None else value for value in score(samples, found, "ab").coco.values()]
    assert ours == pytest.approx(oracle.stats.tolist(), abs=1e-9)


def test_voc_by_hand_with_a_duplicate_and_a_difficult_object():
    """Hit, ignored, duplicate, hit: precision 1 up to recall 0.5, then 2/3."""
    scores = score(
        [sample([A, B, C], ignore=[0, 0, 1])],
        [detections([A, C, A, B], [0.9, 0.8, 0.7, 0.6])],
        "ab",
    )
    assert scores.voc07_ap50 == pytest.approx((6 + 5 * 2 / 3) / 11)
    assert scores.voc_ap50 == pytest.approx((1 + 2 / 3) / 2)
    assert list(scores.classes) == ["a"]
    assert scores.min_score == pytest.approx(0.3)


def test_a_class_whose_scores_are_all_low_gets_a_low_threshold():
    found = detections([A, C, B, C], [0.9, 0.3, 0.08, 0.03], [0, 0, 1, 1])
    scores = score([sample([A, B], [0, 1])] * 2, [found] * 2, "abc")
    high, low, absent = scores.class_min_scores
    assert 0.35 < high < 0.85 and 0.035 < low < 0.075 and absent == scores.min_score
    assert scores.to_dict()["classes"]["b"]["min_score"] == low


def test_one_well_scored_object_does_not_raise_its_threshold_to_the_edge():
    common = [sample([A])] * 9, [detections([A, C], [0.6, 0.4])] * 9
    rare = sample([B], [1]), detections([B], [0.98], [1])
    scores = score([*common[0], rare[0]], [*common[1], rare[1]], "ab")
    assert scores.class_min_scores == pytest.approx((0.5, 0.5), abs=0.03)


def test_training_images_set_the_threshold_of_a_class_that_val_lacks():
    val, found = [sample([A])] * 10, [detections([A, C], [0.9, 0.3])] * 10
    extra = borrowed_samples([sample([A])] * 30 + [sample([B], [1])] * 30, val, 2)
    assert [s.labels.tolist() for s in extra] == [[1]] * 10
    seen = [detections([B, C], [0.1, 0.04], [1, 1])] * 10
    scores = score(val, found, "ab", borrowed=(extra, seen))
    assert 0.04 < scores.class_min_scores[1] < 0.1
    assert (scores.images, scores.ap, list(scores.classes)) == (10, pytest.approx(1), ["a"])


def test_a_class_that_an_image_was_never_labelled_for_counts_neither_way():
    samples = [sample([A], [1]), replace(sample([B], id=1), unasked=(1,))]
    found = [detections([A], [0.5], [1]), detections([C, B], [0.9, 0.8], [1, 0])]
    assert score(samples, found, "ab").ap == pytest.approx(1)
    assert [j.kind for j in judge(samples[1], found[1])] == ["correct"]
    assert score([samples[0], sample([B], id=1)], found, "ab").ap == pytest.approx(0.75)


def test_no_detections_score_zero_in_valid_json():
    scores = score([sample([A])], [detections([], [])], "ab")
    assert json.loads(json.dumps(scores.to_dict(), allow_nan=False))["ap"] == 0


def test_dense_scenes_are_not_cut_at_100():
    boxes = [[20 * n, 0, 20 * n + 10, 10] for n in range(250)]
    scene = [sample(boxes)], [detections(boxes, np.linspace(1, 0.5, 250))], "ab"
    assert score(*scene, fitting_limit(scene[0])).ap == pytest.approx(1)
    assert score(*scene).ap == pytest.approx(41 / 101)


def test_each_kind_of_mistake():
    truth = sample([A, B, C, [80, 80, 90, 90], [200, 200, 300, 300]], ignore=[0, 0, 0, 0, 1])
    boxes = [A, A, B, [50, 50, 60, 53], [400, 400, 410, 410], [210, 210, 220, 220]]
    kinds = [j.kind for j in judge(truth, detections(boxes, [1] * 6, [0, 0, 1, 0, 0, 0]))]
    assert kinds == ["correct", "duplicate", "confused", "misplaced", "background", "missed"]


def test_recall_counts_objects_and_mabo_classes():
    rows = coverage([sample([A, B, C], [0, 0, 1])], [np.array([A, [50, 50, 60, 54]])], [1, 2])
    assert rows == [(1, pytest.approx(1 / 3), 0.25), (2, pytest.approx(1 / 3), pytest.approx(0.45))]
