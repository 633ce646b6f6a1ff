"""Handing a folded model's small layers to Numba's kernels, which start sooner than oneDNN's."""

from typing import Any

import torch
from torch import nn

from frcnn.models.box_head import OUTPUT_LAYERS
from frcnn.models.conv import Conv
from frcnn.models.mobilenet import Block, Excitation
from frcnn.ops.dispatch import cpu_layers

_LIGHT = 250_000  # weights


def lighten(parent: nn.Module, dtype: torch.dtype, path: tuple[str, ...] = ()) -> None:
    """Under bfloat16, that is only MobileNet's blocks and the heads' output layers."""
    is_exact = dtype == torch.float32
    for name, module in list(parent.named_children()):
        is_output = name in OUTPUT_LAYERS
        is_dense = isinstance(module, nn.Linear) and not getattr(module, "by_input", False)
        if isinstance(module, Block) and _is_light(_layers_of(module)[-1]):
            setattr(parent, name, _light_block(_layers_of(module), module.shortcut))
        elif "pyramid" in path and is_exact and _is_light(module):
            setattr(parent, name, _light_block([module], shortcut=False))
        elif ("rpn" in path and is_exact and is_output) or (
            "heads" in path and is_dense and (is_exact or is_output)
        ):
            setattr(parent, name, cpu_layers().Dense(module))
        else:
            lighten(module, dtype, (*path, name))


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
