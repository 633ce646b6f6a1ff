"""Rewiring a stock backbone so that each convolution owns the norm and activation after it.

Who feeds whom is read from the autograd graph of one small pass, so no naming scheme is assumed.
"""

import sys
from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from frcnn.models.conv import Conv, FrozenNorm

PROBE_SIDE = 128
_ACTIVATIONS = {nn.ReLU: "relu", nn.Hardswish: "hardswish"}


def is_a(module: nn.Module, library: str, name: str) -> bool:
    """Whether its type is that class of that library, which is not imported just to find out."""
    return type(module) is getattr(sys.modules.get(library), name, None)


class Call(NamedTuple):
    module: nn.Module
    source: Any  # the autograd nodes of its input and output
    result: Any
    shape: torch.Size


def trace(network: nn.Module) -> tuple[list[Call], list[Tensor]]:
    """Run `network` once. Returns its modules' calls, in the order they end, and its outputs."""
    calls: list[Call] = []
    sources: list[Any] = []

    def enter(module: nn.Module, inputs: tuple[Any, ...]) -> None:
        sources.append(getattr(inputs[0], "grad_fn", None) if inputs else None)

    def leave(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        source = sources.pop()
        if isinstance(output, Tensor):
            calls.append(Call(module, source, output.grad_fn, output.shape))

    hooks = [module.register_forward_pre_hook(enter) for module in network.modules()]
    hooks += [module.register_forward_hook(leave) for module in network.modules()]
    with torch.inference_mode(False), torch.enable_grad():
        device = next(network.parameters()).device
        probe = torch.zeros(1, 3, PROBE_SIDE, PROBE_SIDE, device=device, requires_grad=True)
        outputs = list(network(probe))
    for hook in hooks:
        hook.remove()
    return calls, outputs


def _count_readers(outputs: list[Tensor]) -> Counter[Any]:
    readers: Counter[Any] = Counter()
    pending: list[Any] = [output.grad_fn for output in outputs]
    while pending:
        node = pending.pop()
        readers[node] += 1
        if node is not None and readers[node] == 1:
            pending += [earlier for earlier, _ in node.next_functions]
    return readers


def rewire(network: nn.Module) -> list[Tensor]:
    """Rewire `network`, in evaluation mode, in place. Returns its maps for the probe image."""
    calls, outputs = trace(network)
    readers, uses = _count_readers(outputs), Counter(call.module for call in calls)
    names = {module: name for name, module in network.named_modules()}
    movable = [call for call in calls if uses[call.module] == 1 and not call.module._forward_hooks]
    follower = {
        call.source: call
        for call in movable
        if readers[call.source] == 1
        and (
            type(call.module) in (nn.BatchNorm2d, *_ACTIVATIONS)
            or is_a(call.module, "timm.layers", "BatchNormAct2d")
        )
    }
    for call in movable:
        if type(call.module) is not nn.Conv2d or call.module.padding_mode != "zeros":
            continue
        conv = Conv.adopt(call.module)
        network.set_submodule(names[call.module], conv)
        after = follower.get(call.result)
        name, module = (names[after.module], after.module) if after else ("", None)
        if after and isinstance(module, nn.BatchNorm2d) and module.affine:
            conv.norm = FrozenNorm(module)
            built_in = getattr(module, "act", None)
            network.set_submodule(name, built_in or nn.Identity())
            if built_in:
                module = built_in
            elif after := follower.get(after.result):
                name, module = names[after.module], after.module
        if module is not None and type(module) in _ACTIVATIONS:
            conv.activation = _ACTIVATIONS[type(module)]
            network.set_submodule(name, nn.Identity())
    for block, name in names.items():
        if _is_plain_bottleneck(block):
            network.set_submodule(name, Bottleneck(block))
    return outputs


def _is_plain_bottleneck(block: Any) -> bool:
    """Whether nothing is left of a ResNet block but its convolutions and its last ReLU."""
    if not is_a(block, "timm.models.resnet", "Bottleneck") or block._forward_hooks:
        return False
    left = {name for name, part in block.named_children() if type(part) is not nn.Identity}
    ends_plainly = isinstance(block.conv3, Conv) and type(block.act3) is nn.ReLU
    return ends_plainly and left - {"downsample"} == {"conv1", "conv2", "conv3", "act3"}


class Bottleneck(nn.Module):
    """A ResNet block whose last convolution adds the shortcut, which saves passes over the map.

    Only a stage's first block reads a map that is kept, and its shortcut is a new one.
    """

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.conv1, self.conv2, self.conv3 = block.conv1, block.conv2, block.conv3
        self.conv3.activation = "relu"
        self.downsample = block.downsample or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.conv3(self.conv2(self.conv1(x)), self.downsample(x))
