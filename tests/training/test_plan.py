"""Which preset, weights and settings a request leads to."""

import pytest
import timm
import torch
import torchvision
from scenes import sample, small_model

from frcnn.checkpoint.model_file import save_model
from frcnn.config import BackboneConfig
from frcnn.errors import ModelError
from frcnn.models import published
from frcnn.models.backbone import build_backbone
from frcnn.models.rcnn import RCNN
from frcnn.models.torchvision_import import convert
from frcnn.training import plan, start
from frcnn.training.data import TrainingData
from frcnn.training.plan import Request
from frcnn.training.run import Sources
from frcnn.training.start import Start

SMALL_OBJECTS = [sample([[0, 0, 30, 30]], size=(1600, 1200))]


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setattr(start, "published_weights", lambda config: {})


def planned(request, samples=SMALL_OBJECTS, device="cpu", classes=("a", "b")):
    data = TrainingData(classes, samples, samples[:1])
    return request.plan(data, torch.device(device), Start(request.sources))


@pytest.mark.parametrize(
    ("request_", "preset"),
    [
        (Request(), "base"),
        (Request(changes=[{"model": {"head": {"grid": [7, 5]}}}]), "base"),
        (Request(backbone="vit_tiny_patch16_224"), "base"),
        (Request(changes=[{"recipe": {"minutes": 9}}]), "base"),
        (Request(changes=[{"recipe": {"minutes": 1e-4}}]), "nano"),
        (Request(backbone="resnet18"), "nano"),
        (Request(sources=Sources(init="imagenet")), "nano"),
        (Request(sources=Sources(init="starter")), "nano"),
    ],
)
def test_the_default_preset_on_a_cpu(request_, preset):
    assert planned(request_)[0].preset == preset


@pytest.mark.parametrize(
    ("images", "device", "views", "trains"),
    [
        (20, "cpu", 4, False),
        (400, "cpu", 1, False),
        (50, "cuda", None, False),
        (2000, "cuda", None, True),
    ],
)
def test_the_trunk_s_schedule_follows_the_data_and_the_device(images, device, views, trains):
    recipe = planned(Request("base"), SMALL_OBJECTS * images, device)[0].settings.recipe
    assert (recipe.views, recipe.train_trunk) == (views, trains)


def test_a_frozen_paper_network_uses_the_cache():
    frozen = Request("faster-vgg16", [{"recipe": {"frozen_stride": 16}}])
    assert [planned(r)[0].settings.recipe.views for r in (frozen, Request("faster-vgg16"))] == [
        2,
        None,
    ]


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({}, ("sgd", 1e-3)),
        ({"frozen_stride": 16}, ("adamw", 1e-4)),
        ({"frozen_stride": 16, "optimiser": "sgd"}, ("sgd", 1e-3)),
        ({"frozen_stride": 16, "learning_rate": 2e-3}, ("sgd", 2e-3)),
    ],
)
def test_a_frozen_paper_network_takes_adamw_unless_told_how_to_learn(chosen, expected):
    recipe = planned(Request("fast-vgg16", [{"recipe": chosen}]))[0].settings.recipe
    assert (recipe.optimiser, recipe.learning_rate) == expected


def test_the_papers_anchors_keep_their_share_of_a_smaller_image():
    chosen = [{"model": {"rpn": {"anchor_sizes": [[9, 90]]}}}]
    requests = [
        Request("faster-vgg16"),
        Request("faster-vgg16", image_size=300),
        Request("faster-vgg16", chosen, image_size=300),
    ]
    rpns = [planned(request)[0].settings.model.rpn for request in requests]
    assert [(*rpn.anchor_sizes, rpn.min_side) for rpn in rpns] == [
        ((128, 256, 512), 16),
        ((64, 128, 256), 8),
        ((9, 90), 8),
    ]


def test_starting_from_a_run_never_enlarges_the_input_twice(tmp_path):
    first = planned(Request("nano"))[0].settings.model
    save_model(RCNN(first, ["a", "b"]), path := tmp_path / "m.safetensors")
    again = Request(sources=Sources(init=str(path)))
    assert first.input.short_side == 576 and planned(again)[0].settings.model == first
    assert planned(again, classes=("c",))[0].settings.model.input == first.input


def test_a_backbone_gets_the_statistics_that_it_learnt():
    origin, _ = planned(Request(backbone="mobilenetv3_large_100.miil_in21k_ft_in1k"))
    assert origin.settings.model.input.std == (1, 1, 1)


def test_a_classifier_s_own_file_loads_whole_or_not_at_all(tmp_path):
    weights = timm.create_model("convnext_atto").state_dict()
    backbone = build_backbone(BackboneConfig("convnext_atto"), weights)
    assert torch.equal(backbone.network.stem_1.bias, weights["stem.1.bias"])
    assert torch.equal(backbone.network.stem_0.weight, weights["stem.0.weight"])
    del weights["stem.0.weight"]
    with pytest.raises(ModelError, match=r"stem_0\.weight"):
        build_backbone(BackboneConfig("convnext_atto"), weights)


def test_mirrored_classes_turn_flips_off_unless_the_user_asks_for_them(monkeypatch, capsys):
    monkeypatch.setattr(plan, "mirrored_classes", lambda *_: [(0, 1)])
    assert not planned(Request("nano"))[0].settings.recipe.flip
    assert "a and b" in capsys.readouterr().err
    assert planned(Request("nano", [{"recipe": {"flip": True}}]))[0].settings.recipe.flip


def test_balanced_starts_from_coco_or_says_that_it_cannot(monkeypatch, capsys):
    def offline(name):
        raise ModelError("No connection.")

    monkeypatch.setattr(published, "download", offline)
    assert planned(Request(), device="cuda")[0].sources.init is None
    assert "ImageNet" in capsys.readouterr().err

    coco = convert(torchvision.models.detection.fasterrcnn_resnet50_fpn(weights_backbone=None))
    monkeypatch.setattr(published, "download", lambda name: coco)
    origin, begin = planned(Request(), device="cuda", classes=("person",))
    weights = begin.model(origin.settings.model, ["person"], None).state_dict()
    assert origin.settings.model.head.pooling == "align_legacy"
    for name, value in coco.state_dict().items():
        assert torch.equal(weights[name], value[: len(weights[name])]), name


def test_a_preset_keeps_every_layer_of_a_model_with_a_wider_pyramid(tmp_path):
    head = {"grid": (5, 5), "context": 1, "agnostic": False, "cascade_ious": ()}
    given = small_model("nano", pyramid={"channels": 128, "mixers": ()}, head=head)
    save_model(given, file := tmp_path / "wide.safetensors")
    origin, begun = planned(Request("nano", sources=Sources(init=str(file))))
    model = begun.model(origin.settings.model, ("a", "b"), None)
    torch.testing.assert_close(model.state_dict(), given.state_dict())
    assert model.config.head.context == 1
