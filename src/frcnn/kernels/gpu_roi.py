"""RoIAlign and RoI max pooling in Triton: one program for each box and row of bins.

`features` and `gradient` [B, H, W, C]; `boxes` [B, N, 4] in cells; `pooled` [B, N, rows, columns,
C]. With SAMPLES of 0 a bin takes its maximum.
"""

import triton
import triton.language as tl


@triton.jit
def _tap(
    start: tl.tensor,
    end: tl.tensor,
    index: tl.tensor,
    bins: tl.tensor,
    sample: tl.tensor,
    size: tl.tensor,
    SAMPLES: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Along one axis: the two cells around a sample point, and their weights."""
    step = (end - start) / bins
    at = start + index * step + (sample + 0.5) * step / SAMPLES
    share = tl.where((at >= -1) & (at <= size), 1.0 / SAMPLES, 0.0)
    at = tl.where(at > 0, tl.minimum(at, size - 1.0), 0.0)
    low = at.to(tl.int32)
    return low, tl.minimum(low + 1, size - 1), (1 - (at - low)) * share, (at - low) * share


@triton.jit
def _span(
    start: tl.tensor, end: tl.tensor, index: tl.tensor, bins: tl.tensor, size: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Along one axis: a bin's first cell and the one past its last, quantised as in Caffe."""
    first = (start + tl.where(start < 0, -0.5, 0.5)).to(tl.int32)
    last = (end + tl.where(end < 0, -0.5, 0.5)).to(tl.int32)
    step = tl.div_rn(tl.maximum(last - first + 1, 1).to(tl.float32), bins * 1.0)
    low = first + tl.floor(index * step).to(tl.int32)
    high = first + tl.ceil((index + 1) * step).to(tl.int32)
    return tl.minimum(tl.maximum(low, 0), size), tl.minimum(tl.maximum(high, 0), size)


@triton.jit
def _visit(
    features: tl.tensor,
    gradient: tl.tensor,
    offsets: tl.tensor,
    mask: tl.tensor,
    weight: tl.tensor,
    value: tl.tensor,
    BACKWARD: tl.constexpr,
) -> tl.tensor:
    """Add a weighted cell to `value` or, going backward, the weighted `value` to the cell."""
    if BACKWARD:
        tl.atomic_add(gradient + offsets, weight * value, mask, sem="relaxed")
    else:
        value += weight * tl.load(features + offsets, mask, 0.0).to(tl.float32)
    return value


# Triton would otherwise compile again for each new image size that is a multiple of 16, or not.
@triton.jit(do_not_specialize=["level", "count", "height", "width"])
def pool(
    features: tl.tensor,
    gradient: tl.tensor,
    boxes: tl.tensor,
    levels: tl.tensor,
    pooled: tl.tensor,
    level: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SAMPLES: tl.constexpr,
    BLOCK: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    box = tl.program_id(0).to(tl.int64)
    row = tl.program_id(1)
    if tl.load(levels + box) != level:
        return
    lanes = tl.program_id(2) * BLOCK + tl.arange(0, BLOCK)
    mask = lanes < channels
    image = box // count * height * width * channels + lanes
    x1, y1 = tl.load(boxes + box * 4), tl.load(boxes + box * 4 + 1)
    x2, y2 = tl.load(boxes + box * 4 + 2), tl.load(boxes + box * 4 + 3)
    for column in range(COLUMNS):
        target = pooled + ((box * ROWS + row) * COLUMNS + column) * channels + lanes
        value = tl.zeros([BLOCK], tl.float32)
        if BACKWARD:
            value = tl.load(target, mask, 0.0).to(tl.float32)
        if SAMPLES > 0:
            for i in tl.static_range(SAMPLES):
                top, bottom, upper, lower = _tap(y1, y2, row, ROWS, i, height, SAMPLES)
                for j in tl.static_range(SAMPLES):
                    left, right, near, far = _tap(x1, x2, column, COLUMNS, j, width, SAMPLES)
                    for corner in tl.static_range(4):
                        y, y_weight = (top, upper) if corner < 2 else (bottom, lower)
                        x, x_weight = (left, near) if corner % 2 == 0 else (right, far)
                        cell = image + (y * width + x) * channels
                        weight = y_weight * x_weight
                        value = _visit(features, gradient, cell, mask, weight, value, BACKWARD)
        else:
            top, bottom = _span(y1, y2, row, ROWS, height)
            left, right = _span(x1, x2, column, COLUMNS, width)
            best = tl.full([BLOCK], float("-inf"), tl.float32)
            place = tl.full([BLOCK], -1, tl.int32)
            y, x = top, left
            while (y < bottom) & (x < right):
                seen = tl.load(features + image + (y * width + x) * channels, mask, 0.0)
                place = tl.where(seen.to(tl.float32) > best, y * width + x, place)
                best = tl.maximum(best, seen.to(tl.float32))
                y, x = tl.where(x + 1 < right, y, y + 1), tl.where(x + 1 < right, x + 1, left)
            winner = image + place * channels
            value = _visit(features, gradient, winner, mask & (place >= 0), 1.0, value, BACKWARD)
        if not BACKWARD:
            tl.store(target, value, mask)
