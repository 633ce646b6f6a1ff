import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from scenes import detections, sample

import frcnn
from frcnn.metrics.bootstrap import draw_resamples, resampled_ap
from frcnn.metrics.scores import score


@given(st.integers(0, 2**31))
def test_a_resample_scores_as_its_images_would_if_repeated(seed):
    rng, samples, found = np.random.default_rng(seed), [], []
    for _ in range(5):
        corners = rng.integers(0, 100, (rng.integers(1, 6), 2))
        boxes = np.hstack([corners, corners + rng.integers(8, 60, corners.shape)])
        labels, near = rng.integers(0, 3, len(boxes)), rng.integers(0, len(boxes), 9)
        samples.append(sample(boxes, labels, rng.random(len(boxes)) < 0.2))
        found.append(
            detections(boxes[near] + rng.normal(0, 2, (9, 4)), rng.random(9), labels[near])
        )
    weights = draw_resamples(5, 4)
    for column, ap in zip(weights.T, resampled_ap(samples, found, 3, 4, weights).T, strict=True):
        drawn = np.repeat(range(5), column)
        slow = score([samples[i] for i in drawn], [found[i] for i in drawn], "abc", 4).classes
        expected = [slow[name].ap if name in slow else np.nan for name in "abc"]
        assert len(drawn) == 5 and ap == pytest.approx(expected, abs=1e-6, nan_ok=True)


def test_a_damaged_model_is_worse_and_a_copy_is_not(cli, shapes, shapes_run, tmp_path):
    damaged = frcnn.load(shapes_run)
    for name, weight in damaged.model.state_dict().items():
        if name.endswith("offset.bias"):
            weight += 2
    damaged.save(path := tmp_path / "damaged.safetensors")
    models = shapes_run.folder, shapes_run.best, path
    (printed,) = cli("compare", shapes, *models, "--json").json
    first, copy, worse = printed["models"]
    assert (printed["split"], printed["images"]) == ("val", 8)
    assert first["ap"] == pytest.approx(frcnn.evaluate(shapes_run.best, shapes).ap)
    assert first["megabytes"] == pytest.approx(shapes_run.best.stat().st_size / 1e6, abs=0.01)
    assert copy["difference"] == {"ap": 0, "low": 0, "high": 0, "real": False}
    gain = worse["difference"]
    assert gain["low"] < gain["ap"] < gain["high"] < 0 and gain["real"]
    assert gain["ap"] == pytest.approx(worse["ap"] - first["ap"])
    assert worse["classes"]["disc"]["difference"]["ap"] < 0 < worse["milliseconds"]
    out = cli("compare", shapes, *models).out
    assert f"{path} is worse" in out and f"{shapes_run.best} is not shown to differ" in out

    dataset = frcnn.load_dataset(shapes)
    dataset.splits["val"][:] = [replace(s) for s in dataset.splits["val"][:2]]
    few = frcnn.compare(dataset, shapes_run, damaged).models[1]
    assert few.difference.high < 0 and not few.difference.real and few.megabytes > 0


def test_one_model_is_no_comparison(cli, shapes):
    done = cli("compare", shapes, "starter")
    assert done.code == 1 and "at least two" in done.err
