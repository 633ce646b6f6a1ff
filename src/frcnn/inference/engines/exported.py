"""Running an exported file in ONNX Runtime or OpenVINO, without torch."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from frcnn.checkpoint.description import Description
from frcnn.config import Config, Precision
from frcnn.errors import FrcnnError, ModelError, SettingsError, needs_extra
from frcnn.inference.engines.protocol import Input, Output

Feeds = dict[str, np.ndarray]


def feeds(inputs: Sequence[Input], config: Config) -> Feeds:
    """The graph's inputs, for images of one size."""
    values: Feeds = {"images": np.stack([item.pixels for item in inputs])}
    if config.input.resize == "bilinear":
        values["size"] = np.array(inputs[0].size[::-1], np.int64)
    given = [item.proposals for item in inputs if item.proposals is not None]
    if given and (config.rpn or max(map(len, given)) > config.search.count):
        raise SettingsError(
            f"This exported model takes {'no' if config.rpn else f'at most {config.search.count}'} "
            "proposals. Use the .safetensors model."
        )
    if given:
        padding = [((0, config.search.count - len(boxes)), (0, 0)) for boxes in given]
        values["proposals"] = np.stack(list(map(np.pad, given, padding)))
    return values


class ExportedEngine:
    """A `device` or `precision` that the file's runtime cannot give is refused."""

    batch_size = 4

    def __init__(self, path: Path, device: object = None, precision: Precision = "auto") -> None:
        self._arguments = path.absolute(), None if device is None else str(device), precision
        self._process = os.getpid()
        if path.suffix.lower() == ".onnx":
            with needs_extra("onnx"):
                from frcnn.inference.engines.onnx_session import open_session
        else:
            with needs_extra("openvino"):
                from frcnn.inference.engines.openvino_session import open_session
        try:
            self._run, metadata = open_session(*self._arguments)
        except FrcnnError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise ModelError(f"{path} is damaged or incomplete. Export it again.") from error
        self.config, self.classes, self.held_out = Description.from_metadata(metadata, path)

    def __reduce__(self) -> tuple[Any, ...]:
        return ExportedEngine, self._arguments

    def run(self, inputs: Sequence[Input], min_score: float) -> list[Output]:
        if os.getpid() != self._process:  # the runtime would wait for threads that were not copied
            raise FrcnnError(
                "An exported model does not survive a fork. Load it in the new process only, or "
                'start processes with "spawn".'
            )
        if min_score < (floor := self.config.head.min_score):
            raise SettingsError(
                f"This exported model holds no scores below {floor:g}, so it cannot report those "
                f"down to {min_score:g}. Raise the minimum score, or use the .safetensors model."
            )
        groups = defaultdict(list)
        for index, item in enumerate(inputs):
            groups[item.pixels.shape, item.size].append(index)
        outputs = {}
        step = self.batch_size
        for indices in (g[i : i + step] for g in groups.values() for i in range(0, len(g), step)):
            results = self._run(feeds([inputs[index] for index in indices], self.config))
            for index, boxes, scores, labels, valid in zip(indices, *results, strict=True):
                keep = valid & (scores > min_score)
                outputs[index] = Output(boxes[keep], scores[keep], labels[keep])
        return [outputs[index] for index in range(len(inputs))]
