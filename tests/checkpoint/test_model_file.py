import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scenes import photo, small_model

import frcnn
from frcnn.checkpoint import model_file
from frcnn.checkpoint.description import STARTER
from frcnn.checkpoint.model_file import load_model, read_tensors, save_model
from frcnn.errors import FrcnnError, ModelError
from frcnn.presets import PRESETS


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_saves_and_opens_whole(tmp_path, preset):
    model = small_model(preset)
    save_model(model, tmp_path / "m.safetensors")
    loaded = load_model(tmp_path / "m.safetensors")
    assert (loaded.config, loaded.classes) == (model.config, model.classes)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_the_starter_is_a_format_1_file_within_12_mb(starter, tmp_path):
    assert STARTER.stat().st_size <= 12e6 and read_tensors(STARTER)[1]["frcnn_format"] == "1"
    starter.save(tmp_path / "copy.safetensors")
    copy, image = frcnn.load(tmp_path / "copy.safetensors", device="cpu"), photo(200, 200)
    np.testing.assert_array_equal(copy(image).boxes, starter(image).boxes)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:1000], "damaged"),
        (lambda data: data[:-9] + b"\x7f" * 9, "checksum"),
        (lambda data: data.replace(b'"frcnn_format":"1"', b'"frcnn_format":"7"'), "Upgrade"),
        (
            lambda data: data.replace(
                b"mobilenetv3_large_100.ra_in1k", b"hf-hub:someone/something_else"
            ),
            "damaged",
        ),
    ],
)
def test_damaged_files_are_named(tmp_path, damage, cause):
    (tmp_path / "m.safetensors").write_bytes(damage(STARTER.read_bytes()))
    with pytest.raises(ModelError, match=f"m.safetensors.*{cause}"):
        frcnn.load(tmp_path / "m.safetensors")


def test_other_safetensors_files_are_refused(tmp_path):
    save_file({"x": torch.zeros(1)}, tmp_path / "m.safetensors")
    with pytest.raises(ModelError, match="not a model that frcnn saved"):
        frcnn.load(tmp_path / "m.safetensors")


def test_a_full_disk_leaves_the_previous_file_whole(starter, tmp_path, monkeypatch):
    def fill_disk(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    (path := tmp_path / "m.safetensors").write_bytes(b"previous")
    monkeypatch.setattr(model_file, "save_file", fill_disk)
    with pytest.raises(FrcnnError, match=r"m\.safetensors: No space left"):
        starter.save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"previous"
