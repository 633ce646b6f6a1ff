"""`frcnn.export`: convert in a scratch folder, check the result, and only then put it in place."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from frcnn.data.dataset import PathLike
from frcnn.data.sources import Data, open_data, source_paths
from frcnn.data.splits import train_and_val
from frcnn.deploy.int8.calibration import typical_inputs
from frcnn.deploy.int8.effect import Effect, checked_effect
from frcnn.deploy.parity import verify
from frcnn.errors import SettingsError, needs_extra
from frcnn.files import atomic_path, check_output
from frcnn.inference.detector import Detector
from frcnn.inference.engines.torch_engine import TorchEngine
from frcnn.inference.loader import EXPORTED_SUFFIXES, ModelName, load
from frcnn.inference.predictions import unknown_classes
from frcnn.progress import console


class Exported(NamedTuple):
    path: Path
    int8: Effect | None

    def __fspath__(self) -> str:
        return str(self.path)


def export(
    model: Detector | ModelName | None = None,
    out: PathLike = "",
    *,
    int8: Data | None = None,
    images: PathLike | None = None,
    format: str | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write `model` to `out`: an .onnx file, or OpenVINO's .xml and the .bin beside it.

    `model` is a detector or anything that `load` opens, by default the starter. `int8` is a dataset
    to quantise on, read with `images` and `format`. Returns the `path` and, as `int8`, the number
    of val `images`, `float_ap`, `int8_ap` and `speed_up`; `load` takes the result as it is.
    Raises `FrcnnError`, and writes nothing, if `out` exists without `overwrite`, if the file
    disagrees with its source, or if int8 costs over a tenth of the AP.
    """
    path = Path(out)
    suffix = path.suffix.lower()
    if suffix not in EXPORTED_SUFFIXES:
        raise SettingsError(f"--out must end in .onnx or .xml, which {str(out)!r} does not.")
    as_openvino = suffix == ".xml"
    targets = [path.with_suffix(".bin"), path] if as_openvino else [path]
    for target in targets:
        check_output(target, overwrite, *source_paths(int8, images))
    with needs_extra("openvino" if as_openvino else "onnx"):
        import onnx

        from frcnn.deploy.onnx_graph import to_onnx

        if as_openvino:
            from frcnn.deploy.openvino_graph import write_openvino
        if int8 is not None and as_openvino:
            from frcnn.deploy.int8.in_openvino import quantise
        elif int8 is not None:
            from frcnn.deploy.int8.in_onnx import quantise
    given = model if isinstance(model, Detector) else load(model, device="cpu")
    network = given.torch_engine("Exporting").model
    if int8 is not None:
        dataset = open_data(int8, images=images, format=format, default_classes=given.classes)
        dataset.require_usable()
        unknown_classes(given, dataset.classes)
        train, val = train_and_val(dataset, network.held_out)

    console.print("Exporting.")
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        result, effect = Path(folder, "float.onnx"), None
        onnx.save(to_onnx(network), result)
        if as_openvino:
            result = write_openvino(result, network)
        exact = load(result, device="cpu")
        verify(Detector(TorchEngine(network, "cpu", precision="float32")), exact)
        if int8 is not None:
            console.print("Quantising.")
            quantise(result, typical_inputs(train, network.config), result.with_stem("int8"))
            result = result.with_stem("int8")
            effect = checked_effect(exact, load(result, device="cpu"), val, dataset.classes)
        for target in targets:
            with atomic_path(target) as scratch:
                shutil.copyfile(result.with_suffix(target.suffix.lower()), scratch)
    return Exported(path, effect)
