import os
import pickle
import re
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import openvino
import pytest
import torch
from peer import VARIANTS, random_peer
from PIL import ExifTags, Image
from scenes import photo, shapes_scene, small_model

import frcnn
from frcnn.checkpoint.description import Description
from frcnn.cli import main
from frcnn.config import override
from frcnn.deploy import onnx_graph
from frcnn.deploy.int8 import in_onnx, in_openvino
from frcnn.deploy.int8.effect import checked_effect
from frcnn.deploy.parity import agreement
from frcnn.errors import ModelError, SettingsError
from frcnn.inference.engines import openvino_session
from frcnn.inference.engines.exported import feeds
from frcnn.inference.engines.openvino_bfloat16 import narrow_dense_layers
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.inference.inputs import prepare


@pytest.fixture(scope="module")
def exported(shapes_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("export") / "model.onnx"
    assert main(["export", "--model", str(shapes_run.folder), "--out", str(out)]) == 0
    return out


@pytest.fixture
def same_graph(exported, monkeypatch):
    """Spare a test the tracing, which is slow and already done."""
    monkeypatch.setattr(onnx_graph, "to_onnx", lambda model: onnx.load(exported))


@pytest.fixture(scope="module")
def as_xml(exported, shapes_run):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnx_graph, "to_onnx", lambda model: onnx.load(exported))
        return frcnn.export(frcnn.load(shapes_run), out=exported.with_suffix(".xml")).path


@pytest.fixture(scope="module")
def scene():
    return shapes_scene(np.random.default_rng(1))[0]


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


def test_without_torch_exported_files_run_and_the_rest_says_what_to_install(
    exported, shapes, python
):
    script = f"""
import sys
absent = "torch torchvision timm safetensors numba matplotlib jinja2 scipy imagecodecs"
sys.modules |= dict.fromkeys([*absent.split(), "filelock", "huggingface_hub", "tomli_w", "cv2"])
sys.stderr = sys.stdout
import frcnn, frcnn.deploy.server.app, pytest
from frcnn.cli import main
model, data = {str(exported)!r}, {str(shapes)!r}
assert main(["detect", "example", "--model", model]) == main(["check", data]) == 0
for words in ["detect", "example"], ["train", data], ["eval", data, "--model", model]:
    assert main(words) == 1
for call in frcnn.load, lambda: frcnn.train(data), lambda: frcnn.evaluate(model, data):
    pytest.raises(frcnn.FrcnnError, call).match("pip install")
"""
    *_, detect, train, evaluate = python("-c", script).splitlines()
    assert detect.endswith("pip install .") and train.endswith("pip install .")
    assert evaluate.endswith('pip install "./packaging/runtime[numba]"')


def test_openvino_scores_as_its_source_and_is_not_overwritten(cli, as_xml, shapes, shapes_run):
    assert frcnn.evaluate(as_xml, shapes).ap == pytest.approx(shapes_run.scores.ap, abs=0.002)
    assert "already exists" in cli("export", "--model", shapes_run.folder, "--out", as_xml).err


@pytest.mark.parametrize("name", ["q.onnx", "q.xml"])
def test_int8_is_smaller_and_keeps_its_accuracy(
    cli, same_graph, exported, shapes, shapes_run, name
):
    done = cli("export", "--model", shapes_run.folder, "--out", name, "--int8", shapes)
    assert done.out.startswith(f"Saved {name}\nint8 changes AP"), done.err
    assert sum(path.stat().st_size for path in Path().iterdir()) < exported.stat().st_size / 2
    assert frcnn.evaluate(name, shapes).ap50 > 0.85


def test_int8_that_loses_accuracy_is_refused(exported, shapes):
    dataset, exact, spoilt = frcnn.load_dataset(shapes), frcnn.load(exported), frcnn.load(exported)
    spoilt.engine.classes = exact.classes[::-1]
    with pytest.raises(ModelError, match="int8 lowers AP"):
        checked_effect(exact, spoilt, dataset.splits["val"], dataset.classes)


def test_what_a_runtime_cannot_do_is_refused(exported, as_xml):
    for file in (exported, as_xml):
        for options in ({"device": "mps"}, {"device": "cuda:99"}, {"precision": "float16"}):
            with pytest.raises(SettingsError, match=next(iter(options.values()))):
                frcnn.load(file, **options)
    with pytest.raises(SettingsError, match=r"no scores below 0\.01"):
        frcnn.load(exported, device="cpu")(photo(99, 99), 0.001)


def test_a_steady_shape_gives_the_same_boxes_once_it_is_compiled(as_xml, scene):
    detector = frcnn.load(as_xml)
    first, *_, last = (detector(scene, 0.1) for _ in range(20))
    assert len(first) and last.boxes == pytest.approx(first.boxes, abs=0.01)
    assert detector(photo(70, 200)).height == 200


def test_bfloat16_reaches_only_openvinos_hidden_layers(as_xml, scene, monkeypatch):
    graph = openvino.Core().read_model(as_xml)
    narrow_dense_layers(graph)
    kinds = {openvino.Type.bf16: Counter(), openvino.Type.f32: Counter()}
    for node in graph.get_ops():
        kinds.get(node.get_output_element_type(0), Counter())[node.get_type_name()] += 1
    narrow, exact = kinds.values()
    assert (narrow["MatMul"], exact["MatMul"]) == (4, 6)  # twice: fc6 and fc7; three outputs
    assert narrow["Convolution"] > 40 and exact["Convolution"] == 6  # the RPN's outputs
    assert not {"Exp", "Softmax", "Sigmoid", "Subtract", "ROIAlign"} & set(narrow)
    # Without the instructions, OpenVINO rounds the weights and computes in float32.
    monkeypatch.setattr(openvino_session, "has_bfloat16", lambda core: True)
    rounded, whole = (frcnn.load(as_xml, precision=p)(scene) for p in ("bfloat16", "float32"))
    assert np.sort(rounded.boxes, 0) == pytest.approx(np.sort(whole.boxes, 0), abs=1)
    assert len(whole) and not np.array_equal(rounded.scores, whole.scores)


def test_an_exported_detector_pickles_and_refuses_a_fork(exported, scene, monkeypatch):
    detector = frcnn.load(exported)
    assert pickle.loads(pickle.dumps(detector))(scene).to_dict() == detector(scene).to_dict()
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(frcnn.FrcnnError, match="fork"):
        detector(scene)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="reads Linux's list of threads")
def test_both_runtimes_keep_to_the_thread_limit(exported, as_xml, python):
    script = f"""
import numpy, frcnn
from pathlib import Path
def ticks():
    stats = {{task.name: (task / "stat").read_text() for task in Path("/proc/self/task").iterdir()}}
    return {{name: int(stat.rpartition(")")[2].split()[11]) for name, stat in stats.items()}}
for file in {str(exported)!r}, {str(as_xml)!r}:
    detector, before = frcnn.load(file), ticks()
    for _ in range(15):
        detector(numpy.zeros((96, 96, 3), "uint8"))
    print(sum(now > before.get(name, 0) + 2 for name, now in ticks().items()))
"""
    assert python("-c", script, OMP_NUM_THREADS="1").split() == ["1", "1"]


def test_an_export_carries_the_intensity_range_and_class_thresholds(exported, scene, tmp_path):
    graph, plain = onnx.load(exported), frcnn.load(exported)
    changes = {"input": {"intensity": (1000, 1000 + 4 * 255)}, "class_min_scores": (0.02, 0.02)}
    description = Description(override(plain.config, changes), plain.classes)
    onnx.helper.set_model_props(graph, description.to_metadata())
    onnx.save(graph, tmp_path / "deep.onnx")
    deep = 1000 + 4 * np.asarray(scene, np.uint16)
    assert frcnn.load(tmp_path / "deep.onnx")(deep).to_dict() == plain(scene, 0.02).to_dict()


def test_the_manuals_client_gets_frcnns_boxes(exported, scene, python, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text("utf-8")
    (client,) = re.findall(r"```python\n(# client\.py.*?)```", manual, re.DOTALL)
    assert "import frcnn" not in client
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    scene.resize((1001, 707)).rotate(90, expand=True).save(tmp_path / "a.jpg", exif=turned)
    scene.resize((901, 1303)).save(tmp_path / "b.png")
    for path in (tmp_path / "a.jpg", tmp_path / "b.png"):
        rows = [line.split() for line in python("-c", client, exported, path).splitlines()]
        found = frcnn.load(exported, device="cpu")(path)
        assert len(found) and [row[0] for row in rows] == found.names.tolist()
        numbers = np.array([row[1:] for row in rows], float)
        assert numbers == pytest.approx(np.c_[found.scores, found.boxes], abs=1e-3)


def test_a_file_that_disagrees_with_its_source_is_not_kept(same_graph, shapes_run, tmp_path):
    other = frcnn.load(shapes_run)
    other.model.heads[0].offset.bias.detach().add_(1)
    with pytest.raises(ModelError, match="disagrees"):
        frcnn.export(other, tmp_path / "other.onnx")
    assert not any(tmp_path.iterdir())


def assert_same_boxes(source, copy):
    images = [photo(333, 131), np.flip(photo(333, 131), 1), photo(70, 75)]
    for expected, actual in zip(source(images, 0.05), copy(images, 0.05), strict=True):
        assert len(expected) and agreement(expected[:10], actual, 0) >= 0.9


def as_if_trained(model):
    """A detector whose scores are spread, as training would spread them."""
    with torch.no_grad():
        for layer in (module.score for module in model.modules() if hasattr(module, "score")):
            layer.weight *= 10
    return frcnn.Detector(TorchEngine(model.eval(), "cpu", precision="float32"))


@pytest.mark.parametrize("preset", ["accurate", "faster-vggm", "fast-zf", "torchvision"])
def test_each_kind_of_model_exports_for_any_size_and_batch(tmp_path, preset):
    if preset == "torchvision":
        source = frcnn.from_torchvision(random_peer(VARIANTS[3], photo(500, 375), 1e-5))
    else:
        source = as_if_trained(small_model(preset))
    assert_same_boxes(source, frcnn.load(frcnn.export(source, out=tmp_path / "m.onnx")))


def test_a_model_with_a_transformer_exports_to_both_runtimes_and_to_int8(tmp_path, monkeypatch):
    source = as_if_trained(small_model("base", backbone={"name": "test_resnet"}))
    graph = onnx_graph.to_onnx(source.model)
    monkeypatch.setattr(onnx_graph, "to_onnx", lambda model: graph)
    image = photo(160, 100)
    inputs, best = (
        [feeds([prepare(image, source.config).whole], source.config)],
        source(image, 0.05),
    )
    for suffix, quantiser in ((".onnx", in_onnx), (".xml", in_openvino)):
        exact, coarse = (tmp_path / f"{name}{suffix}" for name in ("float", "int8"))
        assert_same_boxes(source, frcnn.load(frcnn.export(source, out=exact)))
        quantiser.quantise(exact, inputs, coarse)
        found = frcnn.load(coarse)([image, image], 0.05)[1]
        assert 0 < abs(found.scores[0] - best.scores[0]) < 0.05
