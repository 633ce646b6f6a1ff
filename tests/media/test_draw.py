import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import frcnn
from frcnn.media import fonts
from frcnn.media.captions import Caption, place_captions
from frcnn.media.draw import class_colour

NAMES = (
    "猫",
    "狗",
    "кот",
    "пёс",
    "Bär",
    "Bör",
    "قطة",
    "كلب",
    "แมว",
    "หมา",
    "a\tb",
    "a\nb",
    r"\u732b",
)


def detections(boxes, names=("cat",), size=(640, 480)):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    scores, labels = np.full(len(boxes), 0.9, np.float32), np.arange(len(boxes)) % len(names)
    return frcnn.Detections(boxes, scores, labels, tuple(names), *size)


def drawn(found, **options):
    blank = Image.new("RGB", (found.width, found.height), "white")
    return np.asarray(frcnn.draw(blank, found, **options))


def ink(pixels):
    return pixels.max(2) < 100


@pytest.fixture(params=["with fonts", "without"])
def any_machine(request, monkeypatch):
    def forget():
        for cached in (fonts.lettering, fonts._runs, fonts._font_for):
            cached.cache_clear()

    if request.param == "without":
        monkeypatch.setattr(fonts, "installed_fonts", list)
    forget()
    yield
    forget()


def test_different_names_never_look_the_same(any_machine):
    pictures = {drawn(detections([20, 60, 300, 200], [name])).tobytes() for name in NAMES}
    assert len(pictures) == len(NAMES)


def test_cyrillic_is_drawn_in_its_own_letters():
    assert fonts.lettering("кот", 20).width < fonts.lettering("xxxx", 20).width


def test_captions_can_be_turned_off():
    found = detections([20, 60, 300, 200])
    assert ink(drawn(found)).any()
    plain = drawn(found, captions=False)
    assert not ink(plain).any() and tuple(plain[100, 20]) == class_colour(0)


def test_no_caption_covers_another():
    caption, image = Caption(["cat"], (255, 255, 0), 12), Image.new("RGB", (200, 200), "white")
    left_out = place_captions(image, np.array([[50, 50, 150, 150]] * 5), [caption] * 5)
    covered = (np.asarray(image) != 255).any(2).sum()
    assert left_out == 2 and covered == 3 * np.prod(caption.extent)


def test_a_crowd_stays_in_view_and_gets_a_legend():
    corners = np.array([(x, y) for x in range(0, 620, 30) for y in range(0, 420, 30)])
    text = ink(drawn(detections(np.hstack([corners, corners + 24]), ["colony", "bubble"])))
    assert text[-20:].any() and not text[:-20].any()


def test_captions_on_a_large_image_follow_the_size_of_its_objects():
    def text_height(side):
        found = detections([900, 900, 900 + side, 900 + side], size=(4000, 2000))
        return ink(drawn(found)[:900, 900:1500]).any(1).sum()

    assert 15 < text_height(40) < 25 and text_height(1000) > 60


def test_a_notebook_shows_names_as_text():
    page = detections([[1, 2, 30, 40]] * 32, ["<b>"])._repr_html_()
    assert "32 &lt;b&gt;" in page and "<b>" not in page and "and 2 more" in page
    assert "nothing found" in detections([])._repr_html_()


def test_detections_become_a_data_frame(monkeypatch):
    pytest.importorskip("pandas")
    found = replace(detections([[1, 2, 3, 4], [5, 6, 7, 8]], "ab"), track_ids=np.array([7, 9]))
    assert found[1:].to_pandas().to_dict("records") == [
        {"name": "b", "score": pytest.approx(0.9), "xmin": 5, "ymin": 6, "xmax": 7, "ymax": 8, "track_id": 9}
    ]  # fmt: skip
    assert detections([]).to_pandas().shape == (0, 6)
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(frcnn.FrcnnError, match="pip install pandas"):
        found.to_pandas()


def test_detections_become_supervisions():
    pytest.importorskip("supervision")
    theirs = detections([[1, 2, 3, 4], [5, 6, 7, 9]], "ab").to_supervision()
    assert theirs.area.tolist() == [4, 6] and theirs["class_name"].tolist() == ["a", "b"]
    assert detections([]).to_supervision().is_empty()
