import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import frcnn
from frcnn.data.sample import Sample
from frcnn.training.mirrors import mirrored_classes

ARROW = [(0, 0.35), (0.5, 0.35), (0.5, 0), (1, 0.5), (0.5, 1), (0.5, 0.65), (0, 0.65)]


def painted(folder, paint, count=40):
    """`paint(pen, rng, number)` draws an image's objects, and returns each one's label and box."""
    rng, samples = np.random.default_rng(0), []
    for number in range(count):
        image = Image.fromarray(rng.integers(60, 190, (8, 8, 3), np.uint8)).resize((128, 128))
        rows = np.array(paint(ImageDraw.Draw(image), rng, number))
        image.save(path := folder / f"{number}.bmp")
        objects = rows[:, 1:].astype(np.float32), rows[:, 0].astype(int), np.zeros(len(rows), bool)
        samples.append(Sample(path, 128, 128, *objects, number))
    return samples


def ink(rng):
    return tuple(rng.choice([0, 255], 3).tolist())


def arrow(pen, rng, label, leftwards, colour=None):
    side, (x, y) = rng.integers(30, 64), rng.integers(0, 60, 2)
    corners = [(x + side * (1 - a if leftwards else a), y + side * b) for a, b in ARROW]
    pen.polygon(corners, colour or ink(rng))
    return [(label, x, y, x + side, y + side)]


def disc(pen, label, x, y, colour="white"):
    pen.ellipse((x, y, x + 20, y + 20), colour)
    return label, x, y, x + 20, y + 20


@pytest.mark.parametrize("count", [10, 80])
def test_arrows_mirror_each_other_under_any_name(tmp_path, count):
    samples = painted(tmp_path, lambda pen, rng, n: arrow(pen, rng, n % 2, n % 2), count)
    assert mirrored_classes(samples, ["west", "east"]) == [(0, 1)]


def test_only_the_mirrored_letters_of_an_alphabet_are_paired(tmp_path):
    letters = "abdehopqx"

    def paint(pen, rng, number):
        place, font = rng.integers(5, 50, 2).tolist(), ImageFont.load_default(rng.integers(30, 60))
        label = number % len(letters)
        pen.text(place, letters[label], ink(rng), font)
        return [(label, *pen.textbbox(place, letters[label], font) + rng.integers(-1, 2, 4))]

    pairs = mirrored_classes(painted(tmp_path, paint, 180), letters)
    assert {letters[a] + letters[b] for a, b in pairs} == {"bd", "pq"}


def test_like_objects_named_for_their_half_of_the_image(tmp_path):
    def paint(pen, rng, n):
        return [disc(pen, n % 2, 64 * (n % 2) + rng.integers(44), rng.integers(100))]

    assert mirrored_classes(painted(tmp_path, paint), ["port", "starboard"]) == [(0, 1)]


def test_like_objects_named_for_their_side_of_each_other(tmp_path):
    def paint(pen, rng, _):
        x, y = rng.integers(84), rng.integers(100)
        return [disc(pen, 0, x, y), disc(pen, 1, x + 24, y)]

    assert mirrored_classes(painted(tmp_path, paint), ["od", "os"]) == [(0, 1)]


def test_unlike_objects_are_no_pair_whatever_their_places_and_names(tmp_path):
    def paint(pen, rng, _):
        return [disc(pen, k, 64 * k + rng.integers(44), 50, ("red", "blue")[k]) for k in (0, 1)]

    assert mirrored_classes(painted(tmp_path, paint), ["left", "right"]) == []


def test_classes_that_face_both_ways_are_no_pair(tmp_path):
    def paint(pen, rng, n):
        return arrow(pen, rng, n % 2, rng.random() < 0.5, ("red", "blue")[n % 2])

    assert mirrored_classes(painted(tmp_path, paint), "ab") == []


def test_names_settle_what_the_pictures_leave_open(tmp_path):
    samples = painted(tmp_path, lambda pen, rng, n: [disc(pen, n % 2, *rng.integers(100, size=2))])
    assert mirrored_classes(samples, ["Left hand", "right hand", "absent"]) == [(0, 1)]
    assert mirrored_classes(samples, ["one hand", "other hand", "absent"]) == []
    assert mirrored_classes(samples[:1], "ab") == mirrored_classes([], "") == []


@pytest.mark.parametrize("name", ["bccd", "aquarium", "voc2007"])
def test_real_datasets_have_no_pairs(real_data, name):
    dataset = frcnn.load_dataset(real_data / name, only="val")
    assert mirrored_classes(dataset.splits["val"], dataset.classes) == []
