import os
from pathlib import Path

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from kernels.oracle import check_nms, check_overlaps, check_pool
from torch.nn import functional as F

from frcnn.kernels import cpu

seeds = st.integers(0, 2**31)


@given(seeds, st.integers(1, 400), st.sampled_from([0.0, 0.3, 0.5, 0.7]), st.integers(1, 400))
def test_nms_equals_torchvision(seed, count, threshold, limit):
    check_nms(cpu, seed, count, threshold, limit)


@given(
    seeds,
    st.integers(1, 20),
    st.sampled_from([1, 7, 130]),
    st.tuples(*[st.integers(1, 7)] * 2),
    st.integers(0, 3),
)
def test_pooling_and_its_gradient_equal_torchvision(seed, count, channels, grid, samples):
    check_pool(cpu, seed, count, channels, grid, samples)


@given(seeds, st.integers(1, 300), st.integers(1, 30))
def test_overlaps_equal_torchvision(seed, count, objects):
    check_overlaps(cpu, seed, count, objects)


def test_max_pooling_keeps_the_float32_bin_edges_of_the_original():
    ramp, box = torch.arange(64.0).view(1, 1, 64, 1), torch.tensor([[0.0, 0, 56, 0]])
    pooled = cpu.pool([ramp], box[None], torch.zeros(1, 1, dtype=torch.int64), 1, 7, 0)
    expected = torchvision.ops.roi_pool(ramp.permute(0, 3, 1, 2), [box], (1, 7))
    assert pooled.flatten().tolist() == expected.flatten().tolist()
    assert pooled.max() == 57


def test_no_boxes_give_empty_results():
    maps, boxes, levels = [torch.ones(1, 4, 4, 3)], torch.zeros(1, 0, 4), torch.zeros(1, 0).long()
    assert cpu.nms(boxes, torch.zeros(1, 0), 0.5, 2).tolist() == [[-1, -1]]
    assert cpu.pool(maps, boxes, levels, 2, 2, 2).shape == (1, 0, 2, 2, 3)


@given(seeds, st.integers(1, 9), st.integers(1, 9), st.sampled_from([3, 5, 7]), st.integers(1, 2))
def test_depthwise_gradients_equal_autograd(seed, height, width, size, stride):
    torch.manual_seed(seed)
    x = torch.randn(2, 11, height, width, requires_grad=True)
    weight = torch.randn(11, 1, size, size, requires_grad=True)
    out = F.conv2d(x, weight, None, stride, size // 2, groups=11)
    upstream = torch.randn_like(out)
    expected = torch.autograd.grad(out, (x, weight), upstream)
    actual = cpu.depthwise_backward(x, weight, upstream, stride)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@given(seeds, st.integers(0, 2))
def test_kernels_in_bfloat16_give_their_float32_results_rounded(seed, samples):
    torch.manual_seed(seed)
    maps, weight = torch.randn(2, 6, 7, 20).bfloat16(), torch.randn(20, 1, 3, 3)
    boxes, levels = (
        7 * torch.rand(2, 3, 2, 2).sort(2).values.flatten(2),
        torch.randint(-1, 1, (2, 3)),
    )

    def results(x):
        pooled, planar = cpu.pool([x], boxes, levels, 2, 2, samples), x.permute(0, 3, 1, 2)
        (back,) = cpu.unpool([x], boxes, levels, pooled.bfloat16().to(x.dtype), samples)
        return pooled, back, cpu.depthwise_backward(planar, weight, planar, 1)[0]

    for half, whole in zip(results(maps), results(maps.float()), strict=True):
        torch.testing.assert_close(half, whole.bfloat16(), atol=0, rtol=0)


@pytest.mark.parametrize("script", ["oracle", "whole_step"])
def test_triton_kernels_give_the_expected_results(python, script):
    """The oracle's checks run on the GPU if there is one, and the rest in Triton's interpreter."""
    pytest.importorskip("triton")
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    on_gpu = script == "oracle" and torch.cuda.is_available()
    python("-m", f"kernels.{script}", PYTHONPATH=path, TRITON_INTERPRET=str(int(not on_gpu)))


def compile_for_hopper(kernel, kinds, constants, warps):
    from triton import compile
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    signature = {
        name: "constexpr" if name in constants else kinds.get(name, "i32")
        for name in kernel.arg_names
    }
    source = ASTSource(kernel, signature, constants)
    return compile(
        source, GPUTarget("cuda", 90, 32), {"num_warps": warps, "enable_fp_fusion": True}
    ).asm["cubin"]


@pytest.mark.parametrize("name", ["compare", "choose"])
def test_triton_nms_compiles_for_sm90(name):
    kernel = getattr(pytest.importorskip("frcnn.kernels.gpu_nms"), name)
    kinds = dict.fromkeys(["counts", "found", "kept", "beaten"], "*i32")
    kinds |= {"boxes": "*fp32", "rivals": "*i64", "threshold": "fp32"}
    assert compile_for_hopper(kernel, kinds, {"TILE": 64, "TILES": 16}, 4)


def test_triton_overlaps_compile_for_sm90():
    kernel = pytest.importorskip("frcnn.kernels.gpu_overlaps").overlaps
    kinds = dict.fromkeys(["candidates", "areas", "objects", "best", "covered", "highest"], "*fp32")
    kinds |= dict.fromkeys(["usable", "ignore", "valid", "chosen"], "*i1") | {"index": "*i64"}
    assert compile_for_hopper(kernel, kinds, {"BLOCK": 1024}, 4)


@pytest.mark.parametrize("name", ["finish", "unfinish", "fold", "unfold"])
def test_triton_layers_compile_for_sm90(name):
    kernel = getattr(pytest.importorskip("frcnn.kernels.gpu_layers"), name)
    halves = "out", "onto", "upstream", "rectified", "gradient", "folded", "of_folded"
    kinds = dict.fromkeys(kernel.arg_names, "*fp32") | dict.fromkeys(halves, "*bf16")
    kinds |= dict.fromkeys(["cells", "channels", "activation", "length"], "i32") | {"eps": "fp32"}
    assert compile_for_hopper(kernel, kinds, {kernel.arg_names[-1]: 64}, 4)


@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize(
    ("backward", "dtype"), [(False, "*fp16"), (True, "*bf16"), (False, "*fp32")]
)
def test_triton_pooling_compiles_for_sm90(samples, backward, dtype):
    kernel = pytest.importorskip("frcnn.kernels.gpu_roi").pool
    kinds = {
        "features": dtype,
        "pooled": dtype,
        "gradient": "*fp32",
        "boxes": "*fp32",
        "levels": "*i64",
    }
    constants = {"ROWS": 7, "COLUMNS": 7, "SAMPLES": samples, "BLOCK": 256, "BACKWARD": backward}
    assert compile_for_hopper(kernel, kinds, constants, 2)
