import json
import signal
import subprocess
import sys
import time

import msgspec
import numpy as np
import pytest
import torch
from scenes import TINY, sample, small_model, small_settings, write_shapes

import frcnn
from frcnn.checkpoint.model_file import load_model, read_tensors, save_model
from frcnn.config import Recipe, override
from frcnn.errors import FrcnnError, ModelError, SettingsError
from frcnn.models import pretrained
from frcnn.models.rcnn import RCNN
from frcnn.training.data import TrainingData
from frcnn.training.defaults import measure_offsets
from frcnn.training.loss_meter import LossMeter
from frcnn.training.optimiser import Optimiser
from frcnn.training.plan import Request
from frcnn.training.run import Sources, read_checkpoint
from frcnn.training.start import Start

FLAGS = ["--preset", "nano", "--image-size", "96", "--batch-size", "4", "--device", "cpu"]
FLAGS += ["--precision", "float32"]


def weights(path, prefix=""):
    return {name: value for name, value in read_tensors(path)[0].items() if name.startswith(prefix)}


def identical(a, b):
    return a.keys() == b.keys() and bool(a) and all(torch.equal(a[name], b[name]) for name in a)


def paper_settings(preset):
    return {"model": msgspec.to_builtins(small_settings(preset).model)}


def planned(request, samples):
    data = TrainingData(("thing",), samples, samples)
    return request.plan(data, torch.device("cpu"), Start(request.sources))[0].settings.model


def interrupt_at(monkeypatch, step):
    """Send this process a Ctrl-C as the given step ends."""
    add, steps = LossMeter.add, iter(range(1, 10**6))

    def add_and_interrupt(*arguments):
        if next(steps) == step:
            signal.raise_signal(signal.SIGINT)
        add(*arguments)

    monkeypatch.setattr(LossMeter, "add", add_and_interrupt)


def test_a_run_learns_and_leaves_its_files(shapes, shapes_run):
    assert shapes_run.scores.ap50 > 0.9
    assert sorted(path.name for path in shapes_run.folder.iterdir()) == [
        "best.safetensors",
        "last.safetensors",
        "log.jsonl",
        "report.html",
        "settings.toml",
    ]
    log = [json.loads(line) for line in (shapes_run.folder / "log.jsonl").read_text().splitlines()]
    assert [line["epoch"] for line in log] == list(range(1, 11))
    assert log[-1]["loss"] < log[0]["loss"] and log[-1]["val_loss"] > 0
    detector = frcnn.load(shapes_run, device="cpu", precision="float32")
    assert (
        frcnn.evaluate(detector, shapes).ap
        == shapes_run.scores.ap
        == max(line.get("ap", 0) for line in log)
    )
    assert detector.config.min_score == shapes_run.scores.min_score


def test_a_run_or_dataset_is_never_written_over(shapes, shapes_run):
    with pytest.raises(FrcnnError, match="--resume"):
        frcnn.train(shapes, out=shapes_run.folder)
    with pytest.raises(FrcnnError, match="would change the input"):
        frcnn.train(shapes, out=shapes / "run")


def test_resuming_with_other_data_or_settings_says_what_differs(shapes, shapes_run, tmp_path):
    with pytest.raises(SettingsError, match=r"recipe\.seed was 0 and is now 3"):
        frcnn.train(shapes, out=shapes_run.folder, resume=True, seed=3)
    with pytest.raises(SettingsError, match=r"train split had 24 images.*now has 20 images"):
        frcnn.train(write_shapes(tmp_path, train=20), out=shapes_run.folder, resume=True)


@pytest.fixture(scope="module")
def undisturbed(shapes, tmp_path_factory):
    return frcnn.train(shapes, out=tmp_path_factory.mktemp("whole"), epochs=4, **TINY)


def test_a_killed_run_resumes_bit_for_bit(shapes, undisturbed, tmp_path):
    command = [
        sys.executable,
        "-m",
        "frcnn",
        "train",
        shapes,
        "--out",
        tmp_path,
        "--epochs",
        "4",
        *FLAGS,
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not (tmp_path / "last.safetensors").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert 1 <= read_checkpoint(tmp_path)[0].epoch < 4
    resumed = frcnn.train(shapes, out=tmp_path, resume=True, device="cpu")
    assert identical(weights(resumed.last), weights(undisturbed.last))
    assert [line["ap"] for line in resumed.history] == [line["ap"] for line in undisturbed.history]


def test_ctrl_c_saves_in_mid_epoch_and_validation_has_no_side_effects(
    shapes, undisturbed, tmp_path, monkeypatch
):
    interrupt_at(monkeypatch, 8)
    with pytest.raises(KeyboardInterrupt):
        frcnn.train(shapes, out=tmp_path, epochs=4, validate_every=9, **TINY)
    state = read_checkpoint(tmp_path)[0]
    assert (state.epoch, state.batch) == (1, 2)
    resumed = frcnn.train(shapes, out=tmp_path, resume=True, device="cpu")
    assert identical(weights(resumed.last), weights(undisturbed.last))


def test_the_four_steps_share_a_trunk_and_resume_in_mid_step(shapes, tmp_path, monkeypatch):
    options = {
        "preset": "faster-zf",
        "config": paper_settings("faster-zf"),
        "schedule": "alternating",
        "device": "cpu",
    }
    options["config"]["model"]["rpn"]["anchor_sizes"] = [[32, 48, 64]]
    data = write_shapes(tmp_path / "set", 6, 2)
    whole = frcnn.train(data, out=tmp_path / "whole", epochs=1, **options)

    def same(prefix, a, b):
        return identical(*(weights(whole.folder / f"step{n}.safetensors", prefix) for n in (a, b)))

    assert same("backbone", 2, 3) and same("backbone", 3, 4) and not same("backbone", 1, 2)
    assert same("rpn", 3, 4) and not same("rpn", 1, 3) and not same("rpn", 2, 3)
    assert same("heads", 2, 3) and not same("heads.0.hidden", 3, 4)
    assert [sorted(line["losses"]) for line in whole.history] == [
        ["rpn_box", "rpn_score"],
        ["box", "class"],
    ] * 2

    for step, resume, place in (
        (6, False, (0, 0, 6)),
        (2, True, (1, 0, 2)),
    ):  # a step's end, then its middle
        interrupt_at(monkeypatch, step)
        with pytest.raises(KeyboardInterrupt):
            frcnn.train(data, out=tmp_path / "cut", epochs=1, resume=resume, **options)
        state = read_checkpoint(tmp_path / "cut")[0]
        assert (state.stage, state.epoch, state.batch) == place
    resumed = frcnn.train(data, out=tmp_path / "cut", resume=True, device="cpu")
    assert identical(weights(resumed.best), weights(whole.best))


def test_alternating_needs_an_rpn(cli, shapes):
    result = cli("train", shapes, "--preset", "fast-zf", "--schedule", "alternating")
    assert result.code == 1 and "has none" in result.err


def test_fast_rcnn_trains_on_search_and_any_preset_on_a_file(cli, shapes, tmp_path):
    run = frcnn.train(
        shapes, preset="fast-vggm", config=paper_settings("fast-vggm"), epochs=1, device="cpu"
    )
    assert load_model(run.best).heads[0].offset_mean.any()
    assert cli("propose", shapes, "--out", "p.jsonl").code == 0
    assert (
        cli(
            "train",
            shapes,
            "--proposals",
            "p.jsonl",
            "--epochs",
            "12",
            "--validate-every",
            "12",
            *FLAGS,
        ).code
        == 0
    )
    scores = cli(
        "eval", shapes, "--model", f"{run.folder}-2", "--proposals", "p.jsonl", "--json"
    ).json[0]
    assert scores["ap50"] > 0.7


def test_tiles_are_trained_on_and_remembered(shapes, tmp_path):
    run = frcnn.train(shapes, out=tmp_path, tile=96, epochs=1, **TINY)
    assert read_checkpoint(tmp_path)[0].updates == 24 * 3 / 4
    assert frcnn.load(run).config.input.tile == 96


def test_a_time_budget_and_patience_each_end_a_run(shapes, tmp_path):
    assert len(frcnn.train(shapes, out=tmp_path / "a", minutes=0.001, **TINY).history) == 1
    still = frcnn.train(
        shapes,
        out=tmp_path / "b",
        epochs=9,
        patience=2,
        learning_rate=1e-30,
        tensorboard=True,
        **TINY,
    )
    assert len(still.history) == 3 and any((still.folder / "tensorboard").iterdir())


def test_non_finite_steps_are_skipped_and_then_stop_the_run(shapes, tmp_path, monkeypatch, capsys):
    losses, steps = RCNN.losses, iter(range(99))

    def failing(*arguments, **options):
        terms = losses(*arguments, **options)
        return terms | {"box": terms["box"] * (torch.nan if next(steps) else 1)}

    monkeypatch.setattr(RCNN, "losses", failing)
    with pytest.raises(
        FrcnnError, match=r"5 bad steps in a row: the box loss was not finite on train\d+\.png"
    ):
        frcnn.train(shapes, out=tmp_path, **TINY)
    assert capsys.readouterr().err.count("Skipped a step") == 4
    assert all(value.isfinite().all() for value in weights(tmp_path / "last.safetensors").values())


def test_running_out_of_memory_names_the_setting(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(RCNN, "losses", lambda *_, **__: torch.empty(2**60))
    with pytest.raises(FrcnnError, match="--batch-size"):
        frcnn.train(shapes, out=tmp_path, **TINY)


def test_a_failed_download_says_what_to_do(shapes, tmp_path, monkeypatch):
    def offline(*arguments, **options):
        raise ConnectionError("no route\nto host")

    monkeypatch.setattr(pretrained, "_source", offline)
    with pytest.raises(ModelError, match=r"resnet50.*no route to host.*--backbone-weights"):
        frcnn.train(shapes, out=tmp_path, preset="balanced", init="imagenet")


def test_two_processes_end_identical_and_score_as_one(cli, shapes, tmp_path, python):
    (tmp_path / "job.py").write_text(f"""
import os, torch, frcnn
from frcnn.training.trainer import Trainer
fit = Trainer.fit
def fit_and_save(trainer, *arguments):
    fit(trainer, *arguments)
    torch.save(trainer.learner.model.state_dict(), "rank" + os.environ["RANK"])
Trainer.fit = fit_and_save
frcnn.train({str(shapes)!r}, out="run", epochs=3, accumulate=2, **{TINY!r})
from frcnn.cli import main
main(["eval", {str(shapes)!r}, "--model", "run", "--device", "cpu", "--json"])
""")
    launch = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    )
    together = json.loads(
        python(
            *launch,
            "job.py",
            GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
            CUDA_VISIBLE_DEVICES="",
        )
    )
    assert identical(torch.load(tmp_path / "rank0"), torch.load(tmp_path / "rank1"))
    alone = cli("eval", shapes, "--model", tmp_path / "run", "--device", "cpu", "--json").json[0]
    assert together["images"] == 8 and together["ap"] > 0
    assert together["coco"] == pytest.approx(alone["coco"], abs=1e-6)


@pytest.mark.parametrize("agnostic", [False, True])
def test_fine_tuning_keeps_the_classes_that_the_model_knows(agnostic):
    source = RCNN(small_model("nano", head={"agnostic": agnostic}).config, ["cat", "dog", "person"])
    for weight in source.heads.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    places = np.array([-1, 0, 1])
    tuned = RCNN(source.config, ["dog", "person", "unicorn"])
    pretrained.inherit(tuned, source.state_dict(), places)
    pooled = torch.randn(1, 4, *source.config.head.grid, source.pyramid.channels)
    (old_logits, old_offsets), (logits, offsets) = source.heads[0](pooled), tuned.heads[0](pooled)
    # An agnostic head shares an object's score out among the classes, so only their odds remain.
    torch.testing.assert_close(logits[..., 2] - logits[..., 1], old_logits.diff()[..., 2])
    kept = [0] if agnostic else [0, 2, 3]
    torch.testing.assert_close(logits[..., : len(kept)], old_logits[..., kept])
    torch.testing.assert_close(offsets[:, :, :2], old_offsets[:, :, 1:])


@pytest.mark.parametrize("ranks", [(), (4, 8)])
def test_a_classifier_s_fc6_keeps_its_meaning(ranks):
    model = small_model("fast-zf")
    given = {
        name.removeprefix("backbone.network."): value for name, value in model.state_dict().items()
    }
    of_rank_4 = (torch.randn(32, 4) @ torch.randn(4, 256 * 36) / 100).view(32, 256, 6, 6)
    given |= {"fc6.weight": of_rank_4, "fc6.bias": torch.randn(32)}
    config = override(model.config, {"head": {"ranks": ranks}})
    fc6 = pretrained.from_classifier(config, ["a"], given).heads[0].hidden[0]
    region = torch.randn(1, 256, 6, 6)
    expected = torch.conv2d(region, given["fc6.weight"], given["fc6.bias"]).flatten(1)
    torch.testing.assert_close(
        fc6(region.permute(0, 2, 3, 1).flatten(1)), expected, atol=1e-3, rtol=1e-3
    )


def test_offsets_are_measured_for_each_class():
    model, shifts = small_model("fast-zf"), np.array([[4, 0, 4, 0], [8, 0, 8, 0]] * 10, np.float32)
    measure_offsets(
        model, [sample([[20, 20, 120, 120]], [1])], [shifts + np.float32([20, 20, 120, 120])]
    )
    np.testing.assert_allclose(model.heads[0].offset_mean[:, 0], [0, -0.06 * 20 / 21], atol=1e-6)


def test_defaults_fit_dense_small_objects_but_the_user_wins():
    dense = [
        sample(
            [[n % 60 * 10, n // 60 * 10, n % 60 * 10 + 8, n // 60 * 10 + 8] for n in range(600)],
            size=(1280, 960),
        )
    ]
    fitted = planned(Request("nano"), dense)
    assert fitted.head.max_detections >= 600 and fitted.rpn.test_top[1] >= 1200
    assert fitted.input.short_side == 576 and fitted.rpn.anchor_sizes[0][0] == 8
    request = Request("nano", [{"model": {"head": {"max_detections": 7}}}], 320)
    chosen = planned(request, dense)
    assert (chosen.head.max_detections, chosen.input.short_side) == (7, 320)


def test_accurate_normalises_its_maps_unless_it_starts_from_a_model_that_does_not(tmp_path):
    plain = small_model("accurate", pyramid={"layer_norm": False})
    save_model(plain, path := tmp_path / "m.safetensors")
    changes = [{"model": {"backbone": {"name": "convnext_atto"}}}]
    request = Request("accurate", changes, sources=Sources(init=str(path)))
    assert not planned(request, [sample([[0, 0, 99, 99]])]).pyramid.layer_norm
    pyramid, maps = (
        small_model("accurate").pyramid,
        [torch.randn(1, n, 2, 2) for n in (40, 80, 160, 320)],
    )
    torch.testing.assert_close(pyramid([99 * x for x in maps]), pyramid(maps), atol=1e-3, rtol=0)


def test_validation_uses_a_proposal_file_as_eval_does(cli, shapes, tmp_path):
    assert cli("propose", shapes, "--out", "p.jsonl").code == 0
    few = {"model": {"search": {"count": 1}}}
    run = frcnn.train(shapes, out=tmp_path / "r", proposals="p.jsonl", config=few, epochs=3, **TINY)
    assert run.scores.ap == frcnn.evaluate(run, shapes, proposals="p.jsonl").ap > 0


@pytest.mark.parametrize("kind", ["sgd", "adamw"])
def test_a_weight_s_layout_in_memory_changes_neither_its_update_nor_its_state(kind):
    start, gradient = torch.randn(2, 4, 3, 3, 5)
    results = []
    for layout in (torch.contiguous_format, torch.channels_last):
        weight = start.clone(memory_format=layout).requires_grad_()
        optimiser = Optimiser({"w": weight}, Recipe(optimiser=kind, learning_rate=0.1, warmup=0))
        for progress in (0, 0.5):
            optimiser.gradients[0].add_(gradient)
            optimiser.update(progress, 1)
        results.append((weight.detach(), optimiser.state()))
    torch.testing.assert_close(*results)
    assert (results[0][0] - start).abs().mean() > 0.01


def test_sgd_follows_caffe_through_a_rate_drop():
    layer = torch.nn.Linear(1, 1)
    recipe = Recipe(
        optimiser="sgd", learning_rate=0.1, weight_decay=0.01, bias_rate=2, warmup=0, drop_at=0.5
    )
    optimiser, expected, velocity = (
        Optimiser(dict(layer.named_parameters()), recipe),
        np.array([layer.weight.item(), layer.bias.item()]),
        0,
    )
    for progress, rate in ((0, 0.1), (0.25, 0.1), (0.5, 0.01), (0.75, 0.01)):
        torch._foreach_add_(optimiser.gradients, 6.0)  # two batches, each with a gradient of 3
        optimiser.update(progress, 2)
        velocity = 0.9 * velocity + rate * np.array([3 + 0.01 * expected[0], 2 * 3])
        expected = expected - velocity
    assert [layer.weight.item(), layer.bias.item()] == pytest.approx(expected, abs=1e-5)
