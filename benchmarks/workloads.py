"""Jobs that torchvision and frcnn can both do. `peer` and `ours` each return one side's, ready to call.

frcnn's modules are imported where they are used, so that the peer's memory does not include them.
"""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torchvision
from peer import VGG, as_tensor, photo, random_peer, vgg_peer
from PIL import Image
from timing import Worker
from torch.utils.data import DataLoader

import frcnn
from frcnn.config import HeadConfig, Recipe, override
from frcnn.parallel import threads

# x1, y1, x2, y2 as shares of any image, and their classes
OBJECTS = np.float32([[0.1, 0.1, 0.7, 0.9], [0.5, 0.2, 0.9, 0.6], [0.2, 0.6, 0.4, 0.8]])
LABELS = np.array([1, 5, 9])
MIN_SCORE = 0.05  # torchvision's default
SGD = Recipe(optimiser="sgd", learning_rate=1e-7, average=False, frozen_stride=0)


@dataclass
class Network:
    """One architecture on both sides. The peer is tuned: channels-last, and at `precision`."""

    variant: str
    device: str
    precision: str
    classes: int = 91
    compile: bool | None = None
    """On a GPU, compile our side at once, instead of when a long job has earned it."""
    trained: bool = False
    """Use torchvision's COCO weights. Random ones leave every proposal in play."""
    sides: tuple[int, int] | None = None
    """An image's short side and the limit of its long one, in place of torchvision's."""

    def peer(self):
        return self._stock().to(self.device, memory_format=torch.channels_last)

    def ours(self):
        from frcnn.checkpoint.model_file import save_model
        from frcnn.models.rcnn import RCNN
        from frcnn.presets import PRESETS

        if self.variant == VGG:
            model = RCNN(PRESETS["faster-vgg16"].model, list(map(str, range(1, self.classes))))
        else:
            model = frcnn.from_torchvision(self._stock()).model
        with tempfile.TemporaryDirectory() as folder:
            save_model(model, path := Path(folder, "model.safetensors"))
            return self.load(path)

    def load(self, model):
        # On a GPU, frcnn chooses for itself: float16 to detect, and bfloat16 to train.
        precision = self.precision if self.device == "cpu" else "auto"
        return frcnn.load(model, device=self.device, precision=precision, compile=self.compile)

    def learner(self, recipe):
        from frcnn.training.learner import Learner
        from frcnn.training.stages import SCHEDULES

        model, device = self.ours().model, torch.device(self.device)
        recipe = override(recipe, {"precision": self.precision})
        return Learner(model, recipe, SCHEDULES["joint"][0], device, compile=self.compile)

    def peer_step(self):
        model = self.peer().train().requires_grad_()
        optimiser = torch.optim.SGD(model.parameters(), SGD.learning_rate, 0.9)

        def step(images, boxes):
            labels = torch.tensor(LABELS, device=self.device)
            optimiser.zero_grad()
            with self.autocast():
                losses = model(images, [{"boxes": own, "labels": labels} for own in boxes])
            sum(losses.values()).backward()
            optimiser.step()

        return step

    def autocast(self):
        half = self.precision != "float32"
        return torch.autocast(self.device, getattr(torch, self.precision) if half else None, half)

    def _stock(self):
        if self.variant == VGG:
            return vgg_peer(self.classes)
        if self.trained:
            return torchvision.models.get_model(self.variant, weights="DEFAULT").eval()
        sides = dict(zip(("min_size", "max_size"), self.sides or (), strict=False))
        return random_peer(self.variant, photo(375, 500), 1e-5, num_classes=self.classes, **sides)


@dataclass
class Detect:
    """From RGB arrays in memory to boxes in memory, resizing included."""

    network: Network
    size: tuple[int, int]
    batch: int = 1
    compile_peer: bool = False
    model: str | None = None
    """One of frcnn's own models, to time in place of the peer's architecture."""

    def peer(self):
        model, images = self.network.peer(), [photo(*self.size)] * self.batch
        if self.compile_peer:
            model.backbone.compile(dynamic=False)

        @torch.inference_mode()
        def work():
            with self.network.autocast():
                found = model([as_tensor(image, self.network.device) for image in images])
            return [own["boxes"].cpu() for own in found]

        return work

    def ours(self):
        detector = self.network.load(self.model) if self.model else self.network.ours()
        images = [photo(*self.size)] * self.batch
        return lambda: detector(images if self.batch > 1 else images[0], MIN_SCORE)

    def alone(self, folder):
        """Our side in a process that imports only what frcnn needs, as a user's would."""
        model, pixels = self.model or f"{folder}/alone.safetensors", f"{folder}/alone.npy"
        if not self.model:
            self.network.ours().save(model)
        np.save(pixels, photo(*self.size))
        setup = f"detector = frcnn.load({model!r}, precision={self.network.precision!r})"
        image = f"import numpy; image = numpy.load({pixels!r})"
        return Worker(f"{setup}; {image}", f"detector(image, {MIN_SCORE})")


@dataclass
class Step:
    """One SGD step with every layer training, on a batch that is already on the device."""

    network: Network
    size: tuple[int, int]
    batch: int

    def peer(self):
        step, device = self.network.peer_step(), self.network.device
        image, boxes = as_tensor(photo(*self.size), device), self._boxes().to(device)
        return lambda: step([image] * self.batch, [boxes] * self.batch)

    def ours(self):
        from frcnn.padded import Batch, Targets

        learner, labels = self.network.learner(SGD), torch.tensor(LABELS)
        one = torch.tensor(photo(*self.size)), torch.tensor(self.size[::-1]).float()
        images, sizes, *objects = (
            torch.stack([part] * self.batch).to(self.network.device)
            for part in (*one, self._boxes(), labels, labels < 0, labels > 0)
        )

        def work():
            learner.learn(Batch(images, sizes, Targets(*objects)))
            learner.update(0.5, 1, 0)

        return work

    def _boxes(self):
        return torch.tensor(OBJECTS * np.float32(self.size[::-1] * 2))


@dataclass
class Versions:
    """frcnn against the earlier version in the folder `source`, each with its own defaults."""

    source: Path
    setup: str
    work: str
    our_setup: str | None = None

    def peer(self):
        return Worker(self.setup, self.work, self.source)

    def ours(self):
        return Worker(self.our_setup or self.setup, self.work)


def write_photos(folder, count):
    """JPEGs of mixed sizes and shapes."""
    rng, source = np.random.default_rng(0), Image.fromarray(photo(512, 512))
    shapes = np.array([(4, 3), (3, 4), (3, 2), (2, 3), (16, 9), (1, 1)])
    paths = [Path(folder, f"{number}.jpg") for number in range(count)]
    for path, shape in zip(paths, rng.choice(shapes, count), strict=True):
        size = (shape * rng.integers(400, 1280) // shape.max()).tolist()
        source.resize(size, Image.Resampling.BILINEAR, (*rng.uniform(0, 40, 2), 512, 512)).save(
            path
        )
    return paths


def write_dataset(folder, count):
    """Those photos, each labelled with a person, in a CSV file."""
    folder.mkdir()
    lines = ["filename,class,xmin,ymin,xmax,ymax"]
    for path in write_photos(folder, count):
        with Image.open(path) as image:
            lines.append(f"{path.name},person,{','.join(map(str, OBJECTS[0] * (image.size * 2)))}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


def _read(paths):
    return [torch.tensor(np.asarray(Image.open(path).convert("RGB"))) for path in paths]


@dataclass
class Folder:
    """From JPEG files to JSON. The peer reads them through loader workers."""

    network: Network
    paths: list[Path]
    batch: int

    def peer(self):
        model = self.network.peer()

        @torch.inference_mode()
        def work():
            for images in self.peer_batches():
                with self.network.autocast():
                    found = model(images)
                for own in found:
                    json.dumps({key: value.tolist() for key, value in own.items()})

        return work

    def ours(self):
        detector = self.network.ours()

        def work():
            for _, found in detector.stream(self.paths, MIN_SCORE):
                json.dumps(found.to_dict())

        return work

    def peer_batches(self):
        device = self.network.device
        options = {"num_workers": min(threads(), 16), "pin_memory": device == "cuda"}
        for images in DataLoader(self.paths, self.batch, collate_fn=_read, **options):
            yield [image.to(device, non_blocking=True).permute(2, 0, 1) / 255 for image in images]


class Epoch(Folder):
    """A pass of training over JPEG files, without augmentation."""

    def peer(self):
        step = self.network.peer_step()

        def work():
            for images in self.peer_batches():
                step(images, [i.new_tensor(OBJECTS * (i.shape[:0:-1] * 2)) for i in images])

        return work

    def ours(self):
        from frcnn.data.sample import Sample
        from frcnn.training.batches import Batches

        plain = {"flip": False, "scale_jitter": (1, 1), "colour_jitter": 0}
        recipe = override(SGD, plain | {"batch_size": self.batch})
        learner, samples = self.network.learner(recipe), []
        for path in self.paths:
            with Image.open(path) as image:
                boxes = OBJECTS * np.float32(image.size * 2)
                samples.append(Sample(path, *image.size, boxes, LABELS, LABELS < 0, path.stem))
        tuning = {"canvas_multiple": 64} if self.network.device == "cuda" else {"ahead": False}
        batches = Batches(samples, None, learner.model.config, recipe, **tuning)

        def work():
            for _, batch in batches.epoch(0):
                learner.learn(batch)
                learner.update(0.5, 1, 0)

        return work


def random_boxes(count, height, width, device):
    torch.manual_seed(0)
    centres = torch.rand(count, 2) * torch.tensor([width, height])
    half = 8 * 32 ** torch.rand(count, 1) * (0.7 + 0.7 * torch.rand(count, 2))
    corners = torch.cat([centres - half, centres + half], 1)
    return torchvision.ops.clip_boxes_to_image(corners, (height, width)).to(device)


@dataclass
class Pool:
    """RoIAlign on a pyramid or, given one stride, RoI max pooling."""

    device: str
    count: int
    size: tuple[int, int]
    channels: int
    strides: tuple[int, ...]

    def peer(self):
        maps, boxes = self._inputs()
        if len(maps) == 1:
            return lambda: torchvision.ops.roi_pool(maps[0], [boxes], 7, 1 / self.strides[0])
        named = dict(zip(map(str, self.strides), maps, strict=True))
        align = torchvision.ops.MultiScaleRoIAlign(list(named), 7, 2)
        return lambda: align(named, [boxes], [self.size])

    def ours(self):
        from frcnn.ops.roi import pool_regions

        maps, boxes = self._inputs()
        maps = [features.contiguous(memory_format=torch.channels_last) for features in maps]
        config = HeadConfig(pooling="max" if len(maps) == 1 else "align_legacy")
        return lambda: pool_regions(maps, self.strides, boxes[None], boxes[None, :, 0] >= 0, config)

    def _inputs(self):
        shapes = [(1, self.channels, *(-(-side // s) for side in self.size)) for s in self.strides]
        boxes = random_boxes(self.count, *self.size, self.device)
        return [torch.randn(shape, device=self.device) for shape in shapes], boxes


@dataclass
class Suppress:
    device: str
    count: int
    limit: int

    def peer(self):
        boxes, scores = self._inputs()
        return lambda: torchvision.ops.nms(boxes, scores, 0.7)[: self.limit]

    def ours(self):
        from frcnn.ops.nms import nms

        boxes, scores = self._inputs()
        return lambda: nms(boxes[None], scores[None], 0.7, self.limit)

    def _inputs(self):
        boxes = random_boxes(self.count, 600, 1000, self.device)
        return boxes, torch.rand(self.count, device=self.device)


def crowded_step(objects):
    """A step of the `balanced` preset on two 600×800 images, one with that many objects."""
    from frcnn.data.sample import Sample
    from frcnn.media.image import EXAMPLE
    from frcnn.models.rcnn import RCNN
    from frcnn.presets import PRESETS
    from frcnn.training.batches import Batches
    from frcnn.training.learner import Learner
    from frcnn.training.stages import SCHEDULES

    preset, device, samples = PRESETS["balanced"], torch.device("cpu"), []
    for count in (objects, 10):
        boxes, labels = random_boxes(count, 600, 800, device).numpy(), np.zeros(count, np.int64)
        samples.append(Sample(EXAMPLE, 800, 600, boxes, labels, labels > 0, count))
    batch = Batches(samples, None, preset.model, SGD).build([0, 1], 0)
    learner = Learner(RCNN(preset.model, ["a"]), preset.recipe, SCHEDULES["joint"][0], device)
    return lambda: learner.learn(batch)
