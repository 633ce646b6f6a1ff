"""Detection, a training step and the operators, beside torchvision with the same weights.

python benchmarks/speed.py [detect] [train] [operators] [parity] [--device cuda]
"""

import argparse
import copy

import numpy as np
import torch
import torchvision
from peer import VARIANTS, as_tensor, found_share, peer_detect, random_peer
from timing import data_folder, print_header, race

import frcnn
from frcnn.config import HeadConfig, Recipe
from frcnn.media.image import EXAMPLE, read_image
from frcnn.ops.nms import nms
from frcnn.ops.roi import pool_regions
from frcnn.padded import Batch, Targets
from frcnn.training.learner import Learner
from frcnn.training.stages import SCHEDULES

RESNET, MOBILE = VARIANTS[0], VARIANTS[3]


def photo(height, width):
    return np.array(read_image(EXAMPLE).resize((width, height)))


def tuned(device):
    """On a GPU, the peer runs in bfloat16."""
    return torch.autocast("cuda", torch.bfloat16, device == "cuda")


def detect(device):
    """From an RGB array in memory to boxes in memory, resizing included."""
    rows = [(RESNET, (800, 1216), 1, 1.5), (MOBILE, (375, 500), 1, 2.5)]
    if device == "cuda":
        rows = [
            (RESNET, (800, 1216), 1, 5),
            (RESNET, (800, 1216), 8, 3.5),
            (MOBILE, (375, 500), 1, None),
        ]
    for variant, size, batch, target in rows:
        images = [photo(*size)] * batch
        peer = random_peer(variant, images[0], 1e-5).to(device)
        ours = {variant: frcnn.from_torchvision(peer, compile=True)}
        if variant == MOBILE:
            ours["starter, against the same"] = frcnn.load(device=device)
        if device == "cuda":
            peer.to(memory_format=torch.channels_last).backbone.compile()

        @torch.inference_mode()
        def theirs(peer=peer, images=images):
            with tuned(device):
                return [r["boxes"].cpu() for r in peer([as_tensor(i, device) for i in images])]

        for name, detector in ours.items():
            mine = lambda: detector(images if batch > 1 else images[0], 0.05)  # noqa: B023, E731
            race(f"Detect, {name}, batch {batch}", theirs, mine, target if name == variant else 2)


def train(device):
    """One SGD step with every layer training, on a batch that is already in memory."""
    rows = [(MOBILE, (320, 448), 4, 2)]
    if device == "cuda":
        rows = [(RESNET, (800, 1216), 2, 4), (RESNET, (800, 1216), 8, 3)]
    for variant, (height, width), count, target in rows:
        image = photo(height, width)
        peer = random_peer(variant, image, 1e-5, num_classes=21).to(device)
        model = copy.deepcopy(frcnn.from_torchvision(peer).engine.model)
        boxes = torch.tensor([[0.1, 0.1, 0.7, 0.9], [0.5, 0.2, 0.9, 0.6], [0.2, 0.6, 0.4, 0.8]])
        boxes, labels = boxes * torch.tensor([width, height] * 2), torch.tensor([1, 5, 9])
        optimiser = torch.optim.SGD(peer.train().parameters(), 1e-7, 0.9)
        if device == "cuda":
            peer.to(memory_format=torch.channels_last)
        inputs = (
            [as_tensor(image, device)] * count,
            [{"boxes": boxes.to(device), "labels": labels.to(device)}] * count,
        )

        def theirs(peer=peer, optimiser=optimiser, inputs=inputs):
            optimiser.zero_grad()
            with tuned(device):
                loss = sum(peer(*inputs).values())
            loss.backward()
            optimiser.step()

        recipe = Recipe(optimiser="sgd", learning_rate=1e-7, average=False, frozen_stride=0)
        learner = Learner(
            model, recipe, SCHEDULES["joint"][0], torch.device(device), compile=device == "cuda"
        )
        one = (
            torch.tensor(image),
            torch.tensor([width, height]).float(),
            boxes,
            labels,
            labels < 0,
            labels > 0,
        )
        images, sizes, *objects = (torch.stack([part] * count).to(device) for part in one)
        batch = Batch(images, sizes, Targets(*objects))

        def ours(learner=learner, batch=batch):
            learner.learn(batch)
            learner.update(0.5, 1, 0)

        race(f"Training step, {variant}, batch {count}", theirs, ours, target)


def operators(device):
    torch.manual_seed(0)

    def boxes(count, height, width):
        centres, sides = (
            torch.rand(count, 2) * torch.tensor([width, height]),
            16 * 32 ** torch.rand(count, 1),
        )
        half = sides * (0.7 + 0.7 * torch.rand(count, 2)) / 2
        corners = torch.cat([centres - half, centres + half], 1)
        return torchvision.ops.clip_boxes_to_image(corners, (height, width)).to(device)

    def pool(maps, strides, regions, config):
        maps = [features.contiguous(memory_format=torch.channels_last) for features in maps]
        return lambda: pool_regions(maps, strides, regions[None], regions[None, :, 0] >= 0, config)

    strides, few = (4, 8, 16, 32), boxes(1000, 800, 1216)
    maps = {str(s): torch.randn(1, 256, 800 // s, 1216 // s, device=device) for s in strides}
    align, ours = (
        torchvision.ops.MultiScaleRoIAlign(list(maps), 7, 2),
        pool(maps.values(), strides, few, HeadConfig(pooling="align_legacy")),
    )
    race("RoIAlign, 1,000 boxes", lambda: align(maps, [few], [(800, 1216)]), ours, 5, budget=2)

    conv5, many = torch.randn(1, 512, 38, 63, device=device), boxes(2000, 600, 1000)
    ours = pool([conv5], [16], many, HeadConfig(pooling="max"))
    race(
        "RoI max pooling, 2,000 boxes",
        lambda: torchvision.ops.roi_pool(conv5, [many], 7, 1 / 16),
        ours,
        5,
        budget=2,
    )

    crowd, scores = boxes(12_000, 600, 1000), torch.rand(12_000, device=device)
    race(
        "NMS, 12,000 boxes to 2,000",
        lambda: torchvision.ops.nms(crowd, scores, 0.7)[:2000],
        lambda: nms(crowd[None], scores[None], 0.7, 2000),
        5,
        budget=2,
    )


def parity(device):
    """How many of torchvision's boxes we find, in float32 at full size, on real photos."""
    torch.backends.cudnn.allow_tf32 = False
    folder = data_folder()
    paths = [folder / "voc2007/JPEGImages/000005.jpg", folder / "voc2007/JPEGImages/000021.jpg"]
    paths += [min((folder / "aquarium/valid/images").iterdir()), EXAMPLE]
    images = [np.array(read_image(path)) for path in paths]
    for variant in VARIANTS:
        peer = random_peer(variant, images[0], None if variant.endswith("v2") else 1e-5)
        expected = [peer_detect(peer, image) for image in images]
        share = found_share(
            expected, frcnn.from_torchvision(peer, device=device, half=False)(images)
        )
        print(
            f"{variant}: {share:.2%} of {sum(len(own['boxes']) for own in expected)} boxes (target 99%)"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (detect, train, operators, parity)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    print_header()
    for part in options.parts:
        parts[part](options.device)
