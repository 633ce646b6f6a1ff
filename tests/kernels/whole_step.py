"""A training step through Triton's interpreter, against the CPU's own kernels."""

import torch
from scenes import small_batch, small_model

from frcnn.ops import dispatch

SLIM = {
    "backbone": {"name": "test_resnet", "levels": 2},
    "pyramid": {"channels": 16},
    "rpn": {"anchor_sizes": [[16], [32], [64]], "channels": 16, "sampling": {"count": 4}},
    "head": {"grid": (1, 1), "samples": 1, "sampling": {"count": 4}},
}


def results():
    model = small_model("balanced", **SLIM)
    batch = small_batch(model, [[10, 10, 50, 60]])
    losses = model.train().losses(batch._replace(images=batch.images[:, :64, :64]))
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    gradients = torch.autograd.grad(sum(losses.values()), weights, materialize_grads=True)
    return losses, gradients


if __name__ == "__main__":
    expected = results()
    dispatch._has_triton = lambda device: True
    torch.testing.assert_close(results(), expected, atol=1e-4, rtol=1e-3)
    assert dispatch.TRITON.failure is None
