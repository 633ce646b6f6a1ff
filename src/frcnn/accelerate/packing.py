"""Handing a model's dense layers to the CPU's fastest kernels."""

from typing import Any

import torch
from torch import nn

from frcnn.accelerate.folding import folded
from frcnn.accelerate.lightening import lighten
from frcnn.models.box_head import OUTPUT_LAYERS
from frcnn.models.conv import Conv
from frcnn.models.rcnn import RCNN
from frcnn.models.rewire import Bottleneck, is_a
from frcnn.ops.packed import PackedConv, PackedLinear
from frcnn.ops.sparse import SparseLinear


def packed(model: RCNN, dtype: torch.dtype) -> RCNN:
    """A `folded` copy for the CPU. Its heads' scores and offsets stay in float32."""
    from frcnn.kernels.cpu_launch import is_cheap_to_launch

    fixed = folded(model, torch.device("cpu"))
    if is_cheap_to_launch():
        lighten(fixed, dtype)
    # Matrix units multiply bfloat16 faster than Winograd's transforms could feed them.
    has_amx = dtype == torch.bfloat16 and torch.cpu.get_capabilities().get("amx_bf16", False)
    _pack_children(fixed, (), dtype, has_amx)
    return fixed


def _pack_children(parent: Any, path: tuple[str, ...], dtype: torch.dtype, has_amx: bool) -> None:
    for name, module in list(parent.named_children()):
        if isinstance(module, Conv):
            # Rounding errors would build up along a backbone's main path, or a deep head's.
            is_aside = "pyramid" in path or "rpn" in path or isinstance(parent, Bottleneck)
            may_round = is_aside and not has_amx
            module = PackedConv(
                module, module.weight, module.bias, module.activation, dtype, may_round=may_round
            )
        elif isinstance(module, SparseLinear) and module.by_input and dtype == torch.float32:
            continue
        elif isinstance(module, nn.Linear) and "heads" in path:
            module = PackedLinear(module, torch.float32 if name in OUTPUT_LAYERS else dtype)
        elif type(module) is nn.Linear and _calls_its_layers(parent):
            gelu = name == "fc1" and _is_exact_gelu(parent.act)
            module = PackedLinear(module, dtype, gelu=gelu)
            if gelu:
                parent.act = nn.Identity()
        elif isinstance(module, nn.Conv2d | nn.Linear):
            module.to(dtype)
        elif module is getattr(parent, name):
            _pack_children(module, (*path, name), dtype, has_amx)
        else:
            continue
        setattr(parent, name, module)


def _calls_its_layers(block: nn.Module) -> bool:
    """Other blocks may read a layer's weight instead of calling it."""
    is_attention = is_a(block, "timm.models.vision_transformer", "Attention")
    return is_attention or is_a(block, "timm.layers", "Mlp")


def _is_exact_gelu(activation: nn.Module) -> bool:
    is_gelu = type(activation) is nn.GELU or is_a(activation, "timm.layers", "GELU")
    return is_gelu and getattr(activation, "approximate", "none") == "none"
