"""The second branch, its feature cache and its teaching, on a tiny trunk that needs no download."""

import dataclasses
import os
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from msgspec.structs import replace
from PIL import Image
from safetensors.torch import save_file
from scenes import TINY, TINY_VIT, photo, sample, small_model, write_shapes

import frcnn
from frcnn.checkpoint.bundled import trunk_branch_weights
from frcnn.config import Config, InputConfig, Recipe
from frcnn.errors import DataError, ModelError
from frcnn.models import pretrained
from frcnn.models.backbone import TransformerBackbone
from frcnn.models.losses import hint_loss
from frcnn.models.rcnn import RCNN
from frcnn.training.batches import Batches
from frcnn.training.data import TrainingData
from frcnn.training.feature_cache import FeatureCache, Store
from frcnn.training.run import read_checkpoint
from frcnn.training.teacher import Teacher, unlabelled_images
from frcnn.training.validator import SHARES, Validation, Validator


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    torch.manual_seed(0)
    file = tmp_path_factory.mktemp("trunk") / "trunk.safetensors"
    save_file(timm.create_model(TINY_VIT).state_dict(), file)
    return TINY | {"preset": None, "backbone": TINY_VIT, "backbone_weights": file, "epochs": 3}


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("few"), 8, 4)


@pytest.fixture(scope="module")
def run(few, options, tmp_path_factory):
    return frcnn.train(few, out=tmp_path_factory.mktemp("base"), validate_every=3, **options)


@pytest.fixture
def trunk_calls(monkeypatch):
    calls, forward = [], TransformerBackbone.forward
    monkeypatch.setattr(TransformerBackbone, "forward", lambda *a: calls.append(1) or forward(*a))
    return calls


def test_both_branches_learn_and_the_trunk_stays_as_given(few, run, options):
    first, last = run.history[0].losses, run.history[-1].losses
    assert run.preset == "base" and all(last[k] < first[k] for k in ("class", "trunk_class"))
    detector, given = (
        frcnn.load(run, precision="float32"),
        timm.create_model(TINY_VIT, checkpoint_path=options["backbone_weights"]),
    )
    torch.testing.assert_close(
        detector.model.trunk.backbone.network.blocks.state_dict(),
        given.blocks.state_dict(),
        atol=0,
        rtol=0,
    )
    assert detector.config.trunk.std == (0.5, 0.5, 0.5)
    assert frcnn.evaluate(detector, few).ap == pytest.approx(run.scores.ap, abs=0.01)


def test_it_resumes_bit_for_bit_whether_or_not_there_is_a_cache(
    few, run, options, tmp_path, monkeypatch, trunk_calls
):
    options = options | {"out": tmp_path / "run", "validate_every": 3}
    frcnn.train(few, callbacks=[lambda record: True], **options)
    assert len(trunk_calls) == 1  # to measure the neck's inputs; every view is in the cache
    monkeypatch.setenv("FRCNN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FRCNN_CACHE_GB", "0")
    resumed = frcnn.train(few, resume=True, **options)
    weights = [frcnn.load(each.last).model.state_dict() for each in (resumed, run)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert not (tmp_path / "cache/features").exists()


def test_the_cache_knows_pixels_and_weights_and_rebuilds_what_is_damaged(
    tmp_path, monkeypatch, trunk_calls
):
    monkeypatch.setenv("FRCNN_CACHE", str(tmp_path))
    branch = small_model("base").trunk
    images, sizes = torch.tensor(photo(96, 64))[None], torch.tensor([[90.0, 60.0]])
    expected = branch.extract(images, sizes)

    def misses(images):
        before, maps = len(trunk_calls), FeatureCache(branch, "float32")(images, sizes)
        return len(trunk_calls) - before, all(map(torch.equal, maps, expected))

    assert [misses(images), misses(images)] == [(1, True), (0, True)]
    [file] = (tmp_path / "features").iterdir()
    file.write_bytes(file.read_bytes()[:-2] + b"!!")
    assert [misses(images), misses(images), misses(255 - images)] == [
        (1, True),
        (0, True),
        (1, False),
    ]
    branch.backbone.network.norm.bias.data += 1
    assert misses(images) == (1, False)


def test_the_store_drops_its_least_used_files_and_survives_having_no_disk(tmp_path):
    store = Store(tmp_path / "store", 450)
    for age, key in enumerate("abcd"):
        store.put(key, bytes(100))
        os.utime(tmp_path / "store" / key, (age, age))
    store.get("a")
    store.put("e", bytes(100))
    assert [key for key in "abcde" if store.get(key)] == ["a", "d", "e"]
    blocked = Store(tmp_path / "store/a/under-a-file", 1000)
    blocked.put("a", b"content")
    assert blocked.get("a") is None


def test_the_bundled_branch_fits_the_preset():
    description, weights = trunk_branch_weights()
    own = RCNN(description.config, description.classes).state_dict()
    needed = {
        k: v.shape for k, v in own.items() if k.startswith("trunk.") and ".backbone." not in k
    }
    assert {name: weight.shape for name, weight in weights.items()} == needed


def test_without_its_trunk_the_default_is_nano_and_asking_for_base_fails(
    few, tmp_path, monkeypatch, capsys
):
    def offline(name):
        raise ConnectionError("no route to host")

    monkeypatch.setattr(pretrained, "_source", offline)
    options = TINY | {"preset": None, "epochs": 1}
    assert frcnn.train(few, out=tmp_path / "a", **options).preset == "nano"
    assert "Training nano instead of base" in capsys.readouterr().err
    with pytest.raises(ModelError, match="no route to host"):
        frcnn.train(few, out=tmp_path / "b", **options | {"preset": "base"})


def test_a_trunk_of_the_wrong_shape_names_its_file(few, options, tmp_path):
    with pytest.raises(ModelError, match=r"trunk\.safetensors"):
        frcnn.train(few, out=tmp_path, **options | {"backbone": "test_vit3"})


def test_a_teacher_labels_new_images_but_never_the_dataset_s_own(shapes, shapes_run):
    dataset = frcnn.load_dataset(shapes)
    truth = {s.digest: s for s in dataset.splits["train"]}
    images = unlabelled_images(shapes, dataset.splits["val"])
    assert {s.digest for s in images} == truth.keys()
    classes = [*dataset.classes, "unknown"]
    labelled = Teacher(str(shapes_run.folder), torch.device("cpu")).label(images, classes)
    right = [sorted(s.labels[~s.ignore]) == sorted(truth[s.digest].labels) for s in labelled]
    assert np.mean(right) > 0.7 and {s.unasked for s in labelled} == {(2,)}
    with pytest.raises(DataError, match="no images beyond"):
        unlabelled_images(shapes, dataset.samples)


def test_a_student_learns_from_both_kinds_of_image(cli, few, shapes, run):
    flags = "--image-size", 96, "--epochs", 2, "--unlabelled", shapes / "train"
    result = cli("train", few, "--teacher", run.folder, *flags, "--out", "student")
    assert result.code == 0 and "Training nano" in result.err and "20 images" in result.err
    assert "ms an image" in result.out and "frcnn train" in result.out.splitlines()[-1]
    assert "--teacher" in cli("train", few, *flags).err


def test_no_unlabelled_image_nearly_copies_a_val_image(few, shapes_run, tmp_path):
    (folder := tmp_path / "new").mkdir()
    for split in ("train", "val"):
        Image.open(few / split / f"{split}0.png").save(folder / f"{split}.jpg")
    options = TINY | {"teacher": shapes_run, "unlabelled": folder, "epochs": 1}
    run = frcnn.train(few, out=tmp_path / "run", **options)
    assert read_checkpoint(run.folder).state.origin.data["unlabelled folder"].startswith("1 images")


def test_a_student_resumes_bit_for_bit(few, shapes_run, tmp_path):
    options = TINY | {"teacher": shapes_run, "epochs": 2, "validate_every": 2}
    whole = frcnn.train(few, out=tmp_path / "whole", **options)
    frcnn.train(few, out=tmp_path / "parts", callbacks=[lambda record: True], **options)
    parts = frcnn.train(few, out=tmp_path / "parts", resume=True, **options)
    weights = [frcnn.load(each.last).model.state_dict() for each in (parts, whole)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert whole.history[1].losses["hint"] < whole.history[0].losses["hint"]


def test_hints_follow_the_pixels_of_each_view():
    ramps = np.dstack([*np.mgrid[:256, :256], np.full((256, 256), 99)]).astype(np.uint8)
    whole = replace(sample([[10, 10, 99, 99]], size=(256, 256)), fetch=lambda: ramps)
    colours = torch.tensor(ramps[4::8, 4::8]).permute(2, 0, 1)
    config = Config(InputConfig(short_side=256))
    batches = Batches([whole], None, config, Recipe(crop=0.8, colour_jitter=0), hints=[colours])
    for epoch in range(8):
        batch = batches.build([0], epoch)
        seen = torch.nn.functional.avg_pool2d(batch.images.permute(0, 3, 1, 2).float(), 16)
        assert (
            (seen - batch.hints).abs().mean() < 6 < 10 < (seen.flip(3) - batch.hints).abs().mean()
        )


def test_the_hint_loss_is_the_share_that_the_reader_misses():
    features, noise = torch.randn(2, 2, 8, 30, 30, generator=torch.Generator().manual_seed(0))
    same = torch.cat([torch.zeros(1, 8), torch.eye(8)])
    everything = hint_loss(features, noise, 0 * same)
    assert hint_loss(features, features, same) == 0
    assert hint_loss(features, features + noise, same) / everything == pytest.approx(0.5, abs=0.02)
    assert hint_loss(features, features * torch.tensor([1, 0]).view(2, 1, 1, 1), same) == 0


@pytest.mark.parametrize("peak", SHARES)
def test_the_share_with_the_best_ap_is_kept(peak, monkeypatch):
    def scored(self, model):
        return Validation(SimpleNamespace(ap=-abs(model.config.trunk.share - peak)), [])

    monkeypatch.setattr(Validator, "__call__", scored)
    model, data = small_model("base"), TrainingData(("a", "b"), [sample([])], [sample([])])
    assert Validator(data, Recipe(), torch.device("cpu")).fit_share(model).scores.ap == 0
    assert model.config.trunk.share == peak


def test_it_trains_from_its_cache_and_teaches_in_bfloat16(options, tmp_path):
    few = write_shapes(tmp_path / "data", 1, 1)
    half = {"precision": "bfloat16", "epochs": 1, "image_size": 64}
    large = frcnn.train(few, out=tmp_path / "large", **options | half)
    small = frcnn.train(few, out=tmp_path / "small", teacher=large, **TINY | half)
    assert 0 < small.history[0].losses["hint"] < 4 and 0 < large.history[0].val_loss < 50


def test_the_share_is_fitted_to_the_best_weights_and_not_the_last(
    few, options, tmp_path, monkeypatch
):
    def scored(self, model):
        weight = model.heads[0].score.weight
        first.append(first[0] if first else weight.clone())
        ap = 0.5 * torch.equal(weight, first[0]) + 0.4 - abs(model.config.trunk.share - 0.5)
        scores, found = real(self, model)
        return Validation(dataclasses.replace(scores, ap=ap), found)

    first, real = [], Validator.__call__
    monkeypatch.setattr(Validator, "__call__", scored)
    run = frcnn.train(few, out=tmp_path, **options | {"epochs": 2})
    assert run.scores.ap == 0.9 and frcnn.load(run).config.trunk.share == 0.5
