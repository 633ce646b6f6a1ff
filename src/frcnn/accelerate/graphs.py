"""Replaying a fixed-shape function as CUDA graphs, with no Python between its kernels."""

import threading
from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from frcnn.fallback import Accelerator, is_out_of_memory
from frcnn.garbage import collector_paused
from frcnn.ops.dispatch import has_gpu_kernels
from frcnn.progress import console

MAX_GRAPHS = 32

GRAPHS = Accelerator("Recording a CUDA graph", "kernels launch one by one")
COMPILATION = Accelerator("torch.compile", "the model runs uncompiled")

Function = Callable[..., Any]


def compiled(function: Function) -> Function:
    """`torch.compile`, with room for as many shapes as there may be graphs."""
    from torch._dynamo import config

    inner = torch.compile(function, dynamic=False)

    def call(*arguments: Any) -> Any:
        with config.patch(recompile_limit=MAX_GRAPHS):
            return inner(*arguments)

    return call


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    outputs: Any


class _Recorder:
    """Graphs that share a memory pool and a stream, and so a cuBLAS workspace.

    Freeing one graph clears that workspace for all, so they are only ever freed together.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.graphs: dict[object, _Graph] = {}

    @cached_property
    def _place(self) -> dict[str, Any]:
        return {"pool": torch.cuda.graph_pool_handle(), "stream": torch.cuda.Stream(self.device)}

    def has_room(self) -> bool:
        return len(self.graphs) < MAX_GRAPHS if self.graphs else self._fits()

    def _fits(self) -> bool:
        """The pool needs as much again as an eager step, which new shapes must still take."""
        step = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] > step

    def replay(self, key: object, function: Function, arguments: tuple[Any, ...]) -> Any:
        if key not in self.graphs:
            copies = tree_map_only(Tensor, lambda x: x.to(self.device, copy=True), arguments)
            self.graphs[key] = self._record(function, copies)
        graph, inputs, outputs = self.graphs[key]
        for slot, value in zip(inputs, tree_leaves(arguments), strict=True):
            if isinstance(slot, Tensor):
                slot.copy_(value, non_blocking=True)
        graph.replay()
        return tree_map_only(Tensor, Tensor.clone, outputs)

    def _record(self, function: Function, arguments: tuple[Any, ...]) -> _Graph:
        graph = torch.cuda.CUDAGraph()
        with (
            collector_paused(),  # freeing another graph would spoil this one
            torch.cuda.stream(torch.cuda.current_stream()),  # a failure leaves its own stream set
            # Loader threads keep working meanwhile, which the default mode forbids.
            torch.cuda.graph(graph, **self._place, capture_error_mode="thread_local"),
        ):
            outputs = function(*arguments)
        return _Graph(graph, tree_leaves(arguments), outputs)


class Replayed:
    """Calls `function` on `device`. On a GPU, a shape's second call is recorded for replay.

    A shape goes over to the function that `compile` builds once it has had `compile_after` images,
    so that short or varied jobs never wait for the compiler. When memory runs out, the graphs go.
    """

    def __init__(
        self,
        function: Function,
        device: torch.device,
        compile: Callable[[], Function] | None = None,
        compile_after: int = 0,
        *,
        graphs: bool = True,
    ) -> None:
        self.function, self.device = function, device
        self._compile, self._compile_after = compile, compile_after
        self._images: Counter[object] = Counter()
        self._warm: set[object] = set()
        self._recorder = _Recorder(device) if graphs else None

    @cached_property
    def _compiled(self) -> Function:
        assert self._compile is not None
        return self._compile()

    def __call__(self, *arguments: Any) -> Any:
        """The first tensor among `arguments` holds the images."""
        if not has_gpu_kernels(self.device):
            return self._eagerly(self.function, arguments)
        leaves = tree_leaves(arguments)
        shape = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves)
        self._images[shape] += len(leaves[0])
        try:
            return self._fastest(shape, arguments)
        except RuntimeError as error:
            if self._recorder is None or not is_out_of_memory(error):
                raise
        if self._recorder.graphs:
            console.print("The GPU's memory ran out, so its CUDA graphs are dropped.")
        self._recorder = None
        torch.cuda.empty_cache()
        return self._fastest(shape, arguments)

    def _fastest(self, shape: object, arguments: tuple[Any, ...]) -> Any:
        plain = partial(self._call, self.function, shape, arguments)
        if self._compile is None or self._images[shape] <= self._compile_after:
            return plain()
        return COMPILATION.attempt(lambda: self._call(self._compiled, shape, arguments), plain)

    def _call(self, function: Function, shape: object, arguments: tuple[Any, ...]) -> Any:
        eagerly = partial(self._eagerly, function, arguments)
        if GRAPHS.failure:
            self._recorder = None
        recorder, key = self._recorder, (function, shape)
        # A first call compiles kernels and makes its thread's cuBLAS handle, which no graph can.
        warm = key, threading.get_ident()
        if recorder and (key in recorder.graphs or (warm in self._warm and recorder.has_room())):
            return GRAPHS.attempt(partial(recorder.replay, key, function, arguments), eagerly)
        result = eagerly()
        self._warm.add(warm)
        return result

    def _eagerly(self, function: Function, arguments: tuple[Any, ...]) -> Any:
        if self.device.type != "cpu":
            move = partial(Tensor.to, device=self.device, non_blocking=self.device.type == "cuda")
            arguments = tree_map_only(Tensor, move, arguments)
        return function(*arguments)
