import math

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from scenes import random_boxes, targets
from torchvision.models.detection._utils import BoxCoder, Matcher

from frcnn.config import HeadConfig
from frcnn.ops import boxes as geometry
from frcnn.ops.anchors import anchors_at, cell_anchors
from frcnn.ops.matcher import Matches, match
from frcnn.ops.nms import nms, soft_suppress, suppress, vote
from frcnn.ops.roi import pool, pool_regions
from frcnn.ops.sampler import sample
from frcnn.padded import Targets

generators = st.integers(0, 2**31).map(lambda seed: torch.Generator().manual_seed(seed))


def label(candidates, objects, negative=(0.0, 0.3), **options):
    candidates = torch.tensor([candidates], dtype=torch.float32)
    found = match(
        candidates,
        torch.ones(candidates.shape[:2], dtype=torch.bool),
        objects,
        0.7,
        negative,
        **options,
    )
    return [
        "+" if p else "-" if n else "."
        for p, n in zip(found.positive[0], found.negative[0], strict=True)
    ]


@given(generators)
def test_geometry_equals_torchvision(generator):
    a, b = random_boxes(generator, 20), random_boxes(generator, 20)
    torch.testing.assert_close(geometry.iou(a[:, None], b), torchvision.ops.box_iou(a, b))
    torch.testing.assert_close(
        geometry.generalised_iou(a[:, None], b), torchvision.ops.generalized_box_iou(a, b)
    )
    coder, offsets = BoxCoder((1, 1, 1, 1)), 3 * torch.randn(20, 4, generator=generator)
    torch.testing.assert_close(geometry.encode(a, b), coder.encode_single(a, b))
    torch.testing.assert_close(geometry.decode(offsets, b), coder.decode_single(offsets, b))


def test_the_papers_nine_anchors():
    published = [
        [-84, -40, 99, 55], [-176, -88, 191, 103], [-360, -184, 375, 199],
        [-56, -56, 71, 71], [-120, -120, 135, 135], [-248, -248, 263, 263],
        [-36, -80, 51, 95], [-80, -168, 95, 183], [-168, -344, 183, 359],
    ]  # fmt: skip
    first = cell_anchors((128, 256, 512), (0.5, 1, 2), 16, "paper")
    assert (first - torch.tensor([0, 0, 1, 1])).tolist() == published  # those end on the last pixel
    third_row = anchors_at(torch.tensor((2 * 50 + 7) * 9 + 4), first, 50, (16, 16))
    assert third_row.tolist() == (first[4] + torch.tensor([112, 32, 112, 32])).tolist()


@given(generators, st.integers(1, 40))
def test_matching_equals_torchvision(generator, count):
    anchors, objects = random_boxes(generator, 300), random_boxes(generator, count)
    overlap = torchvision.ops.box_iou(objects, anchors)
    expected = Matcher(0.7, 0.3, allow_low_quality_matches=True)(overlap)
    flags = torch.ones(2, count, dtype=torch.bool)
    padded = Targets(objects.expand(2, -1, -1), flags.long(), ~flags, flags)
    found = match(
        anchors.expand(2, -1, -1),
        flags[:, :1].expand(2, 300),
        padded,
        0.7,
        (0, 0.3),
        best_per_object=True,
    )
    assert torch.equal(found.positive[1], expected >= 0)
    assert torch.equal(found.negative[1], expected == -1)
    assert torch.equal(found.best[1][expected >= 0], expected[expected >= 0])


def test_matching_memory_does_not_grow_with_the_objects():
    def largest_tensor(count):
        flags = torch.ones(1, count, dtype=torch.bool)
        objects = Targets(torch.rand(1, count, 4), flags.long(), ~flags, flags)
        with torch.profiler.profile(profile_memory=True) as profile:
            match(torch.rand(1, 5000, 4), torch.ones(1, 5000).bool(), objects, 0.7, (0, 0.3))
        return max(event.self_cpu_memory_usage for event in profile.events())

    assert largest_tensor(2000) == largest_tensor(16) > 0


def test_an_object_outside_every_anchor_makes_none_positive():
    anchors = [[0, 0, 10, 10], [10, 10, 20, 20]]
    assert label(anchors, targets([[500, 500, 600, 600]]), best_per_object=True) == ["-", "-"]


def test_ignored_regions_are_neither_object_nor_background():
    anchors = [[0, 0, 100, 100], [10, 10, 20, 20], [200, 200, 220, 220]]
    assert label(anchors, targets([[0, 0, 100, 100]], ignore=[(0, 0)]), best_per_object=True) == [
        ".",
        ".",
        "-",
    ]


def test_fast_rcnn_background_is_a_band_unless_the_image_is_empty():
    regions = [[0, 0, 10, 10], [0, 0, 10, 2], [50, 50, 60, 60]]
    assert label(regions, targets([[0, 0, 10, 10]]), (0.1, 0.5)) == ["+", "-", "."]
    assert label(regions, targets([]), (0.1, 0.5)) == ["-", "-", "-"]


@given(st.integers(0, 40), st.integers(0, 40))
def test_sampling_takes_positives_up_to_their_share_then_negatives(positives, negatives):
    place = torch.arange(100)[None]
    matches = Matches(place, place < positives, place >= 100 - negatives)
    drawn, chosen = sample(matches, 32, 0.25)
    assert len(drawn.unique()) == 32
    assert chosen.positive.sum() == min(positives, 8)
    assert chosen.negative.sum() == min(negatives, 32 - min(positives, 8))
    assert torch.equal(chosen.best, drawn)


@given(generators, st.integers(1, 60))
def test_suppression_by_class_equals_torchvision(generator, limit):
    boxes, scores = random_boxes(generator, 120), torch.rand(120, generator=generator)
    classes = torch.arange(3).repeat_interleave(40)
    expected = torchvision.ops.batched_nms(boxes, scores, classes, 0.2)[:limit]
    found = suppress(boxes.view(1, 3, 40, 4), scores.view(1, 3, 40), 0.2, limit)
    assert torch.equal(found.boxes[found.valid], boxes[expected])
    assert torch.equal(found.labels[found.valid], classes[expected])


def test_soft_nms_lowers_overlapping_boxes_of_the_same_class_only():
    one_class = [[0.0, 0, 10, 10], [0, 0, 10, 9], [0, 0, 10, 5], [50, 50, 60, 60]]
    boxes, scores = torch.tensor([[one_class] * 2]), torch.full((1, 2, 4), -torch.inf)
    scores[0, 0], scores[0, 1, 0] = torch.tensor([0.9, 0.8, 0.7, 0.5]), 0.6
    found = soft_suppress(boxes, scores, HeadConfig(nms_iou=0.8, soft_sigma=0.5), torch.tensor(0.1))
    assert found.scores[found.valid].tolist() == pytest.approx(
        [0.9, 0.6, 0.5, 0.7 * math.exp(-0.25 / 0.5)]
    )
    assert found.labels[found.valid].tolist() == [0, 1, 0, 0]


def test_voting_averages_near_boxes_of_the_same_class_by_score_and_overlap():
    near, far, other = [0.0, 0, 10, 8], [0.0, 0, 10, 4], [0.0, 0, 10, 11]
    boxes = torch.tensor([[[[0.0, 0, 10, 10], near, far], [other] * 3]])
    scores = torch.tensor([[[0.9, 0.6, 0.8], [0.5, 0.5, 0.5]]])
    found = vote(suppress(boxes, scores, 0.3, 4), boxes, scores, 0.04)
    weight = 0.6**2 * math.exp(-(0.2**2) / 0.04)
    expected = [[0, 0, 10, (0.81 * 10 + weight * 8) / (0.81 + weight)], other, [0] * 4, [0] * 4]
    torch.testing.assert_close(found.boxes[0], torch.tensor(expected))


@given(generators)
def test_pyramid_pooling_equals_torchvision(generator):
    maps = [torch.randn(1, 3, 640 // s, 640 // s, generator=generator) for s in (4, 8, 16, 32)]
    boxes = random_boxes(generator, 50, 0, 640)
    peer = torchvision.ops.MultiScaleRoIAlign(list("0123"), 7, 2)
    expected = peer(dict(zip("0123", maps, strict=True)), [boxes], [(640, 640)])
    config, valid = HeadConfig(pooling="align_legacy"), torch.ones(1, 50, dtype=torch.bool)
    pooled = pool_regions(maps, (4, 8, 16, 32), boxes[None], valid, config)
    torch.testing.assert_close(pooled[0].permute(0, 3, 1, 2), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("samples", [0, 2])
def test_operators_are_registered_correctly(samples):
    boxes = random_boxes(torch.Generator().manual_seed(0), 6, 0, 8)[None]
    maps = [torch.randn(1, 8, 8, 3, requires_grad=True)]
    torch.library.opcheck(pool, (maps, boxes, torch.zeros(1, 6).long(), 2, 3, samples))
    torch.library.opcheck(nms, (boxes, torch.rand(1, 6), 0.5, 4))
