"""The papers' cheap experiments, on the two VGG-16 models of a job in papers.py.

python benchmarks/paper_experiments.py JOB [recall] [accuracy] [time] [--every N] [--out FOLDER]

It trains those that FOLDER lacks, and scores every Nth val image of voc2007. `recall` also draws
docs/recall.png.
"""

import argparse
import statistics
from functools import partial
from pathlib import Path

import papers
import torch
from matplotlib.figure import Figure
from timing import data_folder, seconds, workplace

import frcnn
from frcnn.accelerate.device import choose_device
from frcnn.config import override
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.inference.loader import load_torch_model
from frcnn.inference.predictions import detect_samples
from frcnn.inference.proposals import rpn_proposals, searched_proposals
from frcnn.metrics.recall import coverage
from frcnn.metrics.scores import score
from frcnn.models.svd import compress
from frcnn.training.feature_cache import cache_frozen_maps

COUNTS = 10, 30, 100, 300, 1000, 2000
TIMED_IMAGES = 3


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


def with_svd(model):
    """The paper's ranks or, for a model that trained with ranks, a quarter of those."""
    return compress(model.to(choose_device()), [rank // 4 for rank in model.config.head.ranks])


CHANGES = {
    "2,000 proposals": partial(with_proposals, 2000),
    "300 proposals": partial(with_proposals, 300),
    "No box regression": without_regression,
    "Truncated SVD": with_svd,
}


def trained(job, folder, name):
    if not (folder / name / "report.html").exists():
        job(name, folder)
    return load_torch_model(folder / name)


def scoring_engine(model):
    """On a CPU it reads the maps that validation has left in the feature cache."""
    model.backbone.requires_grad_(False).to(choose_device())
    cache_frozen_maps([model], "float32")
    return TorchEngine(model, graphs=False)


def proposals(model, samples):
    """Selective search's, for a model without an RPN."""
    return None if model.config.rpn else searched_proposals(samples, model.config.search)


def mean_ap(model, samples):
    detector, given = frcnn.Detector(scoring_engine(model)), proposals(model, samples)
    found = detect_samples(detector, samples, model.classes, proposals=given)
    return f"{score(samples, found, model.classes).voc07_ap50:.3f}"


def milliseconds(model, samples):
    """For a whole image, from its file. As in the papers, selective search is left out."""
    detector, few = frcnn.Detector(TorchEngine(model)), samples[:TIMED_IMAGES]
    given = proposals(model, few) or [None] * len(few)
    calls = [partial(detector, s.path, proposals=p) for s, p in zip(few, given, strict=True)]
    for call in calls * 2:
        call()
    return f"{1e3 * statistics.mean(map(seconds, calls)):,.1f}"


def table(measure, load, samples):
    print(f"| {measure.__name__} | {' | '.join(papers.VGG16)} |\n|---|--:|--:|")
    for row, change in CHANGES.items():
        cells = [measure(change(load(name)), samples) for name in papers.VGG16]
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


def recall(load, samples):
    model = load("faster-vgg16")
    top = model.config.rpn.test_top[0], COUNTS[-1]
    sources = {
        "RPN": [found.boxes for found in rpn_proposals(scoring_engine(model), samples, top)],
        "Selective search": searched_proposals(samples, model.config.search),
    }
    figure = Figure((6, 3.2), 110, layout="constrained")
    axes = figure.subplots()
    print(f"| Recall | {' | '.join(f'{n:,}' for n in COUNTS)} |\n|---|{'--:|' * len(COUNTS)}")
    for name, boxes in sources.items():
        shares = [row.recall for row in coverage(samples, boxes, COUNTS)]
        print(f"| {name} | {' | '.join(f'{share:.3f}' for share in shares)} |", flush=True)
        axes.plot(COUNTS, shares, "o-", label=name)
    axes.set(xscale="log", xlabel="proposals an image", ylabel="recall at IoU 0.5", ylim=(0, 1))
    axes.set_xticks(COUNTS, [f"{n:,}" for n in COUNTS])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(Path(__file__).parents[1] / "docs/recall.png")


if __name__ == "__main__":
    parts = {
        "recall": recall,
        "accuracy": partial(table, mean_ap),
        "time": partial(table, milliseconds),
    }
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("job", choices=["voc", "frozen"])
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--out")
    arguments = parser.parse_args()
    val = frcnn.load_dataset(data_folder() / "voc2007", only="val").splits["val"]
    with workplace(arguments.out) as folder:
        load = partial(trained, getattr(papers, arguments.job), Path(folder, arguments.job))
        for part in arguments.parts:
            parts[part](load, val[:: arguments.every])
