import numpy as np
import onnx
import pytest
import torch
from peer import VARIANTS, random_peer
from scenes import photo, small_model

import frcnn
from frcnn.checkpoint.model_file import save_model
from frcnn.cli import main
from frcnn.deploy import exporter, onnx_graph
from frcnn.deploy.parity import agreement
from frcnn.errors import ModelError


@pytest.fixture(scope="module")
def exported(shapes_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("export") / "model.onnx"
    assert main(["export", "--model", str(shapes_run.folder), "--out", str(out)]) == 0
    return out


@pytest.fixture
def same_graph(exported, monkeypatch):
    """Spare a test the tracing, which is slow and already done."""
    monkeypatch.setattr(onnx_graph, "to_onnx", lambda model: onnx.load(exported))


def test_the_file_is_standard_describes_itself_and_scores_as_its_source(
    exported, shapes, shapes_run
):
    model = onnx.load(exported)
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {""}
    assert b"site-packages" not in exported.read_bytes()
    assert frcnn.load(exported).classes == frcnn.load(shapes_run).classes
    assert frcnn.evaluate(exported, shapes).ap == pytest.approx(shapes_run.scores.ap, abs=0.002)


def test_running_an_exported_file_does_not_import_torch(exported, shapes, python):
    script = f"""
import sys
from frcnn.cli import main
assert main(["detect", "example", "--model", {str(exported)!r}]) == 0
assert main(["eval", {str(shapes)!r}, "--model", {str(exported)!r}]) == 0
assert "torch" not in sys.modules
"""
    assert "AP50" in python("-c", script)


def test_openvino_and_int8(cli, same_graph, shapes, shapes_run):
    assert cli("export", "--model", shapes_run.folder, "--out", "m.xml").code == 0
    assert frcnn.evaluate("m.xml", shapes).ap == pytest.approx(shapes_run.scores.ap, abs=0.002)
    assert "already exists" in cli("export", "--model", shapes_run.folder, "--out", "m.xml").err
    assert (
        "int8 changes AP"
        in cli("export", "--model", shapes_run.folder, "--out", "q.xml", "--int8", shapes).out
    )
    assert frcnn.evaluate("q.xml", shapes).ap50 > 0.85


def test_a_file_that_disagrees_with_its_source_is_not_kept(same_graph, tmp_path):
    with pytest.raises(ModelError, match="disagrees"):
        exporter.export_model(None, tmp_path / "starter.onnx")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("preset", ["accurate", "faster-vggm", "fast-zf", "torchvision"])
def test_each_kind_of_model_exports_for_any_size_and_batch(tmp_path, preset):
    if preset == "torchvision":
        model = frcnn.from_torchvision(random_peer(VARIANTS[3], photo(500, 375), 1e-5)).engine.model
    else:
        model = small_model(preset)
        with torch.no_grad():  # spread the scores, as training would
            for layer in (module.score for module in model.modules() if hasattr(module, "score")):
                layer.weight *= 10
    save_model(model, tmp_path / "m.safetensors")
    exporter.export_model(tmp_path / "m.safetensors", tmp_path / "m.onnx")
    images = [photo(333, 131), np.flip(photo(333, 131), 1), photo(70, 75)]
    source, copy = (
        frcnn.load(tmp_path / name, device="cpu")(images, 0.05)
        for name in ("m.safetensors", "m.onnx")
    )
    for expected, actual in zip(source, copy, strict=True):
        assert len(expected) and agreement(expected[:10], actual, 0) >= 0.9
