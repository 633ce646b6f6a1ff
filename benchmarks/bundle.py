"""Write the bundled models, with thresholds from voc2007 val. docs/starter.md has the steps.

python benchmarks/bundle.py starter RUN_FOLDER   takes that run's best weights
python benchmarks/bundle.py base RUN_FOLDER      first trains the trunk's branch there, if need be
"""

import sys
from pathlib import Path

import msgspec
from msgspec.structs import replace
from timing import data_folder

import frcnn
from frcnn.checkpoint.bundled import save_base
from frcnn.checkpoint.description import LAST, STARTER
from frcnn.checkpoint.model_file import save_model
from frcnn.config import TrunkConfig, override
from frcnn.models.rcnn import RCNN
from frcnn.presets import PRESETS
from frcnn.training.feature_cache import cache_frozen_maps

RECIPE = {"epochs": 8, "batch_size": 4, "weight_decay": 0.2, "views": 1, "flip": False}
STARTER_SETTINGS = {
    "input": {"short_side": 352, "long_side": 576},
    "rpn": {"test_top": (100, 48), "nms_iou": 0.6},
    "head": {"min_score": 0.001},
    "class_min_scores": (),
}


def bundle_starter(out, voc):
    model = frcnn.load(out).model
    model.config = override(model.config, STARTER_SETTINGS)
    save_model(model, STARTER, half=True)
    scores = frcnn.evaluate(frcnn.load(precision="float32"), voc)
    model.config = replace(model.config, min_score=scores.min_score)
    save_model(model, STARTER, half=True)
    return scores


def bundle_base(out, voc):
    """The branch trains as a model by itself, because the starter already knows these images."""
    starter = frcnn.load().model
    config = replace(PRESETS["base"].model, trunk=TrunkConfig(share=0.85))
    if not (out / LAST).exists():
        branch = override(config.trunk_branch(), {"head": {"sampling": {"count": 96}}})
        settings = {"model": msgspec.to_builtins(branch), "recipe": RECIPE}
        frcnn.train(voc, preset="nano", config=settings, fit_data=False, validate_every=8, out=out)

    base = RCNN(config, starter.classes).eval()
    base.load_state_dict(starter.state_dict(), strict=False)
    base.trunk.load_state_dict(frcnn.load(out / LAST).model.state_dict())
    save_base(base)

    detector = frcnn.load("base", precision="float32")
    cache_frozen_maps([detector.model], "float32")
    scores = frcnn.evaluate(detector, voc)
    base.config = replace(
        config, min_score=scores.min_score, class_min_scores=scores.class_min_scores
    )
    save_base(base)
    return scores


if __name__ == "__main__":
    name, out = sys.argv[1:] or sys.exit(__doc__)
    bundle = {"starter": bundle_starter, "base": bundle_base}[name]
    scores = bundle(Path(out), frcnn.load_dataset(data_folder() / "voc2007"))
    print(scores.coco, scores.voc07_ap50)
