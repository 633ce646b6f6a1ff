"""On a real GPU, each route gives the CPU's results, and none has to step aside."""

import numpy as np
import pytest
import torch
from accelerate.test_fallbacks import OBJECTS, assert_near, detect
from scenes import TINY, photo, small_batch, small_model, small_settings

import frcnn
from frcnn.accelerate.graphs import COMPILATION, GRAPHS
from frcnn.config import override
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.ops.dispatch import TRITON
from frcnn.training.learner import Learner
from frcnn.training.stages import SCHEDULES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

# With every candidate in the loss, no result depends on a random draw.
EVERYTHING = {"sampling": {"count": 6000, "positive_fraction": 1}}
BOTTLENECKS = {"backbone": {"name": "resnet14t"}}


@pytest.fixture(autouse=True)
def no_route_fails():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
    assert [route.failure for route in (TRITON, GRAPHS, COMPILATION)] == [None] * 3


@pytest.mark.parametrize(
    ("precision", "compile", "pixels"),
    [("float32", False, 0.1), ("float16", False, 2), ("bfloat16", False, 8), ("float16", True, 2)],
)
def test_the_starter_finds_the_cpu_s_boxes_eager_recorded_and_replayed(
    starter, precision, compile, pixels
):
    gpu = frcnn.load(device="cuda", precision=precision, compile=compile)
    images = [photo(400, 300), photo(400, 300)[:, ::-1]]
    for _ in range(3):
        images.reverse()
        for found, expected in zip(gpu(images), starter(images), strict=True):
            np.testing.assert_allclose(found.boxes[0], expected.boxes[0], atol=pixels)
    assert gpu.engine.precision == precision


@pytest.mark.parametrize("preset", ["nano", "balanced", "accurate", "faster-vgg16", "fast-zf"])
@pytest.mark.parametrize(("precision", "share"), [("float32", 0.02), ("bfloat16", 0.3)])
def test_gradients_are_the_cpu_s_eager_recorded_and_replayed(preset, precision, share):
    def gradients(device, precision, calls):
        changes = {"head": {"dropout": 0, "sampling": {"count": 100, "positive_fraction": 1}}}
        changes |= {"rpn": EVERYTHING} if preset != "fast-zf" else {}
        model = small_model(preset, **changes | (BOTTLENECKS if preset == "balanced" else {}))
        recipe = override(small_settings(preset).recipe, {"precision": precision})
        learner = Learner(model, recipe, SCHEDULES["joint"][0], torch.device(device))
        # Which of an untrained RPN's proposals come first is a matter of rounding.
        given = small_batch(small_model("fast-zf"), *OBJECTS)
        for _ in range(calls):
            learner.learn(given)
            yield learner.optimiser._flat.to("cpu", copy=True)
            learner.optimiser.discard()

    (expected,) = gradients("cpu", "float32", 1)
    for actual in gradients("cuda", precision, 3):
        assert_near(actual, expected, share)


@pytest.mark.parametrize("place", ["backbone", "heads"])
def test_an_overflow_anywhere_hands_over_to_float32(place):
    model = small_model("balanced", **BOTTLENECKS)
    block = model.backbone.network.layer1[0]
    first, second = (
        (block.conv1.norm, block.conv2) if place == "backbone" else model.heads[0].hidden
    )
    with torch.no_grad():
        first.weight *= 2.0**20
        first.bias *= 2.0**20
        second.weight /= 2.0**20
    gpu, cpu = (frcnn.Detector(TorchEngine(model, device)) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(detect(gpu), detect(cpu), atol=0.01)
    assert gpu.engine.precision == "float32"


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_a_run_learns_resumes_and_opens_on_a_cpu(shapes, tmp_path, precision):
    options = TINY | {"device": "cuda", "precision": precision, "out": tmp_path / "run"}
    frcnn.train(shapes, epochs=12, callbacks=[lambda record: record["epoch"] == 4], **options)
    run = frcnn.train(shapes, resume=True, **options)
    assert len(run.history) == 12 and run.scores.ap50 > 0.9
    on_cpu = frcnn.evaluate(run.folder, shapes, device="cpu")
    assert on_cpu.ap == pytest.approx(run.scores.ap, abs=0.03)


def test_doctor_finds_that_every_gpu_route_works(cli):
    routes = cli("doctor", "--json").json[0]["routes"]
    assert [each for each in routes if each["status"] == "failed"] == []
    assert {"Triton", "CUDA graphs", "torch.compile"} <= {each["name"] for each in routes}
