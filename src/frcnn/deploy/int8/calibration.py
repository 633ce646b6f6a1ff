"""What both runtimes' quantisers start from."""

from collections.abc import Sequence

import numpy as np

from frcnn.config import Config
from frcnn.data.sample import Sample
from frcnn.inference.engines.exported import Feeds, feeds
from frcnn.inference.inputs import prepare
from frcnn.parallel import map_ahead

NARROWEST = 32
"""Layers with fewer inputs or outputs stay in float32: they hold little work, and lose most."""
_IMAGES = 100
_MOST_IN_HEADS = 16


def sturdy[Layer](products: Sequence[Layer]) -> Sequence[Layer]:
    """Those of a graph's wide matrix products, in order, that bear int8.

    More than heads could hold means a transformer, whose first blocks cause half of its error.
    """
    return products[len(products) // 4 :] if len(products) > _MOST_IN_HEADS else products


def typical_inputs(samples: Sequence[Sample], config: Config) -> list[Feeds]:
    """The graph's inputs for a fixed draw of `samples`. A tiled image gives one of its tiles."""

    def typical(index: int) -> Feeds:
        image = prepare(samples[index], config)
        return feeds([image.cut(image.tiles[-1]) if image.cut else image.whole], config)

    return list(map_ahead(typical, np.random.default_rng(0).permutation(len(samples))[:_IMAGES]))
