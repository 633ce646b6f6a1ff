"""The number type of the dense layers. Boxes, scores and NMS are always float32."""

from typing import get_args

import torch

from frcnn.config import Precision
from frcnn.errors import SettingsError
from frcnn.fallback import Accelerator


def resolve_precision(name: str, device: torch.device, *, training: bool = False) -> Precision:
    """`name`, with `auto` replaced by the fastest type that `device` has in hardware."""
    for known in get_args(Precision):
        if name == known != "auto":
            return known
    if name != "auto":
        raise SettingsError(
            f"There is no precision {name!r}. Choose from {', '.join(get_args(Precision))}."
        )
    if device.type != "cuda":
        return "bfloat16" if device.type == "cpu" and cpu_has_bfloat16() else "float32"
    generation = torch.cuda.get_device_capability(device)[0]
    # bfloat16 needs no loss scaling, and float16 is the more exact.
    if training and generation >= 8:
        return "bfloat16"
    return "float16" if generation >= 7 else "float32"


def cpu_has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself, and oneDNN is allowed to use that."""
    try:
        native = torch.cpu.get_capabilities().get("avx512_bf16", False)
        return native and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    except AttributeError:  # a build of torch without oneDNN
        return False


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    """Run dense layers in a resolved `precision`, whatever the calling program has set."""
    half = precision != "float32"
    dtype = getattr(torch, precision) if half else None
    return torch.autocast(device.type, dtype, half, cache_enabled=False)


def half_precision(precision: Precision) -> Accelerator:
    """One model's right to use `precision`. Whether float16 overflows depends on the weights."""
    return Accelerator(f"Running in {precision}", "float32 takes over")
