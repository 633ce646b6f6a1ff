"""One sheet that follows an image through the detector, in the paper's order."""

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

from frcnn.accelerate.folding import folded
from frcnn.inference.detector import Detector
from frcnn.inference.engines.protocol import Input
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.inference.inputs import prepare
from frcnn.media.draw import class_colour, draw, draw_boxes
from frcnn.metrics.overlap import iou
from frcnn.ops.boxes import clip, decode

_PANEL = 480
_ANCHORS = 12
_PROPOSALS = 30

Panel = tuple[str, Image.Image]


def explain(detector: Detector, image: Image.Image, min_score: float | None = None) -> Image.Image:
    engine, config = detector.torch_engine("Explaining"), detector.config
    prepared = prepare(image, config, tile=0)
    item, (found,) = prepared.whole, detector.run([prepared], min_score)
    zoom = _PANEL / max(item.size)
    photo = image.resize([max(round(side * zoom), 1) for side in item.size])

    if config.rpn:
        panels = _rpn_panels(engine, item, photo, zoom)
        proposals, origin = engine.propose(item, config.rpn.test_top).boxes, "Proposals after NMS"
    else:
        assert item.proposals is not None
        panels, proposals, origin = [], item.proposals, "Selective search"
    shown = proposals[:_PROPOSALS] * zoom
    panels.append((f"{origin}: best {len(shown)} of {len(proposals)}", _with_boxes(photo, shown)))
    if len(proposals):
        best = iou(found.boxes[:1] * item.size[0] / found.width, proposals).sum(0).argmax()
        rows, columns = config.head.grid
        grid = _with_grid(photo, proposals[best] * zoom, rows, columns)
        panels.append((f"One region's {rows} x {columns} pooling grid", grid))
    panels.append(("Detections, after the head and per-class NMS", draw(photo, found)))
    return _sheet(panels)


@torch.inference_mode()
def _rpn_panels(engine: TorchEngine, item: Input, photo: Image.Image, zoom: float) -> list[Panel]:
    model = folded(engine.model, engine.device)
    assert model.rpn is not None
    images, sizes = (tensor.to(engine.device) for tensor in engine.stack([item]))
    features = model.features(images, sizes)
    logits, offsets = zip(*map(model.rpn.predict, features.maps), strict=True)

    heat = np.zeros(photo.size[::-1], np.float32)
    for scores, level, stride in zip(logits, features.maps, model.rpn.strides, strict=True):
        cells = Image.fromarray(scores.view(*level.shape[2:], -1).amax(2).sigmoid().cpu().numpy())
        covered = min(item.size[0] / stride, cells.width), min(item.size[1] / stride, cells.height)
        spread = cells.resize(photo.size, Image.Resampling.BILINEAR, (0, 0, *covered))
        heat = np.maximum(heat, np.asarray(spread))
    colours = Image.fromarray(colormaps["inferno"](heat, bytes=True)[..., :3])

    best = torch.cat(logits, 1)[0].argsort(descending=True)[:_ANCHORS]
    anchors = torch.cat([model.rpn.anchors(features, n) for n in range(len(features.maps))])[best]
    moved = clip(decode(torch.cat(offsets, 1)[:, best], anchors), sizes)[0]
    return [
        ("Objectness: each cell's best anchor", Image.blend(photo, colours, 0.65)),
        (f"The {len(best)} best anchors", _with_boxes(photo, anchors.cpu().numpy() * zoom)),
        ("Those anchors after regression", _with_boxes(photo, moved.cpu().numpy() * zoom)),
    ]


def _with_boxes(photo: Image.Image, boxes: np.ndarray) -> Image.Image:
    panel = ImageEnhance.Brightness(photo).enhance(0.55)
    draw_boxes(panel, boxes, [class_colour(n) for n in range(len(boxes))])
    return panel


def _with_grid(photo: Image.Image, box: np.ndarray, rows: int, columns: int) -> Image.Image:
    xs, ys = np.linspace(box[0], box[2], columns + 1), np.linspace(box[1], box[3], rows + 1)
    bins = [(xs[j], ys[i], xs[j + 1], ys[i + 1]) for i in range(rows) for j in range(columns)]
    panel = ImageEnhance.Brightness(photo).enhance(0.55)
    x1, y1, x2, y2 = box.round().astype(int).tolist()
    panel.paste(photo.crop((x1, y1, x2, y2)), (x1, y1))
    draw_boxes(panel, bins, [(255, 230, 80)] * len(bins))
    return panel


def _sheet(panels: list[Panel]) -> Image.Image:
    margin, heading = 12, 30
    width, height = max(panels[0][1].width, 380) + margin, panels[0][1].height + heading + margin
    sheet = Image.new("RGB", (3 * width + margin, -(-len(panels) // 3) * height), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for index, (title, picture) in enumerate(panels):
        x, y = margin + index % 3 * width, index // 3 * height
        pen.text((x, y + 7), f"{index + 1}. {title}", "black", font)
        sheet.paste(picture, (x, y + heading))
    return sheet
