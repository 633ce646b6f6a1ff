"""Trying each way of running a model. No failure stops the others from being tried."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Literal, NamedTuple

from frcnn.fallback import first_line

PLAIN = "detection, plain CPU"
_RUNTIMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


class Route(NamedTuple):
    name: str
    status: Literal["works", "failed", "absent"]
    detail: str = ""
    milliseconds: float | None = None


class Absent(Exception):
    """This machine does not have the route, which is no fault."""


Trial = Callable[[], tuple[str, float | None]]
"""Returns a route's detail and its time, or raises."""


def try_routes(device: str | None) -> Iterator[Route]:
    if find_spec("torch"):
        yield (torch := _tried("torch", partial(_imports, "frcnn.diagnosis.trials")))
        if torch.status == "works":
            from frcnn.diagnosis.trials import trials

            yield from (_tried(name, trial) for name, trial in trials(device))
    else:
        yield Route("torch", "absent", "only exported models run")
    for module, name in _RUNTIMES.items():
        if find_spec(module):
            yield _tried(name, partial(_imports, module))
        else:
            yield Route(name, "absent", "not installed")


def can_run(routes: Sequence[Route]) -> bool:
    """Each torch route falls back to the plain one. Without torch, exports need a runtime."""
    status = {route.name: route.status for route in routes}
    needed = list(_RUNTIMES.values()) if status["torch"] == "absent" else [PLAIN]
    return any(status.get(name) == "works" for name in needed)


def _imports(module: str) -> tuple[str, None]:
    import_module(module)
    return "it imports", None


def _tried(name: str, trial: Trial) -> Route:
    try:
        return Route(name, "works", *trial())
    except Absent as reason:
        return Route(name, "absent", str(reason))
    except Exception as error:
        return Route(name, "failed", first_line(error))
