"""Thresholds, and counts that reach a model's limits."""

import copy

import numpy as np
import pytest
from scenes import photo

import frcnn
from frcnn.config import override
from frcnn.inference.engines.protocol import Output
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.inference.inputs import prepare
from frcnn.presets import PRESETS

IMAGE = photo(64, 64)


class Fixed:
    """An engine that finds objects with these scores, as far as its limits allow."""

    classes, held_out, batch_size, spacing = ("a", "b"), None, 1, 1.0

    def __init__(self, scores, config=PRESETS["nano"].model, runs=None):
        self.scores, self.config = np.float32(scores), config
        self.runs = [] if runs is None else runs

    def run(self, inputs, min_score):
        self.runs.append(self.config)
        limit = min(self.config.rpn.test_top[1] // 2, self.config.head.max_detections)
        rows = np.flatnonzero(self.scores > min_score)[:limit]
        boxes = self.spacing * rows[:, None] + [0, 0, 1, 1]
        return [Output(boxes, self.scores[rows], rows % 2)] * len(inputs)


class Adjustable(Fixed):
    def with_limits(self, config):
        return Adjustable(self.scores, config, self.runs)


@pytest.mark.parametrize("count", [0, 24, 60, 150, 3000])
@pytest.mark.parametrize("min_score", [None, 0.0, 0.8])
def test_a_count_is_not_cut_and_only_a_crowd_runs_again(count, min_score, capsys):
    detector = frcnn.Detector(Adjustable([0.9] * count))
    assert len(detector(IMAGE, min_score)) == count and not capsys.readouterr().err
    assert (len(detector.engine.runs) > 1) == (count > 24)


def test_a_pile_of_guesses_is_no_crowd():
    detector = frcnn.Detector(Adjustable([0.9] * 150))
    detector.engine.spacing = 0.1
    assert len(detector(IMAGE)) == 50


def test_scoring_keeps_the_model_s_limits():
    detector = frcnn.Detector(Adjustable([0.9] * 150))
    assert [len(found) for _, found in detector.stream([IMAGE], widen=False)] == [50]


def test_an_engine_with_fixed_limits_says_once_that_it_reached_them(capsys):
    frcnn.Detector(Fixed([0.9] * 150))([IMAGE] * 2)
    assert capsys.readouterr().err.count("count may be too low") == 1


def test_each_class_has_its_own_threshold_unless_one_is_given():
    config = override(PRESETS["nano"].model, {"class_min_scores": (0.7, 0.3)})
    detector = frcnn.Detector(Fixed([0.8, 0.6, 0.5, 0.4, 0.35, 0.2], config))
    assert detector(IMAGE).scores.tolist() == pytest.approx([0.8, 0.6, 0.4])
    together = detector.run([prepare(IMAGE, config)] * 3, [None, 0.45, 0.1])
    assert [len(found) for found in together] == [3, 3, 6]


def test_the_starter_counts_past_limits_that_are_too_low_for_an_image(starter):
    narrow = copy.copy(starter.model)
    changes = {"head": {"max_detections": 2}, "rpn": {"test_top": (12, 6)}}
    narrow.config = override(narrow.config, changes)
    detector, scene = (
        frcnn.Detector(TorchEngine(narrow, "cpu")),
        np.tile(photo(200, 200), (2, 3, 1)),
    )
    assert len(next(detector.stream([scene], widen=False))[1]) <= 2
    assert (detector(scene).names == "person").sum() == 6
