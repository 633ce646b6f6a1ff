import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from frcnn import Detections
from frcnn.errors import SettingsError
from frcnn.inference.crossings import LineCounter
from frcnn.inference.tracking import Tracker

pytest.importorskip("norfair")

UPRIGHT = 300, 0, 300, 600


def follow(frames, line=UPRIGHT):
    """Each frame is rows of x, y and label, for the centres of 30-pixel objects."""
    tracker, counter, ids = Tracker(25), LineCounter(line), []
    for frame in frames:
        rows = np.reshape(frame, (-1, 3))
        boxes = np.hstack([rows[:, :2] - 15, rows[:, :2] + 15]).astype(np.float32)
        scores, labels = np.ones(len(rows), np.float32), rows[:, 2].astype(np.int64)
        found = tracker.follow(Detections(boxes, scores, labels, ("car", "truck"), 600, 600))
        totals = counter.count(found, tracker.alive).totals
        ids += found.track_ids.tolist()
    return totals, set(ids)


@given(st.integers(0, 10_000))
def test_traffic_is_counted_through_noise_gaps_and_changes_of_class(seed):
    rng = np.random.default_rng(seed)
    speeds = rng.uniform(5, 30, 8) * rng.choice([-1, 1], 8)
    crossing_times = rng.uniform(12, 30, 8)
    frames = [
        [
            (x + rng.normal(), 40 + 70 * lane + rng.normal(), rng.random() < 0.1)
            for lane, x in enumerate(300 + speeds * (time - crossing_times))
            if 15 < x < 585 and (abs(x - 300) > 150 or time < 4 or rng.random() > 0.15)
        ]
        for time in range(40)
    ]
    totals, ids = follow(frames)
    assert totals == {"left": (speeds < 0).sum(), "right": (speeds > 0).sum()}
    assert ids == set(range(1, 9))


def test_objects_that_pass_each_other_on_the_line_both_count():
    frames = [[(200 + 10 * n, 100, 0), (400 - 10 * n, 104, 0)] for n in range(21)]
    assert follow(frames) == ({"left": 1, "right": 1}, {1, 2})


def test_a_queue_keeps_its_order():
    frames = [[(8 * n + 36 * k, 100, 0) for k in range(6)] for n in range(5, 45)]
    assert follow(frames) == ({"left": 0, "right": 6}, {1, 2, 3, 4, 5, 6})


def test_waiting_on_the_line_counts_once():
    xs = [*range(260, 300, 5), *[298, 302] * 10, *range(305, 340, 5)]
    assert follow([[(x, 100, 0)] for x in xs])[0] == {"left": 0, "right": 1}


@pytest.mark.parametrize("line", [(0, 280, 200, 320), (200, 320, 0, 280)])
def test_only_the_drawn_stretch_counts_whichever_end_comes_first(line):
    frames = [[(100, y, 0), (400, y, 0)] for y in range(200, 420, 10)]
    assert follow(frames, line)[0] == {"up": 0, "down": 1}


@pytest.mark.parametrize(
    ("line", "cause"), [((0.5, 0, 0.5, 1), "in pixels"), ((960, 0, 960, 1080), "outside the 600")]
)
def test_a_line_that_could_count_nothing_is_refused(line, cause):
    with pytest.raises(SettingsError, match=cause):
        follow([[]], line)
