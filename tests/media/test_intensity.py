import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import photo

from frcnn.media.image import read_image
from frcnn.media.intensity import fit_intensity

PHOTO = photo(160, 160)
COPIES = {
    "10-bit": lambda pixels: (pixels / 255 * 1023).round().astype(np.uint16),
    "narrow band": lambda pixels: pixels.astype(np.uint16) * 2 + 51_000,
    "signed": lambda pixels: pixels.astype(np.int16) * 8 - 1000,
    "float": lambda pixels: pixels / np.float32(255),
    "kelvin": lambda pixels: pixels / np.float32(10) + 280,
}


def saved(folder, images):
    paths = [folder / f"{number}.tif" for number in range(len(images))]
    for path, pixels in zip(paths, images, strict=True):
        tifffile.imwrite(path, pixels, photometric="rgb" if pixels.ndim == 3 else None)
    return paths


def error(source, intensity, expected):
    return np.abs(np.asarray(read_image(source, intensity), float) - expected).mean()


def worst_error(folder, images, copy):
    paths = saved(folder, [COPIES[copy](pixels) for pixels in images])
    intensity = fit_intensity(paths)
    return max(error(path, intensity, pixels) for path, pixels in zip(paths, images, strict=True))


@pytest.mark.parametrize("copy", COPIES)
def test_bright_and_dim_copies_reach_the_network_as_their_originals(tmp_path, copy):
    assert worst_error(tmp_path, [PHOTO, PHOTO // 5, PHOTO // 4 + 150], copy) < 3


@pytest.fixture(scope="module")
def cells(real_data):
    return [np.asarray(read_image(p)) for p in sorted((real_data / "bccd").rglob("*.jpg"))[::24]]


@pytest.mark.parametrize("copy", ["10-bit", "float"])
def test_copies_of_bccd_reach_the_network_as_their_originals(tmp_path, cells, copy):
    assert worst_error(tmp_path, cells, copy) == 0


def test_bccd_as_a_narrow_band_is_one_straight_line_from_its_original(tmp_path, cells):
    """No pixel of bccd is black, so nothing in the band says where black was."""
    paths = saved(tmp_path, [COPIES["narrow band"](pixels) for pixels in cells])
    intensity = fit_intensity(paths)
    seen = np.ravel([np.asarray(read_image(path, intensity))[::4, ::4] for path in paths])
    original = np.ravel([pixels[::4, ::4] for pixels in cells])
    gain, offset = np.polyfit(original, seen, 1)
    assert 1 <= gain < 1.5 and np.quantile(np.abs(original * gain + offset - seen), 0.999) < 1


def test_ordinary_images_get_no_mapping_and_ignore_one(tmp_path):
    paths = [tmp_path / f"a.{suffix}" for suffix in ("jpg", "png", "tif")]
    for path in paths:
        Image.fromarray(PHOTO).save(path)
    assert fit_intensity([*paths, tmp_path / "missing.png"]) is None
    assert error(paths[2], (100, 120), PHOTO) == 0


@pytest.mark.parametrize("copy", COPIES)
def test_without_a_mapping_an_image_is_well_exposed_whatever_its_strays(tmp_path, copy):
    clean = COPIES[copy](PHOTO)
    spoilt = clean.copy()
    spoilt[::17, ::13], spoilt[5::17, 5::13] = 32_000 if copy == "signed" else 65_535, 0
    a, b = (np.asarray(read_image(path), float) for path in saved(tmp_path, [clean, spoilt]))
    assert np.abs(a - PHOTO).mean() < 4
    assert np.median(np.abs(a - b)) <= 1


@pytest.mark.parametrize(
    ("copy", "gap"), [("kelvin", np.nan), ("kelvin", -3e38), ("signed", -9999), ("narrow band", 0)]
)
def test_gaps_are_black_and_leave_the_rest_well_exposed(tmp_path, copy, gap):
    pixels, expected = COPIES[copy](PHOTO), PHOTO.copy()
    pixels[:30], expected[:30] = gap, 0
    assert error(saved(tmp_path, [pixels])[0], None, expected) < 4


def test_one_odd_frame_does_not_flatten_the_others(tmp_path):
    frames = [COPIES["narrow band"](PHOTO)] * 11
    paths = saved(tmp_path, [*frames, np.full_like(frames[0], 65_535)])
    assert error(paths[0], fit_intensity(paths), PHOTO) < 3


def test_a_mapping_holds_for_an_empty_frame_but_not_for_another_scale():
    noise = np.random.default_rng(0).integers(90, 110, (64, 64), np.uint16)
    assert np.asarray(read_image(noise, (0, 65_535))).max() == 0
    for other in (PHOTO / 255, PHOTO * np.uint16(257)):
        assert error(other, (0, 1023), PHOTO) == 0
