"""`format-1` is a tiny run on made-up shapes, stopped after one of its three epochs.

Release 0.1.0 wrote it. It stands for users' files, so it is never regenerated.
"""

import shutil
from pathlib import Path

import numpy as np
import torch
from scenes import photo

import frcnn
from frcnn.checkpoint.model_file import read_tensors

SAVED = Path(__file__).parent / "format-1"


def test_a_model_opens_whole_and_finds_what_it_found():
    detector = frcnn.load(SAVED / "run", device="cpu", precision="float32")
    stored = read_tensors(SAVED / "run/best.safetensors")[0]
    torch.testing.assert_close(detector.engine.model.state_dict(), stored, atol=0, rtol=0)
    found = detector(photo(128, 96), 0.01)[:2]
    assert found.names.tolist() == ["box", "disc"]
    np.testing.assert_allclose(found.scores, [0.34029, 0.33692], atol=1e-4)
    np.testing.assert_allclose(
        found.boxes, [[42.02, 57.98, 102.04, 96], [73.70, 26.07, 128, 85.67]], atol=0.02
    )


def test_a_run_resumes(tmp_path):
    shutil.copytree(SAVED / "run", tmp_path / "run")
    run = frcnn.train(SAVED / "data", out=tmp_path / "run", resume=True, device="cpu")
    assert [line["epoch"] for line in run.history] == [1, 2, 3]
    assert round(run.history[0]["loss"], 3) == 2.127
