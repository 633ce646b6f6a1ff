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
    return outputs
