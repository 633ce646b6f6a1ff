"""Training from inside another program: its data, its callbacks and its own state."""

import re
import signal
import tomllib
from pathlib import Path

import pytest
import torch
from scenes import TINY, write_shapes

import frcnn
from frcnn.errors import FrcnnError, SettingsError
from frcnn.training.folder import claim_folder
from frcnn.training.run import read_checkpoint


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("few"), 4, 2)


def test_the_example_learns_from_a_dataset_class_and_stops_early(python):
    *epochs, last = python(Path(__file__).parents[2] / "examples/own_dataset.py").splitlines()
    assert 1 <= len(epochs) < 20
    assert float(re.match(r"AP50 ([\d.]+)", last)[1]) > 0.9


def test_a_stopped_run_has_a_model_is_silent_and_leaves_its_host_alone(few, tmp_path, capfd):
    seen, state, handler = [], torch.get_rng_state(), signal.getsignal(signal.SIGINT)
    callbacks = [seen.append, lambda record: 7, lambda record: record.epoch == 2]
    options = {"epochs": 4, "validate_every": 9, "out": tmp_path, **TINY}
    run = frcnn.train(frcnn.load_dataset(few), callbacks=callbacks, verbose=False, **options)
    assert seen == run.history and [(r.epoch, r.ap) for r in seen] == [(1, None), (2, None)]
    assert run.best.is_file() and run.scores.images == 2
    assert capfd.readouterr() == ("", "")
    assert torch.equal(state, torch.get_rng_state()) and signal.getsignal(signal.SIGINT) is handler
    assert len(frcnn.train(few, resume=True, **options).history) == 4


def test_a_finished_run_extends_and_its_settings_file_repeats_it(few, tmp_path):
    options = {"config": {"model": {"head": {"grid": [3, 2]}}}, "flip": False, **TINY}
    run = frcnn.train(few, out=tmp_path / "a", epochs=1, **options)
    first = frcnn.load(run.last).model.state_dict()
    copy = frcnn.train(few, out=tmp_path / "b", config=run.folder / "settings.toml", device="cpu")
    assert read_checkpoint(copy.folder).state.origin == read_checkpoint(run.folder).state.origin
    torch.testing.assert_close(frcnn.load(copy.last).model.state_dict(), first, atol=0, rtol=0)

    longer = frcnn.train(few, out=run, resume=True, epochs=3, device="cpu")
    assert [record.epoch for record in longer.history] == [1, 2, 3]
    assert tomllib.loads((run.folder / "settings.toml").read_text())["recipe"]["epochs"] == 3
    with pytest.raises(SettingsError, match="epochs was 3 and is now 2"):
        frcnn.train(few, out=run, resume=True, epochs=2)


def test_a_moved_project_resumes_with_the_same_command(tmp_path, monkeypatch, starter):
    monkeypatch.chdir(write_shapes(tmp_path / "before/data", 4, 2).parent)
    starter.save("start.safetensors")
    options = {"out": "run", "init": "start.safetensors", "epochs": 2, **TINY}
    frcnn.train("data", callbacks=[lambda record: True], **options)
    monkeypatch.chdir((tmp_path / "before").rename(tmp_path / "after"))
    assert len(frcnn.train("data", resume=True, **options).history) == 2


def test_two_runs_never_share_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with claim_folder(None, "d", [], resume=False) as first:
        with claim_folder(None, "d", [], resume=False) as second:
            assert (first.name, second.name) == ("d", "d-2")
        with pytest.raises(FrcnnError, match="in use"), claim_folder(first, "d", [], resume=False):
            pass
    assert not any(tmp_path.iterdir())
