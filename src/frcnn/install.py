"""What to install when a library is missing, for the whole product and for the runtime alone."""

from importlib.util import find_spec

_WHOLE = "filelock", "huggingface_hub", "safetensors", "timm", "tomli_w", "torch", "torchvision"
# The whole product has these. In packaging/runtime they are extras.
_RUNTIME_EXTRAS = {
    "imagecodecs": "codecs",
    "jinja2": "report",
    "matplotlib": "report",
    "numba": "numba",
}


def install_advice(error: ImportError, extra: str | None = None) -> str | None:
    """One line on how to get `extra` or, without one, the library that `error` misses, if known."""
    library = (error.name or "").partition(".")[0]
    is_runtime = find_spec("torch") is None
    if is_runtime and library in _WHOLE:
        return (
            "This install has no torch, and runs only exported models: name an .onnx file with "
            "--model. For everything else, run in frcnn's source folder: pip install ."
        )
    if is_runtime:
        extra = _RUNTIME_EXTRAS.get(library, extra)
    source = "./packaging/runtime" if is_runtime else "."
    return extra and (
        f"This needs the {extra} extra. In frcnn's source folder, run: "
        f'pip install "{source}[{extra}]"'
    )
