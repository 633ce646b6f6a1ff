"""Each accelerator is made to fail. Detection and training say so once, and give the same results."""

import gc
import weakref

import numpy as np
import pytest
import torch
from accelerate.stand_ins import replay_on_cpu
from scenes import photo, small_batch, small_model

import frcnn
from frcnn.accelerate import graphs
from frcnn.accelerate.device import choose_device
from frcnn.config import override
from frcnn.fallback import Accelerator
from frcnn.garbage import collector_paused
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.models.rcnn import RCNN
from frcnn.ops import conv, dispatch
from frcnn.presets import PRESETS
from frcnn.training import optimiser
from frcnn.training.learner import Learner
from frcnn.training.stages import SCHEDULES

CPU = torch.device("cpu")
OBJECTS = [[10, 10, 80, 80]], [[40, 20, 140, 100]], [[5, 50, 60, 110]]
# With every candidate in the loss, no result depends on a random draw.
EVERYTHING = {"sampling": {"count": 3000, "positive_fraction": 1}}


def model():
    return small_model("nano", head=EVERYTHING, rpn=EVERYTHING | {"channels": 8})


def detector_for(network=None, precision="float32", **options):
    return frcnn.Detector(TorchEngine(network or model(), CPU, precision=precision, **options))


def learner_for(network=None, precision="float32", **options):
    recipe = override(PRESETS["nano"].recipe, {"precision": precision})
    return Learner(network or model(), recipe, SCHEDULES["joint"][0], CPU, **options)


def detect(detector):
    found = [detector(photo(160, 128), 0.2) for _ in range(3)][-1][:5]
    assert len(found) == 5
    return found.scores


def gradient(learner):
    batch = small_batch(learner.model, *OBJECTS)
    for _ in range(2):
        learner.learn(batch)
    return learner.optimiser._flat / learner.optimiser.loss_scale


def assert_near(actual, expected, share=1e-3):
    assert (actual - expected).norm() < share * expected.norm()


@pytest.fixture(scope="module")
def plain():
    return detect(detector_for()), gradient(learner_for())


def refuse(*arguments, **options):
    raise RuntimeError("not on this machine")


def break_triton(monkeypatch):
    real = dispatch.import_module
    monkeypatch.setattr(dispatch, "_has_triton", lambda device: True)
    monkeypatch.setattr(dispatch, "import_module", lambda n: refuse() if "gpu" in n else real(n))
    return dispatch.TRITON.name, {}


def break_graphs(monkeypatch):
    replay_on_cpu(monkeypatch)
    monkeypatch.setattr(graphs._Recorder, "_record", refuse)
    return graphs.GRAPHS.name, {}


def break_compilation(monkeypatch):
    replay_on_cpu(monkeypatch)
    monkeypatch.setattr(torch, "compile", lambda function, **options: refuse)
    return graphs.COMPILATION.name, {"compile": True}


def break_onednn(monkeypatch):
    monkeypatch.setattr(conv, "_WORTH_PACKING", 0)
    monkeypatch.setattr(torch.ops.mkldnn, "_reorder_convolution_weight", refuse)
    return conv.ONEDNN.name, {}


def break_bfloat16(monkeypatch):
    def features(self, *arguments):
        return refuse() if torch.is_autocast_enabled("cpu") else real(self, *arguments)

    real = RCNN.features
    monkeypatch.setattr(RCNN, "features", features)
    monkeypatch.setattr(conv.ONEDNN, "failure", "left out of this test")
    return "Running in bfloat16", {"precision": "bfloat16"}


BREAKS = break_triton, break_graphs, break_compilation, break_onednn, break_bfloat16


@pytest.mark.parametrize("breaking", BREAKS)
def test_detection_outlives_an_accelerator(breaking, plain, monkeypatch, capsys):
    name, options = breaking(monkeypatch)
    np.testing.assert_allclose(detect(detector_for(**options)), plain[0], atol=1e-4)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"{name} failed (not on this machine), so ")


@pytest.mark.parametrize("breaking", BREAKS)
def test_training_outlives_an_accelerator(breaking, plain, monkeypatch, capsys):
    name, options = breaking(monkeypatch)
    assert_near(gradient(learner_for(**options)), plain[1])
    assert capsys.readouterr().err.count(f"{name} failed") == 1


def test_an_accelerator_is_not_blamed_for_an_error_that_the_plain_route_has_too():
    accelerator = Accelerator("Speed", "it is slow")
    with pytest.raises(RuntimeError, match="this machine"):
        accelerator.attempt(refuse, refuse)
    assert accelerator.failure is None


def overflowing():
    """The same function, by way of numbers that float16 cannot hold."""
    network = model()
    first, second = network.heads[0].hidden
    with torch.no_grad():
        first.weight *= 2.0**24
        first.bias *= 2.0**24
        second.weight /= 2.0**24
    return network


def test_scores_that_overflow_float16_do_not_read_as_nothing_found(plain, capsys):
    detector = detector_for(overflowing(), "float16")
    np.testing.assert_allclose(detect(detector), plain[0], atol=1e-4)
    assert detector.engine.precision == "float32" and "not finite" in capsys.readouterr().err


def test_training_that_overflows_float16_goes_on_in_float32():
    learner = learner_for(overflowing(), "float16")
    assert_near(gradient(learner), gradient(learner_for(overflowing())))
    assert learner.precision == "float32"


@pytest.mark.parametrize("fused", [("cpu",), ()])
def test_the_loss_scale_halves_on_overflow_and_leaves_the_update_as_it_was(fused, monkeypatch):
    def update(scaled, *gradients):
        torch.manual_seed(0)
        layer = torch.nn.Linear(4, 1, bias=False)
        own = optimiser.Optimiser(
            {"weight": layer.weight}, PRESETS["fast-zf"].recipe, scaled=scaled
        )
        norms = []
        for value in gradients:
            own.gradients[0] += value * own.loss_scale
            norms.append(float(own.update(0.5, 1)))
        return layer.weight, norms, float(own.loss_scale)

    expected = update(False, 20.0)[0]
    monkeypatch.setattr(optimiser, "_FUSED_SKIPPING", fused)
    weight, norms, scale = update(True, torch.inf, torch.nan, 20.0)
    torch.testing.assert_close(weight, expected)
    assert norms == [0, 0, 40] and scale == 2**14


def test_a_float16_run_restores_a_checkpoint_that_has_no_loss_scale():
    saved, learner = learner_for().state(), learner_for(precision="float16")
    learner.restore(saved)
    assert learner.optimiser.loss_scale == 2**16 and len(learner.state()) == len(saved) + 1


def limit_memory(monkeypatch, images):
    def features(self, pixels, sizes):
        if len(pixels) > images:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB.")
        return real(self, pixels, sizes)

    real = RCNN.features
    monkeypatch.setattr(RCNN, "features", features)


def test_a_batch_that_does_not_fit_is_learnt_in_parts(plain, monkeypatch, capsys):
    limit_memory(monkeypatch, 1)
    # Each image's loss is divided by its own number of candidates, and those differ a little.
    assert_near(gradient(learner_for()), plain[1], 0.05)
    assert capsys.readouterr().err.count("Memory ran out") == 2


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_both_branches_batches_are_split_whatever_their_sizes(precision, monkeypatch):
    def losses():
        learner = learner_for(small_model("base", head=EVERYTHING, rpn=EVERYTHING), precision)
        learner.model.eval()
        batch = small_batch(learner.model, *[OBJECTS[0]] * 3)
        found = learner.learn(batch._replace(trunk=small_batch(learner.model, *[OBJECTS[1]] * 2)))
        assert learner.precision == precision
        return found

    whole = losses()
    limit_memory(monkeypatch, 1)
    torch.testing.assert_close(losses(), whole, rtol=0.02, atol=1e-4)


def test_an_image_that_does_not_fit_is_an_error(monkeypatch):
    limit_memory(monkeypatch, 0)
    with pytest.raises(torch.OutOfMemoryError):
        gradient(learner_for())
    with pytest.raises(frcnn.FrcnnError, match="One image does not fit"):
        detector_for()([photo(160, 128)] * 2)


def test_no_engine_or_learner_outlives_its_use_with_the_collector_off(monkeypatch):
    recorded = replay_on_cpu(monkeypatch)
    gc.collect()
    with collector_paused():
        detector, learner = detector_for(), learner_for()
        detect(detector), gradient(learner)
        network, (step,) = detector.engine._network, learner._steps.values()
        parts = detector.engine, network.layers, network._forward._recorder, learner, step._recorder
        alive = list(map(weakref.ref, parts))
        assert len(recorded) == 2
        recorded.clear()
        del detector, learner, network, step, parts
        assert [part() for part in alive] == [None] * 5


def test_the_ema_shares_frozen_weights_and_plain_attributes():
    network = model()
    network.notes = []
    ema = learner_for(network).result
    shared = [p is ema.get_parameter(name) for name, p in network.named_parameters()]
    assert shared == [not p.requires_grad for p in network.parameters()] and any(shared)
    assert ema.notes is network.notes


def test_a_gpu_that_torch_cannot_use_gives_way_to_the_cpu_unless_it_was_named(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", refuse)
    assert choose_device() == CPU and "not on this machine" in capsys.readouterr().err
    with pytest.raises(frcnn.FrcnnError, match=r"cuda:0 is not available \(not on this machine"):
        choose_device("cuda:0")
