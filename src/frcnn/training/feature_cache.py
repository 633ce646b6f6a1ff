"""A frozen backbone's maps, computed once for each view of an image and kept on disk."""

import copy
import hashlib
import os
import shutil
import zlib
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import msgspec
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional as F

from frcnn.accelerate.precision import autocast
from frcnn.config import Precision
from frcnn.errors import FrcnnError, SettingsError
from frcnn.files import atomic_path, cache_folder
from frcnn.models.branch import Branch
from frcnn.models.rcnn import RCNN

DEFAULT_GIGABYTES = 16
_FREE_BYTES = 2 * 10**9  # of the disk, left for the run's own files


def cache_frozen_maps(copies: Sequence[RCNN], precision: Precision) -> None:
    """Give a model's `copies` one cache for their last backbone, if that is frozen, off CUDA."""
    branch = copies[0].branches[-1]
    if not any(weight.requires_grad or weight.is_cuda for weight in branch.backbone.parameters()):
        cache = FeatureCache(branch, precision)
        for model in copies:
            model.branches[-1].cache = cache


class FeatureCache:
    """Stands in for a branch's `extract`. With a cache or without, the maps are the same bits."""

    def __init__(self, branch: Branch, precision: Precision) -> None:
        self._branch, self._precision = copy.copy(branch), precision
        self._store = Store(cache_folder("features"), _limit())
        config, device = branch.config, branch.pixel_scale.device.type
        code = device, precision, version("torch"), version("timm")
        causes = config.backbone, config.input.mean, config.input.std, code
        self._salt = hashlib.sha256(msgspec.json.encode(causes))
        for weight in branch.backbone.state_dict().values():
            self._salt.update(weight.cpu().contiguous().numpy().data)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __call__(self, images: Tensor, sizes: Tensor) -> list[Tensor]:
        """Each image is seen on a canvas of its own, so its maps do not depend on its batch."""
        each = [
            self._maps(image[:height, :width])
            for image, (width, height) in zip(images, sizes.int().tolist(), strict=True)
        ]
        return [_stack(level).to(images.device) for level in zip(*each, strict=True)]

    def key(self, pixels: Tensor) -> str:
        digest = self._salt.copy()
        digest.update(f"{list(pixels.shape)} {self._canvas(pixels)}".encode())
        digest.update(pixels.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:32]

    def _canvas(self, pixels: Tensor) -> list[int]:
        return [self._branch.config.input.padded(side) for side in pixels.shape[:2]]

    @torch.no_grad()
    def _maps(self, pixels: Tensor) -> list[Tensor]:
        """From [H, W, 3] to maps [h, w, C]."""
        key = self.key(pixels)
        if content := self._store.get(key):
            return [level for _, level in sorted(safetensors.torch.load(content).items())]
        (height, width, _), (rows, columns) = pixels.shape, self._canvas(pixels)
        canvas = F.pad(pixels, (0, 0, 0, columns - width, 0, rows - height))[None]
        size = torch.tensor([[width, height]], dtype=torch.float32, device=pixels.device)
        with autocast(pixels.device, self._precision):
            maps = self._branch.extract(canvas, size)
        maps = [level[0].permute(1, 2, 0).cpu().contiguous() for level in maps]
        self._store.put(key, safetensors.torch.save({str(n): m for n, m in enumerate(maps)}))
        return maps


class Store:
    """Files by key, within a size limit. One that is lost, damaged or unwritable is only a miss."""

    def __init__(self, folder: Path, limit: float) -> None:
        self._folder, self._limit = folder, limit
        self._used: float | None = None

    def get(self, key: str) -> bytes | None:
        path = self._folder / key
        try:
            content, checksum = (whole := path.read_bytes())[4:], whole[:4]
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        return content if checksum == _checksum(content) else None

    def put(self, key: str, content: bytes) -> None:
        if len(content) > self._limit:
            return
        with suppress(OSError, FrcnnError):
            self._folder.mkdir(parents=True, exist_ok=True)
            if self._used is None or self._used + len(content) > self._limit:
                self._used = self._evict(0.9 * self._limit - len(content))
            if shutil.disk_usage(self._folder).free > _FREE_BYTES:
                with atomic_path(self._folder / key) as scratch:
                    scratch.write_bytes(_checksum(content) + content)
                self._used += len(content)

    def _evict(self, allowed: float) -> float:
        """Delete the least recently used files beyond `allowed` bytes. Returns the bytes left."""
        files = []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):  # another run was quicker
                files.append((path.stat(), path))
        used = sum(status.st_size for status, _ in files)
        for status, path in sorted(files, key=lambda file: file[0].st_mtime_ns):
            if used <= allowed:
                break
            path.unlink(missing_ok=True)
            used -= status.st_size
        return used


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _limit() -> float:
    text = os.environ.get("FRCNN_CACHE_GB") or DEFAULT_GIGABYTES
    try:
        return float(text) * 1e9
    except ValueError as error:
        raise SettingsError(f"FRCNN_CACHE_GB must be a number, not {text!r}.") from error


def _stack(maps: tuple[Tensor, ...]) -> Tensor:
    """From maps [h, w, C] of any sizes to [B, C, H, W], with zeros for padding."""
    rows, columns = (max(level.shape[axis] for level in maps) for axis in (0, 1))
    batch = maps[0].new_zeros(len(maps), rows, columns, maps[0].shape[2])
    for slot, level in zip(batch, maps, strict=True):
        slot[: level.shape[0], : level.shape[1]] = level
    return batch.permute(0, 3, 1, 2)
