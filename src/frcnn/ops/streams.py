"""Independent jobs as parallel branches of a CUDA graph, so that small kernels share the GPU."""

from collections.abc import Callable, Sequence
from functools import cache

import torch


@cache
def _stream(device: torch.device, number: int) -> torch.cuda.Stream:
    # torch deals out a few streams in turn. Graphs are recorded on those of the usual priority.
    return torch.cuda.Stream(device, priority=-1)


def side_by_side[T](device: torch.device, jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Each job's result. The caller must keep their inputs alive until this returns."""
    is_eager_gpu = device.type == "cuda" and not torch.compiler.is_compiling()
    if not (is_eager_gpu and torch.cuda.is_current_stream_capturing()):
        return [job() for job in jobs]
    main, results = torch.cuda.current_stream(device), []
    streams = [_stream(device, number) for number in range(len(jobs))]
    for stream, job in zip(streams, jobs, strict=True):
        stream.wait_stream(main)
        with torch.cuda.stream(stream):
            results.append(job())
    for stream in streams:
        main.wait_stream(stream)
    return results
