"""The Triton kernels, on tensors. Nothing here waits for the device."""

import torch
import triton
from torch import Tensor

from frcnn.kernels import gpu_nms, gpu_roi

_NMS_TILE = 64  # a tile of 128 spills registers


def nms(boxes: Tensor, scores: Tensor, threshold: float, limit: int) -> Tensor:
    lists, length = scores.shape
    present = scores > -torch.inf
    order = scores.where(present, -torch.inf).argsort(dim=1, descending=True, stable=True)
    ranked = boxes.take_along_dim(order[..., None], 1).contiguous()
    counts = present.sum(1, dtype=torch.int32)
    kept = torch.full((lists, limit), -1, dtype=torch.int32, device=boxes.device)
    with torch.cuda.device_of(boxes):
        gpu_nms.nms[(lists,)](
            ranked, counts, kept, length, limit, threshold, TILE=_NMS_TILE, num_warps=8
        )
    return order.gather(1, kept.clamp(min=0).long()).where(kept >= 0, -1)


def _launch(
    maps: list[Tensor],
    gradients: list[Tensor] | None,
    boxes: Tensor,
    levels: Tensor,
    pooled: Tensor,
    samples: int,
) -> None:
    batch, count, rows, columns, channels = pooled.shape
    block = min(triton.next_power_of_2(channels), 256)
    grid = (batch * count, rows, triton.cdiv(channels, block))
    with torch.cuda.device_of(boxes):
        for level, features in enumerate(maps):
            gpu_roi.pool[grid](
                features.contiguous(),
                gradients[level] if gradients else features,
                boxes.contiguous(),
                levels.contiguous(),
                pooled,
                level,
                count,
                *features.shape[1:],
                ROWS=rows,
                COLUMNS=columns,
                SAMPLES=samples,
                BLOCK=block,
                BACKWARD=gradients is not None,
                num_warps=2,
            )


def pool(
    maps: list[Tensor], boxes: Tensor, levels: Tensor, rows: int, columns: int, samples: int
) -> Tensor:
    pooled = maps[0].new_zeros((*levels.shape, rows, columns, maps[0].shape[3]))
    _launch(maps, None, boxes, levels, pooled, samples)
    return pooled


def unpool(
    maps: list[Tensor], boxes: Tensor, levels: Tensor, upstream: Tensor, samples: int
) -> list[Tensor]:
    gradients = [features.new_zeros(features.shape, dtype=torch.float32) for features in maps]
    _launch(maps, gradients, boxes, levels, upstream.contiguous(), samples)
    return [gradient.to(maps[0].dtype) for gradient in gradients]
