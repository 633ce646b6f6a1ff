import pytest

from frcnn.accelerate.graphs import COMPILATION, GRAPHS
from frcnn.ops.dispatch import TRITON
from frcnn.ops.packed import ONEDNN


@pytest.fixture(autouse=True)
def untried_accelerators(monkeypatch):
    for accelerator in (COMPILATION, GRAPHS, ONEDNN, TRITON):
        monkeypatch.setattr(accelerator, "failure", None)
