"""What travels with a model's weights, in its own file and in exported ones."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from frcnn.config import Config, HeldOut
from frcnn.errors import ModelError

FORMAT_VERSION = 1
METADATA_KEYS = "frcnn_format", "config", "classes", "held_out"
STARTER = Path(__file__).parents[1] / "assets" / "starter.safetensors"
BASE = STARTER.with_stem("base")
"""What `base` adds to the starter, without the published weights of its trunk."""
BEST, LAST = "best.safetensors", "last.safetensors"


class Description(NamedTuple):
    config: Config
    classes: tuple[str, ...]
    held_out: HeldOut | None = None

    def to_metadata(self) -> dict[str, str]:
        values = FORMAT_VERSION, *self
        return {
            key: msgspec.json.encode(v).decode()
            for key, v in zip(METADATA_KEYS, values, strict=True)
        }

    @staticmethod
    def from_metadata(metadata: Mapping[str, str], path: Path) -> "Description":
        version = metadata.get("frcnn_format")
        if version is None:
            raise ModelError(f"{path} is not a model that frcnn saved.")
        if version != str(FORMAT_VERSION):
            raise ModelError(f"{path} has format version {version}. Upgrade frcnn to open it.")
        try:
            return Description(
                msgspec.json.decode(metadata.get("config", ""), type=Config),
                msgspec.json.decode(metadata.get("classes", ""), type=tuple[str, ...]),
                msgspec.json.decode(metadata.get("held_out", "null"), type=HeldOut | None),
            )
        except msgspec.DecodeError as error:
            raise ModelError(f"{path} is damaged, or from a newer frcnn: {error}.") from error


def model_path(model: Path) -> Path:
    """The file that stands for `model`: itself, or a run folder's best weights."""
    for path in (model, model / BEST, model / LAST):
        if path.is_file():
            return path
    problem = f"holds no {BEST}" if model.is_dir() else "does not exist"
    raise ModelError(f"{model} {problem}. Name a model file or a run folder.")
