"""The layers on Numba's vector kernels give torch's results, whatever is left over at an edge."""

import numpy as np
import torch
import torchvision
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from frcnn.kernels.cpu_conv import ACTIVATIONS
from frcnn.kernels.cpu_layers import Dense, Depthwise, Excite, Pointwise, Winograd

seeds, activations = st.integers(0, 2**16), st.sampled_from(ACTIVATIONS)
widths, sides = st.integers(16, 50), st.integers(1, 30)


def maps(seed, *shape):
    torch.manual_seed(seed)
    return 3 * torch.randn(shape)


def convolved(x, weight, bias, activation="none", stride=1, onto=0):
    groups, reach = x.shape[3] // weight.shape[1], weight.shape[2] // 2
    out = F.conv2d(x.permute(0, 3, 1, 2), weight, bias, stride, reach, groups=groups)
    out = out.permute(0, 2, 3, 1) + onto
    return out if activation == "none" else getattr(F, activation)(out)


def assert_same(actual, expected):
    torch.testing.assert_close(torch.as_tensor(actual), expected, atol=5e-4, rtol=0, equal_nan=True)


@given(seeds, sides, sides, st.integers(1, 20), widths, activations)
def test_pointwise_equals_convolution(seed, height, width, inputs, outputs, activation):
    x, onto = maps(seed, 2, height, width, inputs), torch.randn(2, height, width, outputs)
    given = torch.randn(outputs, inputs, 1, 1), torch.randn(outputs), activation
    x[1, -1, -1, 0] = torch.nan  # an activation must not hide it
    assert_same(Pointwise(*given)(x.numpy()), convolved(x, *given))
    assert_same(Pointwise(*given)(x.numpy(), onto.numpy()), convolved(x, *given, onto=onto))


@given(seeds, sides, sides, widths, st.sampled_from([3, 5, 7]), st.integers(1, 2), activations)
def test_depthwise_equals_convolution(seed, height, width, channels, size, stride, activation):
    x = maps(seed, 2, height, width, channels)
    given = torch.randn(channels, 1, size, size), torch.randn(channels), activation, stride
    assert_same(Depthwise(*given)(x.numpy()), convolved(x, *given))


@given(seeds, sides, widths)
def test_excitation_equals_torchvision(seed, side, channels):
    x = 3 * maps(seed, 2, side, 3, channels)
    block = torchvision.ops.SqueezeExcitation(channels, 24, scale_activation=nn.Hardsigmoid)
    expected = block(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).detach()
    reduce = Pointwise(block.fc1.weight, block.fc1.bias, "relu")
    expand = Pointwise(block.fc2.weight, block.fc2.bias, "hardsigmoid")
    assert_same(Excite(reduce, expand)(x.numpy()), expected)


@given(seeds, st.integers(1, 200), st.integers(1, 4000), st.integers(1, 40), st.booleans())
@example(0, 7, 4000, 3, True)
def test_dense_equals_linear(seed, rows, inputs, outputs, bias):
    x, layer = maps(seed, 2, rows, inputs), nn.Linear(inputs, outputs, bias)
    assert_same(Dense(layer)(x), layer(x).detach())


def matrix_products(weights):
    return lambda rows: torch.einsum("tgi,goi->tgo", rows.unflatten(1, (36, -1)), weights)


@given(seeds, sides, sides, widths, widths, st.booleans(), st.sampled_from([None, matrix_products]))
@example(0, 123, 101, 17, 40, True, None)
@example(0, 70, 61, 16, 16, False, matrix_products)
def test_winograd_equals_convolution(seed, height, width, inputs, outputs, relu, products):
    x, bias = maps(seed, 2, height, width, inputs), torch.randn(outputs)
    weight = torch.randn(outputs, inputs, 3, 3) / np.sqrt(inputs)
    expected = convolved(x, weight, bias, "relu" if relu else "none")
    assert_same(Winograd(weight, bias, relu, products)(x), expected)
