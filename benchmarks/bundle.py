"""Train the trunk's branch of `base` on voc2007 train, and write it as the bundled file.

python benchmarks/bundle.py RUN_FOLDER

It is trained as a model by itself, because the starter beside it already knows these images.
"""

import sys
from pathlib import Path

import msgspec
from msgspec.structs import replace
from timing import data_folder

import frcnn
from frcnn.checkpoint.bundled import save_base
from frcnn.checkpoint.description import LAST
from frcnn.config import TrunkConfig, override
from frcnn.models.rcnn import RCNN
from frcnn.presets import PRESETS
from frcnn.training.feature_cache import cache_frozen_maps

RECIPE = {"epochs": 8, "batch_size": 4, "weight_decay": 0.2, "views": 1, "flip": False}

[out] = map(Path, sys.argv[1:] or sys.exit(__doc__))
voc, starter = frcnn.load_dataset(data_folder() / "voc2007"), frcnn.load().model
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
base.config = replace(config, min_score=scores.min_score, class_min_scores=scores.class_min_scores)
save_base(base)
print(scores.coco, scores.voc07_ap50)
