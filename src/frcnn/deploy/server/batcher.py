"""Running concurrent requests' images through the detector together."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from frcnn.detections import Detections
from frcnn.inference.detector import Detector
from frcnn.inference.inputs import Prepared


class _Job(NamedTuple):
    image: Prepared
    min_score: float | None
    answer: asyncio.Future[Detections]


class Batcher:
    """A lone request never waits: a batch is whatever arrived while the last one ran."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._jobs: asyncio.Queue[_Job] = asyncio.Queue()

    async def detect(self, image: Prepared, min_score: float | None) -> Detections:
        job = _Job(image, min_score, asyncio.get_running_loop().create_future())
        self._jobs.put_nowait(job)
        return await job.answer

    async def work(self) -> None:
        # A GPU's library handles belong to a thread, so the network only ever runs on this one.
        with ThreadPoolExecutor(1, "frcnn-network") as thread:
            while True:
                jobs = [await self._jobs.get()]
                while len(jobs) < self._detector.engine.batch_size and not self._jobs.empty():
                    jobs.append(self._jobs.get_nowait())
                results = await asyncio.wrap_future(thread.submit(self._run, jobs))
                for job, result in zip(jobs, results, strict=True):
                    if job.answer.done():  # its client has left
                        continue
                    if isinstance(result, Exception):
                        job.answer.set_exception(result)
                    else:
                        job.answer.set_result(result)

    def _run(self, jobs: list[_Job]) -> Sequence[Detections | Exception]:
        try:
            return self._detector.run([job.image for job in jobs], [job.min_score for job in jobs])
        except Exception as error:  # it must reach only the request that caused it
            return [error] if len(jobs) == 1 else [self._run([job])[0] for job in jobs]
