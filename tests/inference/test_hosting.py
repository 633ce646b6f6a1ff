"""A detector inside someone else's program."""

import os
import pickle
import threading

import numpy as np
import pytest
import torch
from scenes import photo, small_model

import frcnn
from frcnn import jit, parallel
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.media.image import EXAMPLE
from frcnn.progress import console, silenced


@pytest.fixture(scope="module")
def small():
    return frcnn.Detector(TorchEngine(small_model("nano"), "cpu"))


def test_a_caught_error_or_an_abandoned_stream_leaves_no_thread(small):
    before, errors = threading.active_count(), []
    for _ in range(5):
        with pytest.raises(frcnn.FrcnnError) as caught:
            small(["missing.jpg", EXAMPLE, EXAMPLE])
        errors.append(caught)
    next(small.stream([EXAMPLE] * 50))
    assert threading.active_count() == before


def test_a_stream_answers_for_the_images_before_an_unreadable_one(small, monkeypatch):
    monkeypatch.setattr(small.engine, "batch_size", 4)
    stream = small.stream([EXAMPLE, "missing.jpg", EXAMPLE])
    assert next(stream)[0] == EXAMPLE
    with pytest.raises(frcnn.FrcnnError, match="missing"):
        next(stream)


def test_a_live_source_is_answered_before_it_refills_its_buffer(small):
    frames, made = [photo(96, 96), 255 - photo(96, 96)] * 2, []

    def camera():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            made.append(frame)
            yield buffer

    for count, (_, found) in enumerate(small.stream(camera(), 0.2), 1):
        assert len(made) == count and found.to_dict() == small(made[-1], 0.2).to_dict()
    assert len(made) == 4


def test_a_used_detector_pickles(small):
    found = small(EXAMPLE, 0.2)
    assert (
        len(found) and pickle.loads(pickle.dumps(small))(EXAMPLE, 0.2).to_dict() == found.to_dict()
    )


def test_loading_and_detecting_work_in_any_mode_and_leave_the_host_as_it_was(starter):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with torch.inference_mode(), torch.autocast("cpu", torch.float16):
        found = frcnn.load(device="cpu", precision=starter.engine.precision)([EXAMPLE] * 2)
    np.testing.assert_allclose(found[1].boxes, starter(EXAMPLE).boxes, atol=0.5)
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()


def test_detection_follows_a_change_to_the_model_s_weights():
    detector = frcnn.Detector(TorchEngine(small_model("nano"), "cpu"))
    assert isinstance(detector.model, torch.nn.Module) and len(detector(EXAMPLE, 0.2))
    with torch.no_grad():
        detector.model.heads[0].score.bias[0] = 100
    assert len(detector(EXAMPLE, 0.2)) == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_images_share_the_threads_and_a_forked_process_answers(python):
    code = """
import multiprocessing, threading, torch, frcnn
from frcnn.media.image import EXAMPLE
torch.set_num_threads(2)
detector = frcnn.load(device="cpu", precision="float32")
def work(_): return detector(EXAMPLE).boxes.round(1).tolist()
expected = work(0)
assert all(abs(found.boxes - expected).max() < 0.1 for found in detector([EXAMPLE] * 5))
threading.Thread(target=lambda: print(torch.get_num_threads())).start()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(abs(detector(EXAMPLE).boxes - pool.map_async(work, [0]).get(120)[0]).max() < 0.1)
"""
    assert python("-c", code).split() == ["2", "True"]


@pytest.mark.parametrize(
    ("value", "expected"), [("2", 2), ("3,1", 3), ("99", 8), ("", 8), ("0", 8)]
)
def test_one_setting_limits_the_threads(value, expected, monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert parallel.threads() == expected
    assert len(set(parallel.map_ahead(lambda _: threading.get_ident(), range(99)))) <= expected


def test_silence_holds_for_one_call_and_its_workers(capsys):
    with silenced():
        list(parallel.map_ahead(console.print, ["worker"]))
        other = threading.Thread(target=console.print, args=["other thread"])
        other.start()
        other.join()
    console.print("afterwards")
    assert capsys.readouterr().err == "other thread\nafterwards\n"


def test_a_kernel_runs_where_it_cannot_be_cached():
    made = {}
    exec("def double(x): return 2 * x", made)  # without a file, Numba has nowhere to cache it
    assert jit.jit()(made["double"])(2) == 4


def test_a_proposal_file_is_not_taken_for_selective_search(small, tmp_path):
    for images, name in ((EXAMPLE, "boxes.jsonl"), ([EXAMPLE], tmp_path / "boxes.jsonl")):
        with pytest.raises(frcnn.FrcnnError, match=r"not '.*boxes\.jsonl'"):
            small(images, proposals=name)
