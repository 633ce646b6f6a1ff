from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import photo, small_model

import frcnn
from frcnn.config import override
from frcnn.data.tiles import tile_windows
from frcnn.errors import SettingsError
from frcnn.inference.engines.protocol import Output
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.inference.inputs import prepare
from frcnn.inference.tiling.windows import detect_tiled
from frcnn.media.image import EXAMPLE


def assert_same(a, b):
    assert a.labels.tolist() == b.labels.tolist()
    np.testing.assert_allclose(a.scores, b.scores, atol=1e-4)
    np.testing.assert_allclose(a.boxes, b.boxes, atol=0.05)


def test_the_starter_finds_the_astronaut_from_any_kind_of_input(starter):
    found = starter(EXAMPLE)
    assert found.names[0] == "person" and (found.width, found.height) == (512, 512)
    x1, y1, x2, y2 = found.boxes[0]
    assert x1 < 100 and y1 < 60 and 300 < x2 < 450 and y2 > 430
    with Image.open(EXAMPLE) as image:
        for other in starter([str(EXAMPLE), image.copy(), np.asarray(image)]):
            assert_same(found, other)
    assert starter([]) == []


def test_boxes_are_in_the_original_pixels_even_after_a_reduced_decode(starter, tmp_path):
    Image.fromarray(photo(4096, 4096)).save(tmp_path / "large.jpg")
    np.testing.assert_allclose(
        starter(tmp_path / "large.jpg").boxes[0] / 8, starter(EXAMPLE).boxes[0], atol=12
    )


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (2, 3000)])
def test_extreme_shapes_run(starter, size):
    found = starter(photo(*size), min_score=0.001)
    assert (found.boxes >= 0).all() and (found.boxes[:, 2:] <= size).all()


def test_detections_do_not_depend_on_the_batch(starter):
    images = [
        photo(500, 375),
        photo(490, 375),
        photo(300, 500),
        255 - photo(500, 375),
        photo(495, 375),
    ]
    batched = frcnn.Detector(TorchEngine(starter.model, "cpu", precision=starter.engine.precision))
    # A CPU takes them one by one.
    batched.engine._batches = lambda inputs: [[0, 1, 3, 4], [2]]
    batched.engine.batch_size = 4
    for image, found in zip(images, batched(images, min_score=0.05), strict=True):
        assert_same(found, starter(image, min_score=0.05))


def test_threads_may_share_a_detector(starter):
    images = [photo(200 + 40 * n, 200) for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for image, found in zip(images, pool.map(starter, images), strict=True):
            assert_same(found, starter(image))


def test_the_fast_form_equals_the_training_form(starter):
    engine = TorchEngine(starter.model, "cpu", precision="float32")
    frcnn.Detector(engine)(EXAMPLE)
    inputs = *engine.stack([prepare(EXAMPLE, starter.config).whole]), torch.tensor(0.05)
    with torch.no_grad():
        torch.testing.assert_close(
            engine._network.layers(*inputs), engine.model(*inputs), atol=0.02, rtol=0
        )


def test_results_slice_like_arrays_and_thresholds_only_filter(starter):
    many = starter(EXAMPLE, min_score=0.01)
    assert (np.diff(many.scores) <= 0).all() and len(many) > len(many[:1]) == len(many[0]) == 1
    assert_same(many[many.scores > 0.3], starter(EXAMPLE, min_score=0.3))
    with pytest.raises(SettingsError, match="between 0 and 1"):
        starter(EXAMPLE, min_score=50)


def test_proposals_can_replace_the_rpn(starter):
    assert starter(EXAMPLE, proposals=[[20, 10, 370, 510]]).names.tolist() == ["person"]
    assert len(starter(EXAMPLE, proposals=[])) == 0
    assert "person" in starter(EXAMPLE, proposals="selective-search").names


def test_fast_rcnn_finds_its_own_proposals():
    assert len(frcnn.Detector(TorchEngine(small_model("fast-zf"), "cpu"))(photo(120, 90), 0.1)) > 0


def perfect_detector(objects, looked):
    """It sees in each window the part of each object that lies in it."""

    def look(windows):
        outputs = []
        for x1, y1, x2, y2 in windows:
            looked.append((x1, y1, x2, y2))
            seen = objects.clip((x1, y1, x1, y1), (x2, y2, x2, y2)).astype(np.float32)
            seen = seen[(seen[:, 2:] > seen[:, :2]).all(1)]
            scores = np.full(len(seen), 0.9 - len(looked) % 17 / 100, np.float32)
            outputs.append(Output(seen, scores, np.zeros(len(seen), np.int64)))
        return outputs

    return look


NOTHING = Output(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64))


def test_objects_on_seams_are_reported_once_and_whole():
    objects = np.float32(
        [
            [20, 20, 60, 60],
            [280, 100, 330, 150],
            [200, 500, 420, 560],
            [150, 200, 900, 480],
            [660, 600, 750, 690],
        ]
    )
    tiles, looked = tile_windows((1000, 700), 400), []
    found = detect_tiled(NOTHING, (0, 0, 1000, 700), tiles, perfect_detector(objects, looked))
    assert sorted(found.boxes.tolist()) == sorted(objects.tolist())
    # Only the third gets a second look: tiles hold three, and the largest is joined from pieces.
    assert looked == [*tiles, (110, 300, 510, 700)]


@given(st.integers(0, 2**32 - 1), st.integers(150, 900))
def test_scattered_objects_of_any_size_survive_any_tiling(seed, tile):
    rng = np.random.default_rng(seed)
    cells = 500 * np.indices((4, 3)).reshape(2, -1).T
    corners = cells + rng.integers(0, 200, cells.shape)
    objects = np.float32(np.hstack([corners, corners + rng.integers(8, 290, cells.shape)]))
    frame, tiles = (0, 0, 2000, 1500), tile_windows((2000, 1500), tile)
    found = detect_tiled(NOTHING, frame, tiles, perfect_detector(objects, []))
    assert sorted(found.boxes.tolist()) == sorted(objects.tolist())


def test_a_threshold_only_filters_tiled_detections(starter):
    scene = np.tile(photo(300, 300), (2, 2, 1))
    many = starter(scene, 0.02, tile=384)
    assert_same(many[many.scores > 0.4], starter([scene], 0.4, tile=384)[0])


def test_tiles_keep_their_pixels_unless_the_model_learnt_them_shrunk(starter):
    def side(config, tile):
        image = prepare(photo(1200, 1200), config, tile=tile)
        return image.cut(image.tiles[0]).size[0] if image.tiles else None

    assert [side(starter.config, tile) for tile in (200, 448, 1000, 2000)] == [352, 448, 480, None]
    assert side(override(starter.config, {"input": {"tile": 448}}), 448) == 352


def test_tiles_find_objects_too_small_for_the_whole_image(starter):
    scene = np.full((2400, 2400, 3), 128, np.uint8)
    scene[1000:1160, 300:460] = photo(160, 160)
    found = starter(scene, tile=400)
    x1, y1, x2, y2 = found[found.names == "person"].boxes[0]
    assert 280 < x1 < 340 and 980 < y1 < 1030 and 390 < x2 < 480 and 1120 < y2 < 1180
