"""Handing a model's dense layers, and a few whole blocks, to the CPU's fastest kernels."""

from typing import Any

import torch
from timm.layers import GELU, Mlp
from timm.models._efficientnet_blocks import SqueezeExcite
from timm.models.resnet import Bottleneck
from timm.models.vision_transformer import Attention
from torch import Tensor, nn
from torchvision.ops import SqueezeExcitation

from frcnn.accelerate.folding import folded
from frcnn.models.conv import Conv
from frcnn.models.rcnn import RCNN
from frcnn.ops.packed import PackedConv, PackedExcite, PackedLinear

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
        elif isinstance(module, Conv):
            # Rounding errors would build up along a backbone's main path, or a deep head's.
            is_aside = "pyramid" in path or "rpn" in path or type(parent) is Bottleneck
            may_round = is_aside and not has_amx
            module = PackedConv(
                module, module.weight, module.bias, module.activation, dtype, may_round=may_round
            )
        elif type(module) is nn.Linear and "heads" in path:
            module = PackedLinear(module, torch.float32 if name in OUTPUT_LAYERS else dtype)
        elif type(module) is nn.Linear and type(parent) in (Attention, Mlp):
            # Other blocks may read a layer's weight instead of calling it.
            gelu = name == "fc1" and _is_exact_gelu(parent.act)
            module = PackedLinear(module, dtype, gelu=gelu)
            if gelu:
                parent.act = nn.Identity()
        elif isinstance(module, nn.Conv2d | nn.Linear):
            module.to(dtype)
        elif module is getattr(parent, name):
            _pack_children(module, (*path, name), dtype, has_amx)
            module = _PackedBottleneck(module) if _is_plain_bottleneck(module) else module
        else:
            continue
        setattr(parent, name, module)


def _is_exact_gelu(activation: nn.Module) -> bool:
    return (
        type(activation) in (nn.GELU, GELU) and getattr(activation, "approximate", "none") == "none"
    )


def _excitation_layers(block: Any) -> tuple[nn.Conv2d, nn.Conv2d] | None:
    """The two layers of MobileNet's kind of squeeze-and-excitation, if `block` is one."""
    if type(block) is SqueezeExcite:
        first, second, gate = block.conv_reduce, block.conv_expand, block.gate
    elif type(block) is SqueezeExcitation:
        first, second, gate = block.fc1, block.fc2, block.scale_activation
    else:
        return None
    is_usual = getattr(first, "activation", None) == "relu" and type(gate) is nn.Hardsigmoid
    return (first, second) if is_usual else None


def _is_plain_bottleneck(block: Any) -> bool:
    """Whether nothing is left of a ResNet block but its convolutions and its last ReLU."""
    if type(block) is not Bottleneck or type(block.act3) is not nn.ReLU or block._forward_hooks:
        return False
    left = {name for name, part in block.named_children() if type(part) is not nn.Identity}
    is_packed = isinstance(block.conv3, PackedConv)
    return is_packed and left - {"downsample"} == {"conv1", "conv2", "conv3", "act3"}


class _PackedBottleneck(nn.Module):
    """The last convolution adds itself to the shortcut, which saves two passes over the map.

    Only a stage's first block reads a map that is kept, and its shortcut is a new one.
    """

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.conv1, self.conv2, self.conv3 = block.conv1, block.conv2, block.conv3
        self.shortcut = block.downsample or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.conv3.direct(self.conv2(self.conv1(x)), onto=self.shortcut(x))
