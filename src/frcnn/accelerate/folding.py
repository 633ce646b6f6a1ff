"""Turning a model from its training form into the form that runs fastest."""

import copy

import torch
from torch import nn

from frcnn.models.conv import Conv
from frcnn.models.rcnn import RCNN
from frcnn.ops.packed import PackedConv, PackedLinear


def folded(model: RCNN, device: torch.device, dtype: torch.dtype = torch.float32) -> RCNN:
    """A copy for inference, with norms folded in and dense layers' weights in `dtype`."""
    shared = {id(p): nn.Parameter(p.detach(), requires_grad=False) for p in model.parameters()}
    fixed = copy.deepcopy(model, shared).eval().to(device)
    for module in list(fixed.modules()):
        if isinstance(module, Conv):
            weight, bias = module.folded()
            module.norm, module.weight = None, nn.Parameter(weight, requires_grad=False)
            module.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)
        if isinstance(module, nn.Conv2d | nn.Linear):
            module.to(dtype)
    return fixed


def packed(model: RCNN) -> RCNN:
    """Hand the dense layers of a `folded` float32 model to the CPU's fastest kernels, in place."""
    if torch.backends.mkldnn.is_available():
        for name, module in list(model.named_modules()):
            if isinstance(module, Conv):
                model.set_submodule(name, PackedConv(module, module.activation))
            elif type(module) is nn.Linear and name.startswith("heads."):
                model.set_submodule(name, PackedLinear(module))
    return model
