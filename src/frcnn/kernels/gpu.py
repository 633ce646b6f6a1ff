"""The Triton kernels, on tensors. Nothing here waits for the device."""

from collections.abc import Sequence

import torch
import triton
from torch import Tensor

from frcnn.kernels import gpu_nms, gpu_overlaps, gpu_roi

_NMS_TILE, _NMS_TILES = 64, 16  # a tile's bits fill one integer
_CANDIDATES = 1024  # for each program
_UNFUSED = {"enable_fp_fusion": False}  # products then round as a CPU's do, and so tie alike


def nms(boxes: Tensor, scores: Tensor, threshold: float, limit: int) -> Tensor:
    lists, length = scores.shape
    present = scores > -torch.inf
    order = scores.where(present, -torch.inf).argsort(dim=1, descending=True, stable=True)
    ranked = boxes.gather(1, order[..., None].expand(-1, -1, 4)).contiguous()
    counts = present.sum(1, dtype=torch.int32)
    found, kept = torch.zeros_like(counts), counts.new_full((lists, limit), -1)
    slab, sizes = _NMS_TILE * _NMS_TILES, {"TILE": _NMS_TILE, "TILES": _NMS_TILES} | _UNFUSED
    rivals, beaten = order.new_empty((lists, slab, _NMS_TILES)), counts.new_zeros((lists, length))
    with torch.cuda.device_of(boxes):
        for start in range(0, length, slab):
            state = counts, found, kept, rivals, beaten, length, limit, start
            gpu_nms.compare[lists, _NMS_TILES, _NMS_TILES](ranked, threshold, *state, **sizes)
            gpu_nms.choose[(lists,)](*state, **sizes, num_warps=2)
    return order.gather(1, kept.clamp(min=0).long()).where(kept >= 0, -1)


def overlaps(kinds: Sequence[torch.dtype], *given: Tensor) -> list[Tensor]:
    _, areas, usable, _, _, valid = given = tuple(tensor.contiguous() for tensor in given)
    results = [torch.empty_like(usable, dtype=kind) for kind in kinds]
    highest = areas.new_zeros(valid.shape)
    with torch.cuda.device_of(areas):
        for _ in range(2):  # only the second pass knows each object's highest overlap
            gpu_overlaps.overlaps[triton.cdiv(areas.shape[1], _CANDIDATES), len(areas)](
                *given,
                *results,
                highest,
                areas.shape[1],
                valid.shape[1],
                BLOCK=_CANDIDATES,
                **_UNFUSED,
            )
    return results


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
                enable_fp_fusion=True,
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
