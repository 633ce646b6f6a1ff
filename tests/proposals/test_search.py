import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import photo

import frcnn
from frcnn.config import SearchConfig
from frcnn.errors import DataError
from frcnn.metrics.overlap import iou
from frcnn.metrics.recall import coverage
from frcnn.proposals import cache
from frcnn.proposals.colour import convert, pixel_bins, smooth
from frcnn.proposals.files import ProposalFile
from frcnn.proposals.grouping import describe, group, similarity
from frcnn.proposals.segmentation import segment, sorted_edges


def plain_segmentation(image, k, min_size):
    """The paper's algorithm, written for clarity."""
    height, width = image.shape
    pairs = [
        ((y, x), (y + dy, x + dx))
        for y in range(height)
        for x in range(width)
        for dy, dx in ((0, 1), (1, 0))
        if y + dy < height and x + dx < width
    ]
    pairs.sort(key=lambda pair: abs(image[pair[0]] - image[pair[1]]))
    labels, inner = np.arange(image.size).reshape(image.shape), np.zeros(image.size)
    for absorbing in (False, True):
        for p, q in pairs:
            a, b, weight = labels[p], labels[q], abs(image[p] - image[q])
            sizes = (labels == a).sum(), (labels == b).sum()
            joins = (
                min(sizes) < min_size
                if absorbing
                else weight <= min(inner[a] + k / sizes[0], inner[b] + k / sizes[1])
            )
            if a != b and joins:
                labels[labels == b], inner[a] = a, weight
    return labels


@given(st.integers(0, 2**31), st.integers(1, 12), st.integers(1, 12))
def test_segmentation_follows_the_paper(seed, height, width):
    image = np.random.default_rng(seed).integers(0, 60, (height, width)).astype(np.float32)
    ours = segment(*sorted_edges(image[None]), height, width, 24.0, 3).ravel()
    plain = plain_segmentation(image, 24, 3).ravel()
    np.testing.assert_array_equal(ours[:, None] == ours, plain[:, None] == plain)


def test_colour_spaces_agree_with_opencv():
    cv2, rgb = pytest.importorskip("cv2"), photo(64, 48)
    hsv = cv2.cvtColor(rgb / np.float32(255), cv2.COLOR_RGB2HSV) * (255 / 360, 255, 255)
    lab = cv2.cvtColor(rgb / np.float32(255), cv2.COLOR_RGB2Lab) * (2.55, 1, 1) + (0, 128, 128)
    np.testing.assert_allclose(convert(rgb, "hsv").transpose(1, 2, 0), hsv, atol=0.1)
    np.testing.assert_allclose(convert(rgb, "lab").transpose(1, 2, 0), lab, atol=0.7)


def test_regions_their_similarities_and_their_merging():
    labels = np.array([[0, 0, 1, 2], [0, 0, 1, 2], [0, 0, 0, 2]], np.int32)
    image = np.array([10, 10, 200], np.float32)[labels][None]
    regions = describe(labels, pixel_bins(image, smooth(image)))
    assert regions[1][:3].tolist() == [[0, 0, 3, 3], [2, 0, 3, 2], [3, 0, 4, 3]]
    np.testing.assert_allclose([regions[2][:3].sum(1), regions[3][:3].sum(1)], 1, atol=1e-6)
    colour, _, size, fill = (
        similarity(regions, 1, 2, term, 12.0) for term in np.eye(4, dtype=bool)
    )
    assert (colour, size, fill) == pytest.approx((0, 1 - 5 / 12, 1 - 1 / 12))
    assert group(regions, np.array([True, False, False, False]))[3:].tolist() == [
        [0, 0, 3, 3],
        [0, 0, 4, 3],
    ]
    assert group(regions, np.array([False, False, True, False]))[3].tolist() == [2, 0, 4, 3]


def test_modes_grow_and_rankings_are_seeded():
    rgb = photo(200, 150)
    single, fast, quality = (
        frcnn.selective_search(rgb, mode=m) for m in ("single", "fast", "quality")
    )
    assert 10 < len(single) < len(fast) < len(quality) == len(np.unique(quality, axis=0))
    np.testing.assert_array_equal(fast, frcnn.selective_search(rgb))
    other = frcnn.selective_search(rgb, seed=1)
    assert not np.array_equal(fast, other) and sorted(fast.tolist()) == sorted(other.tolist())


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 900, 3), (300, 1), (80, 80), (6000, 8400, 3)])
def test_flat_tiny_grey_and_huge_images(shape):
    boxes = frcnn.selective_search(np.zeros(shape, np.uint8))
    assert boxes.tolist() == ([[0, 0, shape[1], shape[0]]] if min(shape[:2]) > 1 else [])


def test_a_plain_object_is_proposed_in_the_original_pixels():
    image = Image.new("RGB", (1500, 1000), "grey")
    image.paste("red", (300, 200, 900, 700))
    assert iou(frcnn.selective_search(image), np.array([[300, 200, 900, 700]])).max() > 0.95


def test_recall_on_real_photos(real_data):
    samples = frcnn.load_dataset(real_data / "formats/voc").splits["train"][:30]
    (row,) = coverage(samples, [frcnn.selective_search(s.path) for s in samples], [2000])
    assert row.recall > 0.85 and row.mabo > 0.75


def test_the_cache_goes_by_content_and_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("FRCNN_CACHE", str(tmp_path))
    image = Image.fromarray(photo(90, 70))
    first = cache.cached_search(image, SearchConfig())
    cache.cached_search(image, SearchConfig("single"))
    monkeypatch.setattr(cache, "search", None)
    np.testing.assert_array_equal(
        cache.cached_search(image.copy(), SearchConfig(count=5)), first[:5]
    )
    assert len(list(cache.cache_folder("proposals").iterdir())) == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"source": "a.jpg", "boxes": [[1, 2, 3]]}, r"line 1.*boxes\[0\]"),
        ({"source": "a.jpg", "boxes": [[9, 2, 3, 4]]}, r"a\.jpg.*number 1"),
        ({"source": "stranger.jpg", "boxes": []}, r"stranger\.jpg.*unknown image"),
    ],
)
def test_bad_proposals_are_refused_by_name(tmp_path, line, cause):
    (tmp_path / "p.jsonl").write_text(json.dumps(line))
    with pytest.raises(DataError, match=cause):
        ProposalFile(tmp_path / "p.jsonl").require_known([tmp_path / "a.jpg"])
