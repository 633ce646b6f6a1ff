"""Put the project's source in the wheel, without the weights that only torch can run."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SourceHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source = Path(self.root).resolve().parents[1] / "src"
        for path in (source / "frcnn").rglob("*"):
            if path.is_file() and path.suffix != ".safetensors" and "__pycache__" not in path.parts:
                build_data["force_include"][str(path)] = path.relative_to(source).as_posix()
