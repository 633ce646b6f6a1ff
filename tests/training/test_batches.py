import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenes import sample

from frcnn import load_dataset
from frcnn.config import Config, InputConfig, Recipe
from frcnn.data.tiles import tile_windows, with_tiles
from frcnn.training.augment import augment
from frcnn.training.batches import Batches

INPUT = InputConfig(short_side=120, long_side=200)


@given(st.integers(0, 2**31))
def test_boxes_and_proposals_follow_their_pixels(shapes, seed):
    samples = load_dataset(shapes).splits["train"]
    source, rng = samples[seed % len(samples)], np.random.default_rng(seed)
    view = augment(source, source.boxes, (128, 96), INPUT, Recipe(), rng)
    np.testing.assert_array_equal(view.proposals, view.boxes)
    coloured = np.ptp(view.pixels, axis=2) > 110
    inside = np.zeros_like(coloured)
    for (x1, y1, x2, y2), ignored in zip(view.boxes.round().astype(int), view.ignore, strict=True):
        inside[max(y1 - 3, 0) : y2 + 3, max(x1 - 3, 0) : x2 + 3] = True
        assert ignored or coloured[y1:y2, x1:x2].mean() > 0.6
    assert not (coloured & ~inside).any()


def test_an_epoch_covers_every_image_and_repeats_exactly(shapes):
    samples = load_dataset(shapes).splits["train"]
    first, second = (
        Batches(samples, None, Config(INPUT), Recipe(batch_size=5), rank=r, ranks=2) for r in (0, 1)
    )
    assert len(first.plan(0)) == len(second.plan(0)) == len(first) == 3
    assert {i for batches in (first, second) for batch in batches.plan(0) for i in batch} == set(
        range(24)
    )
    assert first.plan(0) != first.plan(1)
    torch.testing.assert_close(
        next(first.epoch(1, start=2))[1].images, list(first.epoch(1))[2][1].images
    )


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(64, 900))
def test_tiles_cover_the_image_and_overlap(width, height, tile):
    windows = np.array(tile_windows((width, height), tile)).reshape(-1, 4)
    assert len(windows) or max(width, height) <= tile
    for axis, side in enumerate((width, height) if len(windows) else ()):
        starts = np.unique(windows[:, axis])
        assert (starts[0], windows[:, axis + 2].max()) == (0, side)
        assert (np.diff(starts) <= 0.75 * tile + 1).all()


def test_a_tile_ignores_objects_that_it_barely_sees():
    with with_tiles([sample([[280, 10, 380, 60]], size=(512, 300))], 300) as (whole, left, right):
        assert right.read().tobytes() == whole.read().crop((212, 0, 512, 300)).tobytes()
    assert (left.boxes.tolist(), left.ignore.tolist()) == ([[280, 10, 300, 60]], [True])
    assert (right.boxes.tolist(), right.ignore.tolist()) == ([[68, 10, 168, 60]], [False])


def test_wide_and_tall_images_never_share_a_batch():
    samples = [sample([], size=(64, 48) if n % 4 else (48, 64)) for n in range(11)]
    plan = Batches(samples, None, Config(INPUT), Recipe(batch_size=4)).plan(0)
    assert sorted(len({samples[i].width for i in batch}) for batch in plan) == [1, 1, 1]
    assert {i for batch in plan for i in batch} == set(range(11))
