"""Running concurrent requests' images through the detector together."""

import asyncio
from typing import NamedTuple

from frcnn.detections import Detections
from frcnn.inference.detector import Detector
from frcnn.inference.inputs import Prepared


class _Job(NamedTuple):
    image: Prepared
    min_score: float
    answer: asyncio.Future[Detections]


class Batcher:
    """A lone request never waits: a batch is whatever arrived while the last one ran."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._jobs: asyncio.Queue[_Job] = asyncio.Queue()

    async def detect(self, image: Prepared, min_score: float) -> Detections:
        job = _Job(image, min_score, asyncio.get_running_loop().create_future())
        self._jobs.put_nowait(job)
        found = await job.answer
        return found[found.scores > min_score]

    async def work(self) -> None:
        while True:
            jobs = [await self._jobs.get()]
            while len(jobs) < self._detector.engine.batch_size and not self._jobs.empty():
                jobs.append(self._jobs.get_nowait())
            images, lowest = [job.image for job in jobs], min(job.min_score for job in jobs)
            try:
                results = await asyncio.to_thread(self._detector.run, images, lowest)
            except Exception as error:  # it belongs to these requests, and must not end the worker
                for job in (job for job in jobs if not job.answer.done()):
                    job.answer.set_exception(error)
                continue
            for job, found in zip(jobs, results, strict=True):
                if not job.answer.done():
                    job.answer.set_result(found)
