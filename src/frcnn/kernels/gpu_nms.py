"""Greedy non-maximum suppression in Triton: one program for each score-sorted list."""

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


@triton.jit(do_not_specialize=["length", "limit"])
def nms(
    boxes: tl.tensor,
    counts: tl.tensor,
    kept: tl.tensor,
    length: tl.tensor,
    limit: tl.tensor,
    threshold: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Write the positions of the survivors among the first `counts` [L] of `boxes` [L, N, 4]."""
    row = tl.program_id(0).to(tl.int64)
    boxes += row * length * 4
    kept += row * limit
    count = tl.load(counts + row)
    lanes = tl.arange(0, TILE)
    start = count * 0
    found = count * 0
    while (start < count) & (found < limit):
        tile = start + lanes
        present = tile < count
        unopposed = present
        checked = count * 0
        while checked < found:
            known = checked + lanes < found
            earlier = tl.load(kept + checked + lanes, known, 0)
            hits = _overlaps(boxes, earlier, known, tile, present, threshold)
            unopposed &= tl.max(hits.to(tl.int32), 0) == 0
            checked += TILE
        # Within the tile, a box lives unless a living earlier one overlaps it. Each round settles
        # at least one more box, and a few rounds usually settle them all.
        beats = _overlaps(boxes, tile, present, tile, present, threshold)
        beats &= lanes[:, None] < lanes[None, :]
        alive = unopposed
        changed = count * 0 + 1
        while changed > 0:
            update = unopposed & (tl.max((beats & alive[:, None]).to(tl.int32), 0) == 0)
            changed = tl.sum((update != alive).to(tl.int32), 0)
            alive = update
        slots = found + tl.cumsum(alive.to(tl.int32), 0) - 1
        tl.store(kept + slots, tile, alive & (slots < limit))
        found += tl.sum(alive.to(tl.int32), 0)
        start += TILE
        tl.debug_barrier()
