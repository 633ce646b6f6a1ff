"""What surrounds a convolution, in Triton: a norm's folding before it, and one pass after it.

Maps are [cells, channels]. A weight has a row of `length` values for each channel.
"""

import triton
import triton.language as tl


@triton.jit
def _tile(cells: tl.tensor, channels: tl.tensor, SIDE: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's channels, and the offsets and mask of its square of the map."""
    across = tl.cdiv(channels, SIDE)
    rows = (tl.program_id(0) // across).to(tl.int64) * SIDE + tl.arange(0, SIDE)
    lanes = tl.program_id(0) % across * SIDE + tl.arange(0, SIDE)
    mask = (rows < cells)[:, None] & (lanes < channels)[None, :]
    return lanes, rows[:, None] * channels + lanes[None, :], mask


@triton.jit(do_not_specialize=["cells", "activation"])
def finish(
    out: tl.tensor,
    bias: tl.tensor,
    onto: tl.tensor,
    cells: tl.tensor,
    channels: tl.tensor,
    activation: tl.tensor,
    SIDE: tl.constexpr,
) -> None:
    """Add `bias` and any `onto` to `out`. Then 1 is a ReLU and 2 a hardswish. Both keep a NaN."""
    lanes, offsets, mask = _tile(cells, channels, SIDE)
    value = tl.load(out + offsets, mask).to(tl.float32)
    value += tl.load(bias + lanes, lanes < channels).to(tl.float32)[None, :]
    if onto is not None:
        value += tl.load(onto + offsets, mask).to(tl.float32)
    if activation == 1:
        value = tl.where(value < 0, 0.0, value)
    elif activation == 2:
        value *= tl.minimum(tl.maximum(value + 3, 0.0), 6.0) * (1 / 6)
    tl.store(out + offsets, value, mask)


@triton.jit(do_not_specialize=["cells"])
def unfinish(
    upstream: tl.tensor,
    rectified: tl.tensor,
    gradient: tl.tensor,
    of_bias: tl.tensor,
    cells: tl.tensor,
    channels: tl.tensor,
    SIDE: tl.constexpr,
) -> None:
    """The `gradient` behind a ReLU, if one gave `rectified`, and the sum of each channel's."""
    lanes, offsets, mask = _tile(cells, channels, SIDE)
    value = tl.load(upstream + offsets, mask, 0.0).to(tl.float32)
    if rectified is not None:
        value = tl.where(tl.load(rectified + offsets, mask, 0.0) > 0, value, 0.0)
        tl.store(gradient + offsets, value, mask)
    tl.atomic_add(of_bias + lanes, tl.sum(value, 0), lanes < channels, sem="relaxed")


@triton.jit
def fold(
    weight: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    eps: tl.tensor,
    folded: tl.tensor,
    bias: tl.tensor,
    length: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """One program for each block of a row."""
    row = tl.program_id(0)
    lanes = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    scale = tl.load(gain + row) * tl.rsqrt(tl.load(variance + row) + eps)
    offsets, mask = row * length + lanes, lanes < length
    tl.store(folded + offsets, tl.load(weight + offsets, mask) * scale, mask)
    tl.store(bias + row, tl.load(shift + row) - tl.load(mean + row) * scale)


@triton.jit
def unfold(
    weight: tl.tensor,
    gain: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    eps: tl.tensor,
    of_folded: tl.tensor,
    of_bias: tl.tensor,
    of_weight: tl.tensor,
    of_gain: tl.tensor,
    length: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """One program for each row."""
    row = tl.program_id(0)
    unit = tl.rsqrt(tl.load(variance + row) + eps)
    scale, products = tl.load(gain + row) * unit, tl.zeros([BLOCK], tl.float32)
    start = row * 0
    while start < length:
        lanes = start + tl.arange(0, BLOCK)
        offsets, mask = row * length + lanes, lanes < length
        upstream = tl.load(of_folded + offsets, mask, 0.0).to(tl.float32)
        products += upstream * tl.load(weight + offsets, mask, 0.0)
        tl.store(of_weight + offsets, upstream * scale, mask)
        start += BLOCK
    of_scale = tl.sum(products, 0) - tl.load(of_bias + row) * tl.load(mean + row)
    tl.store(of_gain + row, of_scale * unit)
