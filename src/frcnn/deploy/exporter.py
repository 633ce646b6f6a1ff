"""`frcnn export`: convert in a scratch folder, check the result, and only then put it in place."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from frcnn.data.dataset import load_dataset
from frcnn.data.splits import train_and_val
from frcnn.deploy.int8 import Effect, compare, quantise
from frcnn.deploy.parity import verify
from frcnn.errors import SettingsError, needs_extra
from frcnn.files import atomic_path, check_output
from frcnn.inference.loader import EXPORTED_SUFFIXES, ModelName, load
from frcnn.inference.predictions import unknown_classes
from frcnn.progress import console


def export_model(
    model: ModelName | None,
    out: Path,
    *,
    int8: Path | None = None,
    images: Path | None = None,
    format: str | None = None,
    overwrite: bool = False,
) -> Effect | None:
    """Write `out` as ONNX or OpenVINO, by its suffix. With `int8`, returns quantising's effect."""
    as_openvino = out.suffix.lower() == ".xml"
    if out.suffix.lower() not in EXPORTED_SUFFIXES or (int8 and not as_openvino):
        raise SettingsError(f"--out must end in {'.xml for --int8' if int8 else '.onnx or .xml'}.")
    targets = [out.with_suffix(".bin"), out] if as_openvino else [out]
    for target in targets:
        check_output(target, overwrite, int8, images)
    with needs_extra("openvino" if as_openvino else "onnx"):
        import onnx

        from frcnn.deploy.onnx_graph import to_onnx

        if as_openvino:
            from frcnn.deploy.openvino_graph import save_openvino, to_openvino
    source = load(model, device="cpu")
    network = source.torch_engine("Exporting").model
    if int8:
        dataset = load_dataset(int8, images=images, format=format)
        dataset.require_usable()
        unknown_classes(source, dataset.classes)
        train, val = train_and_val(dataset)

    console.print("Exporting.")
    graph, effect = to_onnx(network), None
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        result = Path(folder, "model.onnx")
        onnx.save(graph, result)
        if as_openvino:
            metadata = {entry.key: entry.value for entry in graph.metadata_props}
            converted = to_openvino(result, source.config)
            result = save_openvino(converted, metadata, Path(folder, "float.xml"))
        exact = load(result)
        verify(source, exact)
        if int8:
            quantised = quantise(converted, source.config, train)
            result = save_openvino(quantised, metadata, Path(folder, "int8.xml"))
            effect = compare(exact, load(result), val, dataset.classes)
        for target in targets:
            with atomic_path(target) as scratch:
                shutil.copyfile(result.with_suffix(target.suffix.lower()), scratch)
    return effect
