"""Made-up images, datasets and tensors that several tests share."""

import numpy as np
import torch
from PIL import Image, ImageDraw

from frcnn.config import override
from frcnn.data.sample import Sample
from frcnn.detections import Detections
from frcnn.media.image import EXAMPLE, read_image
from frcnn.models.rcnn import RCNN
from frcnn.padded import Batch, PaddedBoxes, Targets
from frcnn.presets import PRESETS, with_image_size

TINY = {
    "preset": "nano",
    "image_size": 96,
    "batch_size": 4,
    "device": "cpu",
    "precision": "float32",
}
TINY_VIT = "test_vit"


def photo(width, height):
    return np.asarray(read_image(EXAMPLE).resize((width, height)))


def voc_xml(name, size, objects):
    """`objects` are (name, x1, y1, x2, y2), with a sixth value for a difficult one."""
    body = "".join(
        f"<object><name>{label}</name><difficult>{len(hard)}</difficult><bndbox><xmin>{x1}</xmin>"
        f"<xmax>{x2}</xmax><ymin>{y1}</ymin><ymax>{y2}</ymax></bndbox></object>\n"
        for label, x1, y1, x2, y2, *hard in objects
    )
    frame = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>{name}</filename>{frame}\n{body}</annotation>\n"


def shapes_scene(rng, count=2):
    image = Image.fromarray(rng.integers(90, 150, (96, 128, 3), np.uint8))
    objects = []
    for slot in range(count):
        x, y = int(64 * slot + rng.integers(2, 14)), int(rng.integers(2, 44))
        box = x, y, x + int(rng.integers(28, 48)), y + int(rng.integers(28, 48))
        name = ("box", "disc")[rng.integers(2)]
        pen = ImageDraw.Draw(image)
        pen.rectangle(box, "red") if name == "box" else pen.ellipse(box, "blue")
        objects.append((name, *box))
    return image, objects


def write_shapes(root, train=24, val=8):
    rng = np.random.default_rng(0)
    for split, count in (("train", train), ("val", val)):
        for number in range(count):
            image, objects = shapes_scene(rng, 0 if number == 5 else 2)
            path = root / split / f"{split}{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            image.save(path)
            path.with_suffix(".xml").write_text(voc_xml(path.name, image.size, objects))
    return root


def sample(boxes, labels=None, ignore=None, id=0, size=(640, 480)):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    labels = np.array([0] * len(boxes) if labels is None else labels, np.int64)
    ignore = np.array([False] * len(boxes) if ignore is None else ignore, bool)
    return Sample(EXAMPLE, *size, boxes, labels, ignore, id)


def detections(boxes, scores, labels=None, classes=("a", "b")):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    labels = np.array([0] * len(boxes) if labels is None else labels, np.int64)
    return Detections(boxes, np.array(scores, np.float32), labels, classes, 640, 480)


def random_boxes(generator, count, low=0.0, high=100.0):
    corners = low + (high - low) * torch.rand(count, 2, 2, generator=generator)
    return corners.sort(1).values.flatten(1)


def targets(*images, ignore=()):
    """Padded targets from each image's list of boxes. `ignore` lists (image, object) pairs."""
    boxes, valid = torch.zeros(len(images), 20, 4), torch.zeros(len(images), 20, dtype=torch.bool)
    for index, own in enumerate(images):
        boxes[index, : len(own)] = torch.as_tensor(own, dtype=torch.float32).reshape(-1, 4)
        valid[index, : len(own)] = True
    ignored = torch.zeros_like(valid)
    for place in ignore:
        ignored[place] = True
    return Targets(boxes, torch.zeros_like(valid, dtype=torch.int64), ignored, valid)


def small_settings(preset):
    """The preset with narrow heads and few regions, so that it runs in a moment."""
    settings = with_image_size(PRESETS[preset], 128)
    changes = {"head": {"widths": (32, 32), "sampling": {"count": 16}}, "search": {"count": 50}}
    if settings.model.rpn:
        changes["rpn"] = {"train_top": (60, 30), "test_top": (60, 30)}
    if preset == "base":
        changes["trunk"] = {"name": TINY_VIT, "widths": (32, 32), "channels": 32}
    if preset in ("balanced", "accurate"):
        changes["backbone"] = {"name": "resnet10t" if preset == "balanced" else "convnext_atto"}
        changes["pyramid"] = {"channels": 64}
    return override(settings, {"model": changes})


def small_model(preset, **changes):
    torch.manual_seed(0)
    return RCNN(override(small_settings(preset).model, changes), ["a", "b"])


def small_batch(model, *images):
    generator = torch.Generator().manual_seed(0)
    pixels = torch.tensor(np.stack([photo(160, 128)] * len(images)))
    regions = random_boxes(generator, 32 * len(images)).view(len(images), 32, 4)
    proposals = PaddedBoxes.unscored(regions, torch.ones(len(images), 32, dtype=torch.bool))
    sizes = torch.tensor([[150.0, 120.0]] * len(images))
    return Batch(pixels, sizes, targets(*images), None if model.rpn else proposals)
