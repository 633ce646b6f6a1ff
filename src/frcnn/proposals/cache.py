"""Remembering selective search's results, by the image's content and the settings."""

import hashlib
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from frcnn.config import SearchConfig
from frcnn.errors import FrcnnError
from frcnn.files import atomic_path, cache_folder
from frcnn.proposals.search import enlarge, search, working_pixels

_REVISION = 1  # raise it whenever the search's results change


def cached_search(image: Image.Image, config: SearchConfig) -> NDArray[np.float32]:
    rgb = working_pixels(image, image.size)
    key = hashlib.sha256(repr((_REVISION, config.mode, rgb.shape)).encode() + rgb.tobytes())
    path = cache_folder("proposals") / f"{key.hexdigest()[:32]}.npy"
    try:
        boxes = np.load(path)
    except (OSError, ValueError, EOFError):
        boxes = search(rgb, config.mode).astype(np.int16)
        with suppress(FrcnnError), atomic_path(path) as scratch:  # no cache only costs time
            np.save(scratch, boxes)
    return enlarge(boxes[: config.count], rgb, image.size)
