"""Checks of a set of kernels against torchvision's operators. Run as a script, it checks Triton's."""

import torch
import torchvision
from scenes import random_boxes
from torch.nn import functional as F

from frcnn.ops.matcher import _RESULTS


def check_nms(kernels, seed, count, threshold, limit, device="cpu"):
    generator = torch.Generator().manual_seed(seed)
    boxes = random_boxes(generator, 3 * count, -20, 60).view(3, count, 4)
    scores = torch.rand(3, count, generator=generator)
    boxes[1], scores[1] = (boxes[1] / 8).round() * 8, (scores[1] * 4).round()  # ties and flat boxes
    scores[0, ::3] = scores[2] = -torch.inf  # absent boxes, and an empty list
    kept = kernels.nms(boxes.to(device), scores.to(device), threshold, limit).cpu()
    for own_boxes, own_scores, own_kept in zip(boxes, scores, kept, strict=True):
        present = (own_scores > -torch.inf).nonzero()[:, 0]
        expected = present[torchvision.ops.nms(own_boxes[present], own_scores[present], threshold)]
        assert own_kept.tolist() == (expected.tolist() + [-1] * limit)[:limit]


def check_pool(kernels, seed, count, channels, grid, samples, device="cpu"):
    generator = torch.Generator().manual_seed(seed)
    # Few distinct values make ties for the maximum.
    maps = [
        torch.randint(-3, 4, (2, h, w, channels), generator=generator).float()
        for h, w in ((9, 13), (5, 4))
    ]
    boxes = random_boxes(generator, 2 * count, -5, 16).view(2, count, 4)
    boxes[1] = (
        (boxes[1] * 2).round() / 2 if samples == 0 else boxes[1]
    )  # halves, which round outwards
    boxes[0, 0] = torch.tensor([30.0, 30, 40, 40])
    levels = torch.randint(-1, 2, (2, count), generator=generator)
    upstream = torch.randn(2, count, *grid, channels, generator=generator)

    planar = [features.permute(0, 3, 1, 2).clone().requires_grad_() for features in maps]
    expected = torch.zeros_like(upstream)
    for level, features in enumerate(planar):
        regions = [own[chosen] for own, chosen in zip(boxes, levels == level, strict=True)]
        if samples:
            pooled = torchvision.ops.roi_align(
                features, [r + 0.5 for r in regions], grid, 1, samples, True
            )
        else:
            pooled = torchvision.ops.roi_pool(features, regions, grid)
        expected[levels == level] = pooled.permute(0, 2, 3, 1)
    expected.backward(upstream)

    inputs = [features.to(device) for features in maps], boxes.to(device), levels.to(device)
    close = {"atol": 1e-4, "rtol": 1e-4, "check_device": False}
    torch.testing.assert_close(kernels.pool(*inputs, *grid, samples), expected, **close)
    gradients = kernels.unpool(*inputs, upstream.to(device), samples)
    torch.testing.assert_close(gradients, [f.grad.permute(0, 2, 3, 1) for f in planar], **close)


def check_overlaps(kernels, seed, count, objects, device="cpu"):
    generator = torch.Generator().manual_seed(seed)
    candidates, boxes = (
        (random_boxes(generator, 2 * n).view(2, n, 4) / 8).round()  # with ties
        + torch.tensor([0, 0, 1, 1])
        for n in (count, objects)
    )
    usable, valid, kept = (
        torch.rand(2, n, generator=generator) < 0.8 for n in (count, objects, objects)
    )
    areas = torch.stack([torchvision.ops.box_area(own) for own in candidates])
    given = candidates, areas, usable, boxes, ~kept, valid
    results = kernels.overlaps(_RESULTS, *(tensor.to(device) for tensor in given))
    for b, (best, index, covered, chosen) in enumerate(zip(*results, strict=True)):
        iou = torchvision.ops.box_iou(boxes[b], candidates[b]) * usable[b]
        shared = iou * (torchvision.ops.box_area(boxes[b])[:, None] + areas[b]) / (1 + iou)
        ignored, iou = shared * (valid & ~kept)[b, :, None], iou * (valid & kept)[b, :, None]
        assert torch.equal(best.cpu(), iou.amax(0)) and torch.equal(index.cpu(), iou.argmax(0))
        torch.testing.assert_close(covered.cpu(), ignored.amax(0))
        assert torch.equal(chosen.cpu(), ((iou == iou.amax(1, keepdim=True)) & (iou > 0)).any(0))


def check_layer(kernels, channels, size, activation, shortcut, device):
    """A convolution, a frozen norm, a shortcut and an activation, and their gradients."""
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(channels, channels, size, padding=size // 2, bias=False).to(device)
    norm = torch.nn.BatchNorm2d(channels).to(device).eval()
    for numbers in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        torch.nn.init.uniform_(numbers, 0.5, 2)
    x, upstream = (2 * torch.randn(2, channels, 5, 7, device=device) for _ in range(2))
    learning = x.requires_grad_(), conv.weight, norm.weight, norm.bias

    def ours():
        weight, bias = kernels.fold(conv.weight, norm, torch.float32)
        out = F.conv2d(x, weight, padding=size // 2)
        return kernels.finish(out, bias, x if shortcut else None, activation)

    expected = getattr(F, activation, torch.clone)(norm(conv(x)) + x * shortcut)
    results = [(out, *torch.autograd.grad(out, learning, upstream)) for out in (ours(), expected)]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)
    with torch.no_grad():
        torch.testing.assert_close(ours(), expected, atol=1e-3, rtol=1e-3)
        x[0, 0, 0, 0] = torch.nan
        assert ours()[0, :, 0, 0].isnan().all()


if __name__ == "__main__":
    from frcnn.kernels import gpu, gpu_conv

    place = "cuda" if torch.cuda.is_available() else "cpu"
    for case in ((0, 1, 0.47, 1), (1, 300, 0.69, 300), (2, 300, 0.31, 7), (3, 1200, 0.613, 900)):
        check_nms(gpu, *case, place)
    for case in ((0, 1, 1), (1, 1500, 20)):
        check_overlaps(gpu, *case, place)
    for case in ((0, 5, 3, (2, 3), 2), (1, 3, 260, (1, 2), 1), (2, 8, 5, (3, 2), 0)):
        check_pool(gpu, *case, place)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for case in ((3, 1, "none", False), (120, 3, "relu", True), (8, 3, "hardswish", False)):
            check_layer(gpu_conv, *case, place)
