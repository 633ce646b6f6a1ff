"""`frcnn.compress`: a smaller model file, by truncated SVD of the head."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from frcnn.checkpoint.model_file import save_model
from frcnn.data.dataset import PathLike
from frcnn.errors import SettingsError
from frcnn.files import check_output
from frcnn.inference.detector import Detector
from frcnn.inference.loader import ModelName, load
from frcnn.models import svd


class Compressed(NamedTuple):
    path: Path
    weights_before: int
    weights_after: int

    def __fspath__(self) -> str:
        return str(self.path)


def compress(
    model: Detector | ModelName | None = None,
    out: PathLike = "",
    *,
    ranks: Sequence[int] | None = None,
    overwrite: bool = False,
) -> Compressed:
    """Write `model` to the .safetensors file `out`, with fc6 and fc7 each as two thin layers.

    `model` is a detector or anything that `load` opens, by default the starter. `ranks` has a
    number for each layer; the default is 1,024 and 256, or a quarter of a narrower layer's width.
    Returns the file's `path`, and the counts `weights_before` and `weights_after`.
    Raises `FrcnnError` for an exported model, a bad rank, a compressed model without lower `ranks`,
    or an `out` that exists without `overwrite`.
    """
    path = Path(out)
    if path.suffix != ".safetensors":
        raise SettingsError(f"--out must end in .safetensors, which {str(out)!r} does not.")
    check_output(path, overwrite)
    source = model if isinstance(model, Detector) else load(model, device="cpu")
    network = source.torch_engine("Compressing").model
    smaller = svd.compress(network, ranks)
    save_model(smaller, path)
    return Compressed(path, *(sum(p.numel() for p in m.parameters()) for m in (network, smaller)))
