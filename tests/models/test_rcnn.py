import copy
import math

import pytest
import timm
import torch
import torchvision
from scenes import small_batch, small_model
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

from frcnn.config import MOBILENET, BackboneConfig, BoxLoss
from frcnn.errors import ModelError, SettingsError
from frcnn.models import losses
from frcnn.models.backbone import build_backbone
from frcnn.models.mobilenet import MobileNet, TorchvisionMobileNet
from frcnn.models.paper_networks import PAPER_NETWORKS, ChannelResponseNorm, SpatialResponseNorm
from frcnn.models.rewire import rewire
from frcnn.models.svd import compress, factorise
from frcnn.ops.matcher import Matches
from frcnn.presets import PRESETS

OBJECTS = [[10, 10, 90, 100], [60, 30, 140, 110]]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_has_finite_gradients_with_and_without_objects(preset):
    model = small_model(preset).train()
    for images in ([OBJECTS, []], [[], []]):
        terms = model.losses(small_batch(model, *images))
        sum(terms.values()).backward()
        assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
        assert terms["class"] > 0
    assert terms["box"] == 0


@pytest.mark.parametrize("preset", ["base", "accurate", "faster-zf", "fast-vggm"])
def test_detection_and_losses_trace_whole_and_agree_with_eager(preset):
    torch.compiler.reset()
    model = small_model(preset).eval()
    batch = small_batch(model, OBJECTS, [])
    inputs = batch.images, batch.sizes, torch.tensor(0.05), batch.proposals
    with torch.no_grad():
        traced = torch.compile(model, fullgraph=True, backend="eager")(*inputs)
        eager = model(*inputs)
    torch.testing.assert_close(traced.scores[traced.valid], eager.scores[eager.valid])

    results = []
    for function in (
        model.train().losses,
        torch.compile(model.losses, fullgraph=True, backend="eager"),
    ):
        torch.manual_seed(0)
        results.append(function(batch))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("preset", ["base", "balanced", "faster-vgg16"])
def test_no_step_reads_a_value_or_sizes_a_tensor_by_one(preset):
    """Meta tensors have no values, so any host synchronisation raises."""
    model = small_model(preset)
    batch = tree_map_only(torch.Tensor, lambda t: t.to("meta"), small_batch(model, OBJECTS, []))
    sum(model.to("meta").train().losses(batch).values()).backward()
    found = model.eval()(batch.images, batch.sizes, torch.zeros((), device="meta"))
    assert found.boxes.shape == (2, 100 if model.trunk else 60, 4)


@pytest.mark.parametrize("preset", ["base", "accurate", "faster-zf"])
def test_boxes_and_losses_stay_float32_under_mixed_precision(preset):
    model = small_model(preset)
    batch = small_batch(model, OBJECTS)
    with torch.autocast("cpu", torch.bfloat16):
        terms = model.train().losses(batch)
        found = model.eval()(batch.images, batch.sizes, torch.tensor(0.0))
    assert {t.dtype for t in (*terms.values(), found.boxes, found.scores)} == {torch.float32}


@pytest.mark.parametrize(("preset", "convs"), [("nano", 1), ("balanced", 2), ("faster-zf", 1)])
def test_the_rpn_on_sampled_cells_equals_the_rpn_on_whole_maps(preset, convs):
    rpn = small_model(preset, rpn={"convs": convs}).rpn
    for parameter in rpn.parameters():
        nn.init.normal_(parameter, std=0.05)
    channels = rpn.hidden[0].in_channels
    maps = [
        torch.randn(2, channels, 5 - n, 6 - n, requires_grad=True) for n in range(len(rpn.strides))
    ]
    dense = [torch.cat(outputs, 1) for outputs in zip(*map(rpn.predict, maps), strict=True)]
    sparse = rpn._predict_at(maps, torch.arange(dense[0].shape[1]).expand(2, -1))
    torch.testing.assert_close(list(sparse), dense, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(a.sum() + b.square().sum(), maps) for a, b in (sparse, dense)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    "name",
    ["resnet10t", "mobilenetv3_small_050", "resnetv2_50", "regnety_002", "efficientnet_lite0"],
)
def test_rewiring_leaves_a_backbone_s_outputs_unchanged(name):
    torch.manual_seed(0)
    stock = timm.create_model(name, features_only=True).eval()
    for norm in (m for m in stock.modules() if isinstance(m, nn.BatchNorm2d)):
        for tensor in (norm.weight, norm.running_var):
            nn.init.uniform_(tensor, 0.7, 1.2)
        nn.init.normal_(norm.running_mean, std=0.1)
    rewired, images = copy.deepcopy(stock), torch.randn(1, 3, 64, 96)
    rewire(rewired)
    torch.testing.assert_close(rewired(images), stock(images), atol=1e-3, rtol=1e-3)
    left = sum(isinstance(module, nn.BatchNorm2d) for module in rewired.modules())
    assert left == (16 if name == "resnetv2_50" else 0)  # its other norms follow a sum or a pool


@pytest.mark.parametrize("name", ["no_such_network", "mixer_s32_224"])
def test_an_unusable_backbone_is_named(name):
    with pytest.raises(ModelError, match=name):
        build_backbone(BackboneConfig(name))


@pytest.mark.parametrize(
    ("name", "size"), [("zf", (39, 64)), ("vggm", (36, 61)), ("vgg16", (38, 63))]
)
def test_the_papers_feature_map_sizes(name, size):
    with FakeTensorMode():
        assert PAPER_NETWORKS[name]()(torch.zeros(1, 3, 600, 1000))[0].shape[2:] == size
    assert build_backbone(BackboneConfig(name, 1)).strides == [16]


def test_vgg16_has_17100_anchors_on_a_600_by_800_image_and_the_papers_layers():
    model = small_model("faster-vgg16").to("meta")
    features = model.features(
        torch.zeros(1, 600, 800, 3, device="meta"), torch.zeros(1, 2, device="meta")
    )
    assert model.rpn.anchors(features, 0).shape == (17_100, 4)
    assert (model.rpn.score.out_channels, model.rpn.offset.out_channels) == (18, 36)
    kinds = [type(module).__name__ for module in model.backbone.network]
    assert (kinds.count("Conv"), kinds.count("MaxPool2d")) == (13, 4)


@pytest.mark.parametrize(
    ("name", "frozen"),
    [("vggm", ["conv1"]), ("vgg16", ["conv1_1", "conv1_2", "conv2_1", "conv2_2"])],
)
def test_the_papers_frozen_layers(name, frozen):
    backbone = build_backbone(BackboneConfig(name, 1))
    backbone.freeze(PRESETS[f"faster-{name}"].recipe.frozen_stride)
    still = [n for n, p in backbone.network.named_parameters() if not p.requires_grad]
    assert still == [f"{layer}.{part}" for layer in frozen for part in ("weight", "bias")]


def test_response_norms_follow_their_formulas():
    x = 100 * torch.randn(1, 8, 5, 5)
    torch.testing.assert_close(ChannelResponseNorm()(x), F.local_response_norm(x, 5, 5e-4, 0.75, 2))
    corner = x[0, 3, 0, 0] / (1 + 5e-5 * x[0, 3, :2, :2].square().sum() / 9) ** 0.75
    torch.testing.assert_close(SpatialResponseNorm()(x)[0, 3, 0, 0], corner)


def test_losses_match_values_worked_from_the_formulas():
    """Three rows: an object of class 1, background, and padding."""
    matches = Matches(
        torch.zeros(1, 3),
        torch.tensor([[True, False, False]]),
        torch.tensor([[False, True, False]]),
    )
    logits = torch.tensor([[[1.0, 1, 2], [3, 1, 4], [9, 1, 1]]]).log()
    labels = torch.tensor([[1, 0, 0]])
    hard = losses.class_loss(logits, labels, torch.ones(1, 3), matches)
    assert hard == pytest.approx(-(math.log(2 / 4) + math.log(3 / 8)) / 2)
    soft = losses.class_loss(logits, labels, torch.full((1, 3), 0.75), matches)
    assert soft == pytest.approx(
        -(0.75 * math.log(2 / 4) + 0.25 * math.log(1 / 4) + math.log(3 / 8)) / 2
    )
    objectness = losses.objectness_loss(torch.tensor([[3.0, 1 / 4, 7]]).log(), matches)
    assert objectness == pytest.approx(-(math.log(3 / 4) + math.log(4 / 5)) / 2)

    # The targets are tx = 0.05, ty = 0, tw = 0 and th = ln 2.
    inputs = (
        torch.zeros(1, 3, 4),
        torch.tensor([0.0, 0, 20, 20]).expand(1, 3, 4),
        torch.tensor([1.0, -10, 21, 30]).expand(1, 3, 4),
        matches,
    )
    rpn = losses.box_loss(*inputs, BoxLoss(beta=1 / 9, weight=10))
    assert rpn == pytest.approx(10 * (4.5 * 0.05**2 + math.log(2) - 1 / 18) / 2)
    head = losses.box_loss(*inputs, BoxLoss(beta=1), torch.tensor([0.1, 0.1, 0.2, 0.2]))
    assert head == pytest.approx((0.5 * 0.5**2 + math.log(2) / 0.2 - 0.5) / 2)
    assert losses.box_loss(*inputs, BoxLoss("giou")) == pytest.approx(
        (1 - 380 / 820 + 20 / 840) / 2
    )


def test_the_papers_size_filter_comes_before_the_top_n():
    counts = []
    for filter_first in (True, False):
        rpn = {"anchor_sizes": [[4, 64]], "filter_first": filter_first, "nms_iou": 1.0}
        model = small_model("faster-zf", rpn=rpn).eval()
        with torch.no_grad():
            model.rpn.score.bias[6::2] = 10  # the 4-pixel anchors win
        images, sizes, *_ = small_batch(model, [])
        counts.append(
            int(model.rpn.propose(model.features(images, sizes), sizes, (20, 20)).valid.sum())
        )
    assert counts == [20, 0]


def test_truncated_svd_is_the_best_approximation_and_exact_at_full_rank():
    weight = torch.randn(20, 50)
    first, second = factorise(weight, 5)
    assert (weight - second @ first).norm() == pytest.approx(
        torch.linalg.svdvals(weight)[5:].norm().item(), 1e-4
    )
    model, pooled = small_model("fast-zf").eval(), torch.randn(1, 3, 6, 6, 256)
    torch.testing.assert_close(compress(model, (32, 32)).heads[0](pooled), model.heads[0](pooled))


@torch.no_grad()
def test_regions_that_round_to_the_same_cells_are_judged_once_with_the_same_result():
    model, sizes, rows = small_model("fast-zf").eval(), torch.tensor([[96.0, 96]] * 2), []
    features = model.features(torch.rand(1, 96, 96, 3).expand(2, -1, -1, -1) * 255, sizes)
    corners = torch.randint(0, 9, (500, 4)) * 4.0  # some lie exactly between two cells
    regions, valid = corners + torch.tensor([0, 0, 40, 40]), torch.rand(500) < 0.9
    model.heads[0].register_forward_hook(lambda _, given, out: rows.append(given[0].shape[1]))
    alone = features._replace(maps=[features.maps[0][:1]])
    once = model.judge(alone, regions[None], valid[None], sizes[:1])
    each = model.judge(features, regions.expand(2, -1, -1), valid.expand(2, -1), sizes)
    torch.testing.assert_close(once[:2], tuple(part[:1] for part in each[:2]))
    assert rows[0] < 250 < rows[1]


def test_a_compressed_model_takes_lower_ranks_as_its_original_would():
    model, pooled = small_model("fast-zf").eval(), torch.randn(1, 3, 6, 6, 256)
    once = compress(model, (16, 16))
    twice, direct = (compress(source, (8, 4)).heads[0](pooled) for source in (once, model))
    torch.testing.assert_close(twice, direct)
    for ranks in (None, (17, 4)):
        with pytest.raises(SettingsError, match=r"\[16, 16\]"):
            compress(once, ranks)


def test_a_class_that_an_image_leaves_unasked_is_not_taught_as_background():
    logits, labels = torch.tensor([[[0.0, -30, 30]] * 2]), torch.zeros(1, 2, dtype=torch.int64)
    positive = torch.tensor([[False, True]])
    terms = [
        losses.class_loss(
            logits, labels, torch.ones(1, 2), Matches(labels, positive, ~positive), unasked
        )
        for unasked in (None, torch.tensor([[False, True]]))
    ]
    assert terms == pytest.approx([(30 + 60) / 2, 60 / 2])


@pytest.mark.parametrize("levels", [1, 3, 5])
def test_our_mobilenet_is_timm_s(levels):
    torch.manual_seed(0)
    theirs = timm.create_model(MOBILENET, features_only=True).eval()
    ours, images = MobileNet(levels).eval(), torch.randn(2, 3, 64, 96)
    ours.load_state_dict(theirs.state_dict())
    for own, expected in zip(ours(images), theirs(images)[-levels:], strict=True):
        assert torch.equal(own, expected) and own.any()


def test_torchvision_s_mobilenet_keeps_its_names_and_outputs():
    layers, ours = torchvision.models.mobilenet_v3_large().features, TorchvisionMobileNet().eval()
    theirs = nn.ModuleDict({"early": layers[:14], "late": layers[14:]}).eval()
    ours.load_state_dict(theirs.state_dict())
    images = torch.randn(2, 3, 64, 96)
    torch.testing.assert_close(ours(images)[1], layers(images), atol=0, rtol=1e-3)


def test_the_starter_detects_without_the_slowest_imports(python):
    code = "import sys, numpy, frcnn; frcnn.load(device='cpu')(numpy.zeros((64, 64, 3), 'uint8'))"
    loaded = python("-c", f"{code}; print(*sys.modules)").split()
    assert "torch" in loaded and not {"timm", "torchvision", "torch._dynamo", "sympy"} & {*loaded}
