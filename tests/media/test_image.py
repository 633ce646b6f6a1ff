import io

import numpy as np
import pytest
from PIL import Image, ImageOps
from scenes import photo

from frcnn.errors import ImageError
from frcnn.media.image import decode, read_image

PHOTO = Image.fromarray(photo(96, 64))
GREY = np.asarray(PHOTO.convert("L"))


def distance(image, expected):
    assert image.mode == "RGB"
    return np.abs(np.asarray(image, float) - np.asarray(expected.convert("RGB"))).mean()


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", "png"),
        ("P", "png"),
        ("P", "gif"),
        ("RGBA", "png"),
        ("LA", "png"),
        ("CMYK", "jpg"),
        ("CMYK", "tif"),
        ("RGB", "webp"),
        ("RGB", "bmp"),
        ("1", "png"),
    ],
)
def test_ordinary_modes_and_formats(tmp_path, mode, suffix):
    PHOTO.convert(mode).save(path := tmp_path / f"фото 写真.{suffix}", quality=95)
    assert distance(read_image(path), PHOTO.convert(mode)) < 5


def test_an_mpo_gives_its_first_picture(tmp_path):
    PHOTO.save(
        tmp_path / "a.jpg", "MPO", save_all=True, append_images=[ImageOps.invert(PHOTO)], quality=95
    )
    assert distance(read_image(tmp_path / "a.jpg"), PHOTO) < 5


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bits", [12, 16])
def test_deep_images_keep_their_contrast(tmp_path, bits, suffix):
    Image.fromarray((GREY / 255 * (2**bits - 1)).astype(np.uint16)).save(tmp_path / f"a.{suffix}")
    assert distance(read_image(tmp_path / f"a.{suffix}"), Image.fromarray(GREY)) < 1


def test_arrays_of_any_usual_kind():
    pixels = np.asarray(PHOTO)
    for array in (
        pixels / 255,
        pixels.astype(np.int64),
        pixels[:, ::-1][:, ::-1],
        np.asarray(PHOTO.convert("RGBA")),
    ):
        assert distance(read_image(array), PHOTO) == 0
    with pytest.raises(ImageError, match=r"\[height, width, 3\]"):
        read_image(pixels.transpose(2, 0, 1))


def test_transparency_becomes_white():
    assert read_image(Image.new("RGBA", (2, 2))).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("suffix", ["jpg", "tif", "webp", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    PHOTO.save(path := tmp_path / f"a.{suffix}", exif=exif, quality=95)
    expected = PHOTO.copy()
    expected.info["exif"] = exif.tobytes()
    expected = ImageOps.exif_transpose(expected)
    assert decode(path).size == expected.size
    assert distance(read_image(path), expected) < 5
    assert distance(read_image(Image.open(io.BytesIO(path.read_bytes()))), expected) < 5


def test_a_large_jpeg_decodes_reduced(tmp_path):
    PHOTO.resize((3200, 2400)).save(tmp_path / "a.jpg")
    image, size, _ = decode(tmp_path / "a.jpg", needed=lambda width, height: (512, 384))
    assert (image.size, size) == ((800, 600), (3200, 2400))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "not an image"), (b"%!PS-Adobe-3.0", "not an image"), (b"P5 20000 20000 255 ", "limit")],
)
def test_bad_images_are_refused_by_name(tmp_path, content, cause):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(ImageError, match=f"bad.jpg.*{cause}"):
        read_image(tmp_path / "bad.jpg")
