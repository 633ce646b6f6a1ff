"""The HTTP routes. An image only ever comes from a request's body."""

import asyncio
import io
import math
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files

import msgspec
import numpy as np
from starlette.applications import Starlette
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from frcnn.deploy.server.batcher import Batcher
from frcnn.errors import FrcnnError
from frcnn.inference.detector import Detector
from frcnn.inference.inputs import prepare
from frcnn.parallel import cores

MAX_BODY = 32 * 2**20
MAX_WAITING = 64
UPLOAD_SECONDS = 60


def create_app(detector: Detector, *, max_waiting: int = MAX_WAITING) -> Starlette:
    batcher, config = Batcher(detector), detector.config
    places, decoders = asyncio.Semaphore(max_waiting), asyncio.Semaphore(min(cores(), 4))
    # An image with tiles stays in memory at its full size until it is done.
    decoded = asyncio.Semaphore(2 if config.input.tile else max_waiting)
    html = files("frcnn.deploy.server").joinpath("page.html").read_text("utf-8")

    async def detect(request: Request) -> Response:
        min_score = _min_score(request.query_params.get("min_score", str(config.min_score)))
        if places.locked():
            raise HTTPException(
                503, "Too many requests are waiting. Try again.", {"Retry-After": "1"}
            )
        async with places:
            content = await _image_bytes(request)
            async with decoded:
                try:
                    async with decoders:
                        image = await asyncio.to_thread(prepare, io.BytesIO(content), config)
                except FrcnnError as error:
                    raise HTTPException(400, str(error)) from error
                return JSONResponse((await batcher.detect(image, min_score)).to_dict())

    async def model(request: Request) -> Response:
        settings = msgspec.to_builtins(config)
        return JSONResponse(
            {"classes": detector.classes, "min_score": config.min_score, "config": settings}
        )

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def page(request: Request) -> Response:
        return HTMLResponse(html)

    async def refuse(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        await asyncio.to_thread(detector, np.zeros((64, 64, 3), np.uint8))  # loads the kernels
        worker = asyncio.create_task(batcher.work())
        yield
        worker.cancel()

    routes = [
        Route("/", page),
        Route("/health", health),
        Route("/model", model),
        Route("/detect", detect, methods=["POST"]),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: refuse}, lifespan=lifespan)


def _min_score(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise HTTPException(400, "min_score must be a number from 0 to 1.")
    return value


async def _image_bytes(request: Request) -> bytes:
    """The body itself, or the one file in a form."""

    async def chunks() -> AsyncGenerator[bytes, None]:
        declared, received = int(request.headers.get("content-length", 0)), 0
        stream = request.stream()
        while max(declared, received) <= MAX_BODY:
            if (chunk := await anext(stream, None)) is None:
                return
            received += len(chunk)
            yield chunk
        raise HTTPException(413, f"The body is over the limit of {MAX_BODY >> 20} MiB.")

    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            if not request.headers.get("content-type", "").startswith("multipart/form-data"):
                return b"".join([chunk async for chunk in chunks()])
            form = await MultiPartParser(request.headers, chunks(), max_files=1).parse()
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, f"The body did not arrive within {UPLOAD_SECONDS} s.") from error
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, "Send the image as the body, or as a form's only file.") from error
    try:
        return b"".join(
            [await part.read() for part in form.values() if isinstance(part, UploadFile)]
        )
    finally:
        await form.close()
