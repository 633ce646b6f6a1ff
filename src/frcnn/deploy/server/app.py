"""The HTTP routes. An image only ever comes from a request's body."""

import asyncio
import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files

import msgspec
import numpy as np
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from frcnn.config import Config, InputConfig
from frcnn.deploy.server.batcher import Batcher
from frcnn.deploy.server.upload import Upload, read_upload
from frcnn.errors import FrcnnError, ImageError
from frcnn.inference.detector import Detector
from frcnn.inference.inputs import Prepared, prepare
from frcnn.media.image import decode
from frcnn.media.signatures import is_tiff
from frcnn.parallel import threads

MAX_WAITING = 64
_PREVIEW = InputConfig(short_side=1400, long_side=1400)


def create_app(detector: Detector, *, max_waiting: int = MAX_WAITING) -> Starlette:
    batcher, config = Batcher(detector), detector.config
    places, decoders = asyncio.Semaphore(max_waiting), asyncio.Semaphore(min(threads(), 4))
    # An image with tiles stays in memory at its full size until it is done.
    decoded = asyncio.Semaphore(2 if config.input.tile else max_waiting)
    html = files("frcnn.deploy.server").joinpath("page.html").read_text("utf-8")

    @asynccontextmanager
    async def admitted(request: Request, *settings: str) -> AsyncIterator[Upload]:
        if places.locked():
            raise HTTPException(
                503, "Too many requests are waiting. Try again.", {"Retry-After": "1"}
            )
        async with places:
            yield await read_upload(request, settings)

    async def detect(request: Request) -> Response:
        async with admitted(request, "min_score") as upload, decoded:
            async with decoders:
                image = await asyncio.to_thread(_prepared, upload.image, config)
            return JSONResponse((await batcher.detect(image, upload.min_score)).to_dict())

    async def preview(request: Request) -> Response:
        async with admitted(request) as upload, decoders:
            jpeg = await asyncio.to_thread(_as_jpeg, upload.image, config.input)
        return Response(jpeg, media_type="image/jpeg")

    async def model(request: Request) -> Response:
        settings = msgspec.to_builtins(config)
        return JSONResponse(
            {"classes": detector.classes, "min_score": config.min_score, "config": settings}
        )

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def page(request: Request) -> Response:
        return HTMLResponse(html)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        worker = asyncio.create_task(batcher.work())
        try:
            blank = prepare(np.zeros((64, 64, 3), np.uint8), config)
            await batcher.detect(blank, None)  # loads the kernels
            yield
        finally:
            worker.cancel()

    routes = [
        Route("/", page),
        Route("/health", health),
        Route("/model", model),
        Route("/detect", detect, methods=["POST"]),
        Route("/preview", preview, methods=["POST"]),
    ]
    refusals = {HTTPException: _refuse, FrcnnError: _refuse}
    return Starlette(routes=routes, exception_handlers=refusals, lifespan=lifespan)


async def _refuse(request: Request, error: Exception) -> Response:
    refusal = error if isinstance(error, HTTPException) else HTTPException(400, str(error))
    return JSONResponse({"error": refusal.detail}, refusal.status_code, refusal.headers)


def _prepared(content: bytes, config: Config) -> Prepared:
    image = prepare(io.BytesIO(content), config)
    if is_tiff(content):
        from frcnn.media.tiff import open_tiff, picture_pages

        with open_tiff(io.BytesIO(content)) as tiff:
            if (count := len(picture_pages(tiff))) > 1:
                raise ImageError(f"This TIFF has {count} pages. Send one in each request.")
    return image


def _as_jpeg(content: bytes, settings: InputConfig) -> bytes:
    """The image as the model sees it, in a format that every browser shows."""
    image = decode(io.BytesIO(content), needed=_PREVIEW.resized, intensity=settings.intensity).image
    image.thumbnail((_PREVIEW.long_side, _PREVIEW.long_side))
    image.save(file := io.BytesIO(), "JPEG", quality=88)
    return file.getvalue()
