"""The facts about a machine that a bug report needs. None of them names its user."""

import os
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from frcnn.parallel import cores, threads

_LIBRARIES = (
    *("frcnn", "torch", "torchvision", "timm", "triton", "numba", "numpy"),
    *("pillow", "onnxruntime", "openvino", "opencv-python-headless"),
)
_VARIABLES = "OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES", "FRCNN_MALLOPT"


def library_versions() -> dict[str, str | None]:
    versions: dict[str, str | None] = dict.fromkeys(_LIBRARIES)
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def describe_machine() -> dict[str, str]:
    facts = {
        "system": platform.platform(),
        "python": platform.python_version(),
        "processor": platform.processor() or platform.machine(),
        "threads": f"{threads()} of {cores()} cores",
        "variables": " ".join(f"{v}={os.environ[v]}" for v in _VARIABLES if v in os.environ),
    }
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        facts["memory"] = _gibibytes(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(Exception):  # the routes say what is wrong with torch
        import torch

        name = torch.cpu.get_capabilities().get("cpu_name") or facts["processor"]
        facts["processor"] = f"{name}, {torch.backends.cpu.get_cpu_capability()}"
        facts["cuda"] = torch.version.cuda or ""
        cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        facts["gpus"] = "; ".join(
            f"{card.name}, sm_{card.major}{card.minor}, {_gibibytes(card.total_memory)}"
            for card in cards
        )
    return facts


def _gibibytes(count: int) -> str:
    return f"{count / 2**30:.1f} GiB"
