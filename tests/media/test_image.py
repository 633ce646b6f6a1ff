import io
import sys

import numpy as np
import pytest
import tifffile
from imagecodecs import png_encode
from PIL import Image, ImageOps
from scenes import photo

from frcnn.errors import ImageError
from frcnn.media.image import decode, pages, read_image

PHOTO = Image.fromarray(photo(96, 64))
GREY = np.asarray(PHOTO.convert("L"))
DEEP = (np.asarray(PHOTO) / 255 * 4095).round().astype(np.uint16)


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
    [
        (b"", "not an image"),
        (b"%!PS-Adobe-3.0", "not an image"),
        (b"P5 20000 20000 255 ", "limit"),
        (b"PK\3\4", "zip archive. Unpack"),
        (b"/9j/4AAQ", "base64"),
        (bytes(128) + b"DICM", "DICOM"),
        (b"II*\0\x08\0\0\0", "damaged"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC.*pillow-heif"),
    ],
)
def test_bad_images_are_refused_by_name(tmp_path, monkeypatch, content, cause):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(ImageError, match=f"bad.jpg.*{cause}"):
        read_image(tmp_path / "bad.jpg")


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "packbits", "jpeg"])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_ordinary_tiffs_have_pillows_pixels(tmp_path, mode, compression):
    PHOTO.convert(mode).save(path := tmp_path / "a.tif", compression=compression)
    assert distance(read_image(path), Image.open(path)) == 0


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (DEEP, {"photometric": "rgb", "compression": "lzw", "predictor": True}),
        (DEEP, {"photometric": "rgb", "byteorder": ">", "tile": (32, 32), "bigtiff": True}),
        (DEEP.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
        (DEEP / np.float32(4095), {"photometric": "rgb"}),
        (np.dstack([DEEP, DEEP]), {"photometric": "minisblack", "planarconfig": "contig"}),
        (np.dstack([DEEP, DEEP]), {}),
        (np.dstack([PHOTO, GREY]), {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (np.dstack([PHOTO, GREY]), {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
    ],
)
def test_deep_colour_and_extra_bands_in_tiff(tmp_path, pixels, options):
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, **options)
    assert distance(read_image(path), PHOTO) == 0
    assert not pages(path)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_deep_colour_keeps_its_real_transparency(tmp_path, suffix):
    pixels = np.dstack([DEEP, np.full_like(DEEP[..., 0], 65535)])
    pixels[:8, :, 3] = 0
    if suffix == "png":
        (tmp_path / "a.png").write_bytes(png_encode(pixels))
    else:
        tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb")
    expected = PHOTO.copy()
    expected.paste("white", (0, 0, 96, 8))
    assert distance(read_image(tmp_path / f"a.{suffix}"), expected) == 0


@pytest.mark.parametrize("mode", ["RGB", "P"])
def test_each_page_of_a_tiff_can_be_read(tmp_path, mode):
    stack = [picture.convert(mode) for picture in (PHOTO, ImageOps.invert(PHOTO).resize((50, 40)))]
    stack[0].save(path := tmp_path / "a.tif", save_all=True, append_images=stack[1:])
    assert [distance(read_image(p), s) for p, s in zip(pages(path), stack, strict=True)] == [0, 0]
    with pytest.warns(UserWarning, match="several pages"):
        assert distance(read_image(path), stack[0]) == 0


def test_a_preview_is_not_a_page(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        file.write(DEEP[::4, ::4], photometric="rgb", subfiletype=1)
        file.write(DEEP, photometric="rgb")
    assert not pages(path) and distance(read_image(path), PHOTO) == 0


def test_a_jpeg_may_lack_its_last_bytes_but_not_part_of_the_picture(tmp_path):
    PHOTO.resize((640, 480)).save(path := tmp_path / "a.jpg")
    whole, expected = path.read_bytes(), read_image(path)
    path.write_bytes(whole[:-20])
    assert distance(read_image(path), expected) < 0.5
    assert decode(path, needed=lambda width, height: (1, 1)).size == (640, 480)
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ImageError, match=r"truncated, and lacks \d\d%"):
        read_image(path)


def test_float_arrays_keep_their_brightness_unless_they_are_normalised():
    dim = np.asarray(PHOTO) // 8
    assert distance(read_image(dim / 255), Image.fromarray(dim)) == 0
    overshot = np.asarray(PHOTO) / 255 * 1.04 - 0.02
    assert distance(read_image(overshot), PHOTO) < 4
    for normalised in (overshot * 2 - 1, (overshot - 0.45) / 0.225, overshot * 255 - 120):
        with pytest.raises(ImageError, match="normalised"):
            read_image(normalised)
