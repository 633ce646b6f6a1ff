"""Replaying a fixed-shape function as CUDA graphs, with no Python between its kernels."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from frcnn.ops.dispatch import has_gpu_kernels

MAX_GRAPHS = 32

Function = Callable[..., Any]


class _Graph(NamedTuple):
    function: Function
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    outputs: Any


class Replayed:
    """Calls `function` on `device`. On a GPU, a shape's second call is recorded for replay.

    The graphs share one memory pool. Past MAX_GRAPHS, new shapes run eagerly. A shape goes over to
    the `compiled` function once it has had `compile_after` images, so that short or varied jobs
    never wait for the compiler.
    """

    def __init__(
        self,
        function: Function,
        device: torch.device,
        compiled: Function | None = None,
        compile_after: int = 0,
    ) -> None:
        self.function, self.device = function, device
        self._compiled, self._compile_after = compiled, compile_after
        self._images: Counter[object] = Counter()
        self._warm: dict[object, Function] = {}
        self._graphs: dict[object, _Graph] = {}
        self._pool = torch.cuda.graph_pool_handle() if has_gpu_kernels(device) else None

    def __call__(self, *arguments: Any) -> Any:
        """The first tensor among `arguments` holds the images."""
        leaves = tree_leaves(arguments)
        key = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves)
        self._images[key] += len(leaves[0])
        is_common = self._images[key] > self._compile_after
        function = self._compiled if self._compiled and is_common else self.function
        is_full = key not in self._graphs and len(self._graphs) == MAX_GRAPHS
        # A function's first call compiles kernels, which cannot be recorded.
        if self._pool is None or is_full or self._warm.get(key) is not function:
            self._warm[key] = function
            return function(*tree_map_only(Tensor, self._to_device, arguments))
        if key not in self._graphs or self._graphs[key].function is not function:
            copies = tree_map_only(Tensor, lambda x: x.to(self.device, copy=True), arguments)
            self._graphs[key] = self._record(function, copies)
        _, graph, inputs, outputs = self._graphs[key]
        for slot, value in zip(inputs, leaves, strict=True):
            if isinstance(slot, Tensor):
                slot.copy_(value, non_blocking=True)
        graph.replay()
        return tree_map_only(Tensor, Tensor.clone, outputs)

    def _to_device(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=self.device.type == "cuda")

    def _record(self, function: Function, arguments: tuple[Any, ...]) -> _Graph:
        graph = torch.cuda.CUDAGraph()
        # Loader threads keep working meanwhile, which the default mode forbids.
        with torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"):
            outputs = function(*arguments)
        return _Graph(function, graph, tree_leaves(arguments), outputs)
