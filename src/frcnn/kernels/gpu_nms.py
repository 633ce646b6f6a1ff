"""Greedy non-maximum suppression in Triton, on score-sorted lists of `boxes` [L, N, 4].

A list goes in slabs of TILES × TILE boxes, from `start`. `compare` finds a slab's overlaps in
parallel, which leaves `choose`, the serial part, only bits to look at. Of each list, `counts` boxes
are present, and `found` have their positions in `kept` so far. `rivals` [L, slab, TILES] has a bit
for each better box of the slab that overlaps a box, and `beaten` [L, N] marks those that a survivor
of an earlier slab overlaps.
"""

import triton
import triton.language as tl


@triton.jit
def _overlaps(
    boxes: tl.tensor,
    rows: tl.tensor,
    row_mask: tl.tensor,
    columns: tl.tensor,
    column_mask: tl.tensor,
    threshold: tl.tensor,
) -> tl.tensor:
    """Whether each of `rows` overlaps each of `columns` by more than `threshold`."""
    ax1 = tl.load(boxes + rows * 4, row_mask, 0.0)[:, None]
    ay1 = tl.load(boxes + rows * 4 + 1, row_mask, 0.0)[:, None]
    ax2 = tl.load(boxes + rows * 4 + 2, row_mask, 0.0)[:, None]
    ay2 = tl.load(boxes + rows * 4 + 3, row_mask, 0.0)[:, None]
    bx1 = tl.load(boxes + columns * 4, column_mask, 0.0)[None, :]
    by1 = tl.load(boxes + columns * 4 + 1, column_mask, 0.0)[None, :]
    bx2 = tl.load(boxes + columns * 4 + 2, column_mask, 0.0)[None, :]
    by2 = tl.load(boxes + columns * 4 + 3, column_mask, 0.0)[None, :]
    width = tl.maximum(tl.minimum(ax2, bx2) - tl.maximum(ax1, bx1), 0.0)
    height = tl.maximum(tl.minimum(ay2, by2) - tl.maximum(ay1, by1), 0.0)
    shared = width * height
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared
    return (shared > threshold * union) & (shared > 0)


@triton.jit(do_not_specialize=["length", "limit", "start"])
def compare(
    boxes: tl.tensor,
    threshold: tl.tensor,
    counts: tl.tensor,
    found: tl.tensor,
    kept: tl.tensor,
    rivals: tl.tensor,
    beaten: tl.tensor,
    length: tl.tensor,
    limit: tl.tensor,
    start: tl.tensor,
    TILE: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    """One program for each list and pair of tiles."""
    row, tile, other = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.program_id(2)
    count, known = tl.load(counts + row), tl.load(found + row)
    if (start + tile * TILE >= count) | (known >= limit):
        return
    boxes += row * length * 4
    lanes = tl.arange(0, TILE)
    own = start + tile * TILE + lanes
    if other <= tile:
        better = start + other * TILE + lanes
        hits = _overlaps(boxes, better, better < count, own, own < count, threshold)
        bits = (hits & (better[:, None] < own[None, :])).to(tl.int64) << lanes[:, None]
        tl.store(rivals + ((row * TILES + tile) * TILE + lanes) * TILES + other, tl.sum(bits, 0))
    checked = other * TILE
    while checked < known:
        is_known = checked + lanes < known
        survivors = tl.load(kept + row * limit + checked + lanes, is_known, 0)
        overlapped = _overlaps(boxes, survivors, is_known, own, own < count, threshold)
        tl.store(beaten + row * length + own, 1, tl.max(overlapped.to(tl.int32), 0) > 0)
        checked += TILES * TILE


@triton.jit(do_not_specialize=["length", "limit", "start"])
def choose(
    counts: tl.tensor,
    found: tl.tensor,
    kept: tl.tensor,
    rivals: tl.tensor,
    beaten: tl.tensor,
    length: tl.tensor,
    limit: tl.tensor,
    start: tl.tensor,
    TILE: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    """One program for each list."""
    row = tl.program_id(0).to(tl.int64)
    count, known = tl.load(counts + row), tl.load(found + row)
    lanes, tiles = tl.arange(0, TILE), tl.arange(0, TILES)
    living = tl.zeros([TILES], tl.int64)
    tile = count * 0
    while (tile < TILES) & (start + tile * TILE < count) & (known < limit):
        own = start + tile * TILE + lanes
        words = rivals + ((row * TILES + tile) * TILE + lanes) * TILES
        earlier = tl.load(words[:, None] + tiles[None, :], tiles[None, :] < tile, 0)
        near = tl.load(words + tile)
        free = tl.load(beaten + row * length + own, own < count, 1) == 0
        free &= tl.max(((earlier & living[None, :]) != 0).to(tl.int32), 1) == 0
        # Within the tile, a box lives unless a living better one overlaps it. Each round settles
        # at least one more box, and a few rounds usually settle them all.
        alive = free
        word = tl.sum(alive.to(tl.int64) << lanes, 0)
        before = word ^ 1
        while word != before:
            before = word
            alive = free & ((near & word) == 0)
            word = tl.sum(alive.to(tl.int64) << lanes, 0)
        living = tl.where(tiles == tile, word, living)
        slots = known + tl.cumsum(alive.to(tl.int32), 0) - 1
        tl.store(kept + row * limit + slots, own, alive & (slots < limit))
        known += tl.sum(alive.to(tl.int32), 0)
        tile += 1
    tl.debug_barrier()  # every thread has read what this replaces
    tl.store(found + row, known)
