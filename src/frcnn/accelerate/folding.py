"""Turning a model from its training form into the form that runs fastest."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from frcnn.models.conv import Conv
from frcnn.models.rcnn import RCNN


def light_copy(model: RCNN, shared: Mapping[int, Any]) -> RCNN:
    """A copy with modules of its own. It shares the model's plain attributes, such as a cache.

    `shared` maps the id of any other part that is not to be copied to what stands in for it.
    """
    machinery = vars(nn.Module())
    ours = (module for module in model.modules() if type(module).__module__.startswith("frcnn."))
    plain = {id(v): v for m in ours for name, v in vars(m).items() if name not in machinery}
    return copy.deepcopy(model, plain | dict(shared))


def folded(model: RCNN, device: torch.device, dtype: torch.dtype = torch.float32) -> RCNN:
    """A copy for inference, with norms folded in and dense layers' weights in `dtype`."""
    shared = {id(p): nn.Parameter(p.detach(), requires_grad=False) for p in model.parameters()}
    fixed = light_copy(model, shared).eval().to(device)
    for module in list(fixed.modules()):
        if isinstance(module, Conv):
            weight, bias = module.folded()
            module.norm, module.weight = None, nn.Parameter(weight, requires_grad=False)
            module.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)
        if isinstance(module, nn.Conv2d | nn.Linear):
            module.to(dtype)
    return fixed
