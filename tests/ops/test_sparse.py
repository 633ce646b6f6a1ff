import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from frcnn.kernels import cpu
from frcnn.ops.sparse import SparseLinear


def mostly_zeros(*shape, density=0.1):
    return torch.randn(shape) * (torch.rand(shape) < density)


@given(
    st.sampled_from([1, 5, 1030]),
    st.sampled_from([1, 127, 128, 600]),
    st.sampled_from([1, 33, 400]),
    st.sampled_from([0, 0.1, 1]),
)
@settings(max_examples=25)
def test_the_sparse_product_is_the_dense_one(rows, inner, columns, density):
    left, right = mostly_zeros(rows, inner, density=density), torch.randn(inner, columns)
    torch.testing.assert_close(cpu.sparse_product(left, right), left @ right, atol=2e-4, rtol=0)


@pytest.mark.parametrize("by_input", [False, True])
@pytest.mark.parametrize(("density", "calls"), [(0.1, 2), (0.9, 0)])
def test_a_sparse_layer_has_a_linear_layers_values_and_gradients(
    density, calls, by_input, monkeypatch
):
    made, product = [], cpu.sparse_product
    monkeypatch.setattr(cpu, "sparse_product", lambda *sides: made.append(1) or product(*sides))
    layer, x = SparseLinear(700, 40, by_input=by_input), mostly_zeros(2, 150, 700, density=density)
    upstream, inputs = (
        mostly_zeros(2, 150, 40, density=density),
        [x.requires_grad_(), *layer.parameters()],
    )
    ours, theirs = (
        (out, *torch.autograd.grad(out, inputs, upstream))
        for out in (layer(x), F.linear(x, layer.weight, layer.bias))
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    assert len(made) == calls
