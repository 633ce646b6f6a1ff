"""Replaying a fixed-shape function as CUDA graphs, with no Python between its kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from frcnn.ops.dispatch import has_gpu_kernels

MAX_GRAPHS = 32


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    outputs: Any


class Replayed:
    """Calls `function` on `device`. On a GPU, a shape's second call is recorded for replay.

    The graphs share one memory pool. Past MAX_GRAPHS, new shapes run eagerly.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device) -> None:
        self.function, self.device = function, device
        self._seen: set[object] = set()
        self._graphs: dict[object, _Graph] = {}
        self._pool = torch.cuda.graph_pool_handle() if has_gpu_kernels(device) else None

    def __call__(self, *arguments: Any) -> Any:
        leaves = tree_leaves(arguments)
        key = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves)
        if key not in self._graphs:
            on_device = tree_map_only(Tensor, self._to_device, arguments)
            if self._pool is None or len(self._graphs) == MAX_GRAPHS:
                return self.function(*on_device)
            if (
                key not in self._seen
            ):  # the first call also compiles kernels, which cannot be recorded
                self._seen.add(key)
                return self.function(*on_device)
            self._graphs[key] = self._record(tree_map_only(Tensor, Tensor.clone, on_device))
        graph, inputs, outputs = self._graphs[key]
        for slot, value in zip(inputs, leaves, strict=True):
            if isinstance(slot, Tensor):
                slot.copy_(value, non_blocking=True)
        graph.replay()
        return tree_map_only(Tensor, Tensor.clone, outputs)

    def _to_device(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=self.device.type == "cuda")

    def _record(self, arguments: tuple[Any, ...]) -> _Graph:
        graph = torch.cuda.CUDAGraph()
        # Loader threads keep working meanwhile, which the default mode forbids.
        with torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"):
            outputs = self.function(*arguments)
        return _Graph(graph, tree_leaves(arguments), outputs)
