"""What the matcher needs to know of candidates' overlaps with objects, in Triton."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["count", "capacity"])
def overlaps(
    candidates: tl.tensor,
    areas: tl.tensor,
    usable: tl.tensor,
    objects: tl.tensor,
    ignore: tl.tensor,
    valid: tl.tensor,
    best: tl.tensor,
    index: tl.tensor,
    covered: tl.tensor,
    chosen: tl.tensor,
    highest: tl.tensor,
    count: tl.tensor,
    capacity: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """See `ops.matcher`. `chosen` goes by `highest` [B, G], each object's best overlap so far."""
    image = tl.program_id(1).to(tl.int64)
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    own, mask = image * count + lanes, lanes < count
    x1, y1 = tl.load(candidates + own * 4, mask, 0.0), tl.load(candidates + own * 4 + 1, mask, 0.0)
    x2 = tl.load(candidates + own * 4 + 2, mask, 0.0)
    y2 = tl.load(candidates + own * 4 + 3, mask, 0.0)
    area, is_usable = tl.load(areas + own, mask, 1.0), tl.load(usable + own, mask, 0) != 0
    own_best, own_covered = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    own_index, own_chosen = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int1)
    number = capacity * 0
    while number < capacity:
        at = image * capacity + number
        if tl.load(valid + at):
            left, top = tl.load(objects + at * 4), tl.load(objects + at * 4 + 1)
            right, bottom = tl.load(objects + at * 4 + 2), tl.load(objects + at * 4 + 3)
            width = tl.maximum(tl.minimum(right, x2) - tl.maximum(left, x1), 0.0)
            height = tl.maximum(tl.minimum(bottom, y2) - tl.maximum(top, y1), 0.0)
            shared = tl.where(is_usable, width * height, 0.0)
            if tl.load(ignore + at):
                own_covered = tl.maximum(own_covered, shared)
            else:
                overlap = tl.div_rn(shared, tl.abs((right - left) * (bottom - top)) + area - shared)
                own_index = tl.where(overlap > own_best, number, own_index)
                own_best = tl.maximum(own_best, overlap)
                if tl.max(overlap, 0) > 0:
                    record = tl.atomic_max(highest + at, tl.max(overlap, 0), sem="relaxed")
                    own_chosen |= overlap == record
        number += 1
    tl.store(best + own, own_best, mask)
    tl.store(index + own, own_index, mask)
    tl.store(covered + own, own_covered, mask)
    tl.store(chosen + own, own_chosen, mask)
