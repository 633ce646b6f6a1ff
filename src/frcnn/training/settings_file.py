"""Settings as TOML, which `--config` reads and a run folder keeps. "null" stands for None."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from frcnn.config import Preset
from frcnn.data.formats.parsing import read_text
from frcnn.errors import SettingsError

Changes = Mapping[str, Any]


def read_changes(config: str | os.PathLike[str] | Changes | None) -> dict[str, Any]:
    if config is None or isinstance(config, Mapping):
        return dict(config or {})
    try:
        return _replaced(tomllib.loads(read_text(Path(config), 2**20)), "null", None)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"{config}: {error}.") from error


def to_toml(preset: str, settings: Preset) -> str:
    return tomli_w.dumps(
        {"preset": preset} | _replaced(msgspec.to_builtins(settings), None, "null")
    )


def _replaced(value: Any, old: str | None, new: str | None) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, old, new) for key, item in value.items()}
    return new if value == old else value
