"""Handing a model's dense layers, and a few whole blocks, to the CPU's fastest kernels."""

from typing import Any

import torch
from torch import nn

from frcnn.accelerate.folding import folded
from frcnn.models.conv import Conv
from frcnn.models.mobilenet import Block, Excitation
from frcnn.models.rcnn import RCNN
from frcnn.models.rewire import Bottleneck, is_a
from frcnn.ops.packed import NarrowLayer, PackedConv, PackedExcite, PackedLinear
from frcnn.ops.sparse import SparseLinear

OUTPUT_LAYERS = "score", "offset", "salience", "classify"


def packed(model: RCNN, dtype: torch.dtype) -> RCNN:
    """A `folded` copy for the CPU. Its heads' scores and offsets stay in float32."""
    fixed = folded(model, torch.device("cpu"))
    # Matrix units multiply bfloat16 faster than Winograd's transforms could feed them.
    has_amx = dtype == torch.bfloat16 and torch.cpu.get_capabilities().get("amx_bf16", False)
    _pack_children(fixed, (), dtype, has_amx)
    return fixed


def _pack_children(parent: Any, path: tuple[str, ...], dtype: torch.dtype, has_amx: bool) -> None:
    for name, module in list(parent.named_children()):
        if layers := _excitation_layers(module):
            module = PackedExcite(*layers, dtype)
        elif _is_narrow_output(module, name, path, dtype):
            module = NarrowLayer(module)
        elif isinstance(module, Conv):
            # Rounding errors would build up along a backbone's main path, or a deep head's.
            is_aside = "pyramid" in path or "rpn" in path or isinstance(parent, Bottleneck)
            may_round = is_aside and not has_amx
            module = PackedConv(
                module, module.weight, module.bias, module.activation, dtype, may_round=may_round
            )
        elif isinstance(module, SparseLinear) and dtype == torch.float32:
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
        elif type(module) is nn.Identity and isinstance(parent, Block):
            delattr(parent, name)
            continue
        elif module is getattr(parent, name):
            _pack_children(module, (*path, name), dtype, has_amx)
        else:
            continue
        setattr(parent, name, module)


def _is_narrow_output(layer: Any, name: str, path: tuple[str, ...], dtype: torch.dtype) -> bool:
    in_float32 = "heads" in path or ("rpn" in path and dtype == torch.float32)
    return in_float32 and name in OUTPUT_LAYERS and NarrowLayer.suits(layer)


def _calls_its_layers(block: nn.Module) -> bool:
    """Other blocks may read a layer's weight instead of calling it."""
    is_attention = is_a(block, "timm.models.vision_transformer", "Attention")
    return is_attention or is_a(block, "timm.layers", "Mlp")


def _is_exact_gelu(activation: nn.Module) -> bool:
    is_gelu = type(activation) is nn.GELU or is_a(activation, "timm.layers", "GELU")
    return is_gelu and getattr(activation, "approximate", "none") == "none"


def _excitation_layers(block: Any) -> tuple[Any, Any] | None:
    """The two layers of MobileNet's kind of squeeze-and-excitation, if `block` is one."""
    if type(block) is Excitation:
        first, _, second, gate = block.children()
    elif is_a(block, "timm.models._efficientnet_blocks", "SqueezeExcite"):
        first, second, gate = block.conv_reduce, block.conv_expand, block.gate
    else:
        return None
    is_usual = getattr(first, "activation", None) == "relu" and type(gate) is nn.Hardsigmoid
    return (first, second) if is_usual else None
