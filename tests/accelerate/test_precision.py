import numpy as np
import pytest
import torch
from accelerate.stand_ins import emulate_onednn_bfloat16
from scenes import photo, small_model

import frcnn
from frcnn.accelerate import precision
from frcnn.accelerate.packing import packed
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.kernels import cpu_launch
from frcnn.kernels.cpu_layers import LightBlock
from frcnn.media.image import EXAMPLE
from frcnn.models.rewire import Bottleneck
from frcnn.ops.packed import ONEDNN

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("generation", "expected"),
    [(6, ["float32", "float32"]), (7, ["float16", "float16"]), (8, ["float16", "bfloat16"])],
)
def test_auto_follows_the_gpu(generation, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (generation, 5))
    gpu = torch.device("cuda", 0)
    assert [precision.resolve_precision("auto", gpu, training=t) for t in (False, True)] == expected


def test_auto_is_bfloat16_where_the_processor_has_it_but_not_for_an_imported_model(monkeypatch):
    monkeypatch.setattr(precision, "cpu_has_bfloat16", lambda: True)
    imported = small_model("nano", input={"resize": "bilinear"})
    assert TorchEngine(small_model("nano"), CPU).precision == "bfloat16"
    assert TorchEngine(imported, CPU).precision == "float32"
    assert TorchEngine(imported, CPU, precision="bfloat16").precision == "bfloat16"
    assert frcnn.load(device="cpu", half=False).engine.precision == "float32"


def test_a_precision_that_makes_no_sense_is_refused():
    with pytest.raises(frcnn.FrcnnError, match="no precision 'int4'"):
        precision.resolve_precision("int4", CPU)
    with pytest.raises(frcnn.FrcnnError, match="half=False means float32"):
        frcnn.load(half=False, precision="float16")


def test_the_starter_in_bfloat16_finds_the_same_float32_boxes(starter, monkeypatch):
    expected = frcnn.Detector(TorchEngine(starter.model, CPU, precision="float32"))(EXAMPLE)
    emulate_onednn_bfloat16(monkeypatch)
    detector = frcnn.Detector(TorchEngine(starter.model, CPU, precision="bfloat16"))
    found = detector(EXAMPLE)
    assert detector.engine.precision == "bfloat16" and not ONEDNN.failure
    assert found.boxes.dtype == found.scores.dtype == np.float32
    assert not np.array_equal(found.scores, expected.scores)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=4)
    np.testing.assert_allclose(found.scores, expected.scores, atol=0.02)


@pytest.mark.parametrize("is_cheap", [False, True])
def test_the_starter_finds_the_same_with_and_without_light_layers(starter, is_cheap, monkeypatch):
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        expected = frcnn.Detector(TorchEngine(starter.model, CPU, precision="float32"))(EXAMPLE)
    monkeypatch.setattr(cpu_launch, "is_cheap_to_launch", lambda: is_cheap)
    engine = TorchEngine(starter.model, CPU, precision="float32")
    np.testing.assert_allclose(frcnn.Detector(engine)(EXAMPLE).boxes, expected.boxes, atol=0.01)
    assert any(isinstance(m, LightBlock) for m in engine._network.layers.modules()) == is_cheap


@pytest.mark.parametrize(("name", "gap"), [("float32", 1e-4), ("bfloat16", 0.02)])
def test_a_trunk_is_packed_too(name, gap, monkeypatch):
    model, image = small_model("base").eval(), photo(160, 128)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        expected = frcnn.Detector(TorchEngine(model, CPU, precision="float32"))(image, 0.1)
    if name == "bfloat16":
        emulate_onednn_bfloat16(monkeypatch)
    engine = TorchEngine(model, CPU, precision=name)
    np.testing.assert_allclose(
        frcnn.Detector(engine)(image, 0.1).scores[:3], expected.scores[:3], atol=gap
    )
    assert engine.precision == name and not ONEDNN.failure
    assert not any(type(m) is torch.nn.Linear for m in engine._network.layers.modules())


@pytest.mark.parametrize(("dtype", "share"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
@pytest.mark.parametrize("backbone", ["resnet14t", "convnext_atto"])
def test_packed_blocks_give_the_plain_ones_maps(backbone, dtype, share, monkeypatch):
    model = small_model("balanced", backbone={"name": backbone}, pyramid={"channels": 256}).eval()
    with torch.inference_mode():
        for name, weight in model.backbone.named_parameters():
            if name.endswith(("norm.weight", "gamma")):  # timm starts each branch at zero
                weight.fill_(0.5)
        inputs = torch.tensor(photo(96, 96))[None], torch.tensor([[96.0, 96.0]])
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            expected = model.features(*inputs).maps
        if dtype == torch.bfloat16:
            emulate_onednn_bfloat16(monkeypatch)
        fast = packed(model, dtype)
        with torch.autocast("cpu", torch.bfloat16, dtype == torch.bfloat16):
            maps = fast.features(*inputs).maps
    assert any(isinstance(m, Bottleneck) for m in fast.modules()) == ("res" in backbone)
    for level, plain in zip(maps, expected, strict=True):
        assert level.dtype == dtype and (level - plain).norm() < share * plain.norm()
