"""Handing a model's dense layers, and a few whole blocks, to the CPU's fastest kernels."""

from typing import Any

import torch
from torch import nn

from frcnn.accelerate.folding import folded
from frcnn.models.conv import Conv
from frcnn.models.mobilenet import Block, Excitation
from frcnn.models.rcnn import RCNN
from frcnn.models.rewire import Bottleneck, is_a
from frcnn.ops.dispatch import cpu_layers
from frcnn.ops.packed import PackedConv, PackedLinear
from frcnn.ops.sparse import SparseLinear

OUTPUT_LAYERS = "score", "offset", "salience", "classify"

_LIGHT = 250_000  # weights


def packed(model: RCNN, dtype: torch.dtype) -> RCNN:
    """A `folded` copy for the CPU. Its heads' scores and offsets stay in float32."""
    fixed = folded(model, torch.device("cpu"))
    # Matrix units multiply bfloat16 faster than Winograd's transforms could feed them.
    has_amx = dtype == torch.bfloat16 and torch.cpu.get_capabilities().get("amx_bf16", False)
    _pack_children(fixed, (), dtype, has_amx)
    return fixed


def _pack_children(parent: Any, path: tuple[str, ...], dtype: torch.dtype, has_amx: bool) -> None:
    is_exact = dtype == torch.float32
    for name, module in list(parent.named_children()):
        is_output = name in OUTPUT_LAYERS and ("heads" in path or ("rpn" in path and is_exact))
        if isinstance(module, Block) and _is_light(_layers_of(module)[-1]):
            module = _light_block(_layers_of(module), module.shortcut)
        elif "pyramid" in path and is_exact and _is_light(module):
            module = _light_block([module], shortcut=False)
        elif is_output:
            module = cpu_layers().Dense(module)
        elif isinstance(module, Conv):
            # Rounding errors would build up along a backbone's main path, or a deep head's.
            is_aside = "pyramid" in path or "rpn" in path or isinstance(parent, Bottleneck)
            may_round = is_aside and not has_amx
            module = PackedConv(
                module, module.weight, module.bias, module.activation, dtype, may_round=may_round
            )
        elif isinstance(module, SparseLinear) and module.by_input and is_exact:
            continue
        elif isinstance(module, nn.Linear) and "heads" in path:
            module = cpu_layers().Dense(module) if is_exact else PackedLinear(module, dtype)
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


def _layers_of(module: nn.Module) -> list[Any]:
    if isinstance(module, Conv | Excitation):
        return [module]
    return [layer for child in module.children() for layer in _layers_of(child)]


def _is_light(layer: Any) -> bool:
    """Whether it is a small 1×1 or depthwise layer, given that it is MobileNet's or a neck's."""
    if not isinstance(layer, Conv) or layer.out_channels < cpu_layers().LANES:
        return False
    return (layer.kernel_size == (1, 1) or layer.groups > 1) and layer.weight.numel() < _LIGHT


def _light_block(layers: list[Any], shortcut: bool) -> nn.Module:
    kernels = cpu_layers()

    def step(layer: Any) -> Any:
        if isinstance(layer, Excitation):
            reduce, _, expand, _ = layer
            gate = kernels.Pointwise(expand.weight, expand.bias, "hardsigmoid")
            return kernels.Excite(step(reduce), gate)
        given = layer.weight, layer.bias, layer.activation
        if layer.groups > 1:
            return kernels.Depthwise(*given, layer.stride[0])
        return kernels.Pointwise(*given)

    return kernels.LightBlock(list(map(step, layers)), shortcut)
