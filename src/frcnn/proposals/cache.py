"""Remembering selective search's results, by the image's content and the settings."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from platformdirs import user_cache_path

from frcnn.config import SearchConfig
from frcnn.errors import FrcnnError
from frcnn.files import atomic_path
from frcnn.proposals.search import enlarge, search, working_pixels

_REVISION = 1  # raise it whenever the search's results change


def cache_folder() -> Path:
    return Path(os.environ.get("FRCNN_CACHE") or user_cache_path("frcnn")) / "proposals"


def cached_search(image: Image.Image, config: SearchConfig) -> NDArray[np.float32]:
    rgb = working_pixels(image, image.size)
    key = hashlib.sha256(repr((_REVISION, config.mode, rgb.shape)).encode() + rgb.tobytes())
    path = cache_folder() / f"{key.hexdigest()[:32]}.npy"
    try:
        boxes = np.load(path)
    except (OSError, ValueError, EOFError):
        boxes = search(rgb, config.mode).astype(np.int16)
        with suppress(FrcnnError), atomic_path(path) as scratch:  # no cache only costs time
            np.save(scratch, boxes)
    return enlarge(boxes[: config.count], rgb, image.size)
