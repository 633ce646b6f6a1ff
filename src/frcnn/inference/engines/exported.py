"""Running an exported file in ONNX Runtime or OpenVINO, without torch."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from frcnn.checkpoint.description import METADATA_KEYS, Description
from frcnn.config import Config
from frcnn.errors import FrcnnError, ModelError, SettingsError, needs_extra
from frcnn.inference.engines.protocol import Input, Output
from frcnn.parallel import cores

Feeds = dict[str, np.ndarray]
Runner = Callable[[Feeds], Sequence[Any]]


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
    batch_size = 4

    def __init__(self, path: Path) -> None:
        try:
            self._run, metadata = (
                _open_onnx if path.suffix.lower() == ".onnx" else _open_openvino
            )(path)
        except FrcnnError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise ModelError(f"{path} is damaged or incomplete. Export it again.") from error
        self.config, self.classes, self.held_out = Description.from_metadata(metadata, path)

    def run(self, inputs: Sequence[Input], min_score: float) -> list[Output]:
        groups = defaultdict(list)
        for index, item in enumerate(inputs):
            groups[item.pixels.shape, item.size].append(index)
        outputs = {}
        for indices in groups.values():
            results = self._run(feeds([inputs[index] for index in indices], self.config))
            for index, boxes, scores, labels, valid in zip(indices, *results, strict=True):
                keep = valid & (scores > min_score)
                outputs[index] = Output(boxes[keep], scores[keep], labels[keep])
        return [outputs[index] for index in range(len(inputs))]


def _open_onnx(path: Path) -> tuple[Runner, Mapping[str, str]]:
    with needs_extra("onnx"):
        import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = cores(), 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers = [p for p in onnxruntime.get_available_providers() if p.startswith(("CUDA", "CPU"))]
    session = onnxruntime.InferenceSession(path, options, providers)
    return lambda values: session.run(None, values), session.get_modelmeta().custom_metadata_map


def _open_openvino(path: Path) -> tuple[Runner, Mapping[str, str]]:
    with needs_extra("openvino"):
        import openvino
    core = openvino.Core()
    model = core.read_model(path)
    keys = [key for key in METADATA_KEYS if model.has_rt_info(["frcnn", key])]
    metadata = {key: model.get_rt_info(["frcnn", key]).astype(str) for key in keys}
    # Some processors default to bfloat16, which is too coarse for box coordinates.
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda values: compiled(values).to_tuple(), metadata
