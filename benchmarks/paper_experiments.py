"""The papers' cheap experiments, on the models that `papers.py frozen` and `papers.py cats` train.

python benchmarks/paper_experiments.py [recall] [accuracy] [time] [--only PATTERN] [--out FOLDER]

It trains those that FOLDER lacks. `recall` also draws docs/recall.png.
"""

import argparse
import re
import statistics
from functools import partial
from pathlib import Path

import papers
import torch
from matplotlib.figure import Figure
from timing import data_folder, seconds, workplace

import frcnn
from frcnn.checkpoint.model_file import save_model
from frcnn.config import override
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.inference.loader import load_torch_model
from frcnn.inference.predictions import detect_samples
from frcnn.inference.proposals import rpn_proposals, searched_proposals
from frcnn.metrics.recall import coverage
from frcnn.metrics.scores import score
from frcnn.models.svd import compress
from frcnn.training.feature_cache import cache_frozen_maps

EVERY = 5  # of voc2007's val images
COUNTS = 10, 30, 100, 300, 1000, 2000
TIMED_IMAGES = 3


def as_trained(model):
    return model


def with_proposals(count, model):
    if model.config.rpn:
        changes = {"rpn": {"test_top": (model.config.rpn.test_top[0], count)}}
    else:
        changes = {"search": {"count": count}}
    model.config = override(model.config, changes)
    return model


@torch.no_grad()
def without_regression(model):
    head = model.heads[0]
    for tensor in (head.offset.weight, head.offset.bias, head.offset_mean):
        tensor.zero_()
    return model


# Each row's job in papers.py, and its change to that job's two models.
ROWS = {
    "2,000 proposals": (papers.frozen, partial(with_proposals, 2000)),
    "300 proposals": (papers.frozen, partial(with_proposals, 300)),
    "No box regression": (papers.frozen, without_regression),
    "SVD to ranks 256 and 64": (papers.frozen, partial(compress, ranks=(256, 64))),
    "Cats": (papers.cats, as_trained),
    "Cats, SVD to ranks 1,024 and 256": (papers.cats, compress),
}


def trained(job, name, folder):
    """The job's model, and the images to score it on."""
    folder = folder / job.__name__
    if not (folder / name / "report.html").exists():
        job(name, folder)
    data, step = (folder / "data", 1) if job is papers.cats else (data_folder() / "voc2007", EVERY)
    return load_torch_model(folder / name), frcnn.load_dataset(data, only="val").splits["val"][
        ::step
    ]


def cached_engine(model):
    """It reads the maps that validation has left in the feature cache."""
    model.backbone.requires_grad_(False)
    cache_frozen_maps([model], "float32")
    return TorchEngine(model, "cpu", precision="float32")


def proposals(model, samples):
    """Selective search's, for a model without an RPN."""
    return None if model.config.rpn else searched_proposals(samples, model.config.search)


def mean_ap(model, samples):
    detector, given = frcnn.Detector(cached_engine(model)), proposals(model, samples)
    found = detect_samples(detector, samples, model.classes, proposals=given)
    return f"{score(samples, found, model.classes).voc07_ap50:.3f}"


def milliseconds(model, samples):
    """For a whole image, trunk included. As in the papers, selective search is left out."""
    detector, few = frcnn.Detector(TorchEngine(model, "cpu")), samples[:TIMED_IMAGES]
    given = proposals(model, few) or [None] * len(few)
    calls = [partial(detector, s.path, proposals=p) for s, p in zip(few, given, strict=True)]
    for call in calls:
        call()
    return f"{1e3 * statistics.mean(map(seconds, calls)):,.0f}"


def variant(row, name, folder):
    """A row's model, which is kept because an SVD takes a minute, and its images."""
    job, change = ROWS[row]
    model, samples = trained(job, name, folder)
    if not (file := folder / "variants" / f"{name}, {row}.safetensors").exists():
        save_model(change(model), file)
    return load_torch_model(file), samples


def table(measure, folder, only):
    print(f"| {measure.__name__} | {' | '.join(papers.VGG16)} |\n|---|--:|--:|")
    for row in (row for row in ROWS if re.search(only, row)):
        cells = [measure(*variant(row, name, folder)) for name in papers.VGG16]
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


def recall(folder):
    model, samples = trained(papers.frozen, "faster-vgg16", folder)
    top = model.config.rpn.test_top[0], COUNTS[-1]
    sources = {
        "RPN": [found.boxes for found in rpn_proposals(cached_engine(model), samples, top)],
        "Selective search": searched_proposals(samples, model.config.search),
    }
    figure = Figure((6, 3.2), 110, layout="constrained")
    axes = figure.subplots()
    print(f"| Recall | {' | '.join(f'{n:,}' for n in COUNTS)} |\n|---|{'--:|' * len(COUNTS)}")
    for name, boxes in sources.items():
        shares = [row.recall for row in coverage(samples, boxes, COUNTS)]
        print(f"| {name} | {' | '.join(f'{share:.3f}' for share in shares)} |")
        axes.plot(COUNTS, shares, "o-", label=name)
    axes.set(xscale="log", xlabel="proposals an image", ylabel="recall at IoU 0.5", ylim=(0, 1))
    axes.set_xticks(COUNTS, [f"{n:,}" for n in COUNTS])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(Path(__file__).parents[1] / "docs/recall.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", default=["recall", "accuracy", "time"])
    parser.add_argument("--only", default="")
    parser.add_argument("--out")
    arguments = parser.parse_args()
    parts = {
        "recall": recall,
        "accuracy": partial(table, mean_ap, only=arguments.only),
        "time": partial(table, milliseconds, only=arguments.only),
    }
    with workplace(arguments.out) as folder:
        for part in arguments.parts:
            parts[part](Path(folder))
