"""A request's image and settings. Whatever a client sends is used or refused, never ignored."""

import asyncio
import base64
import math
import re
from collections.abc import AsyncGenerator, Iterable
from typing import Any, NamedTuple

import msgspec
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

MAX_BODY = 32 * 2**20
UPLOAD_SECONDS = 60

Fields = list[tuple[str, Any]]

_HOW = 'Send one image: as the body, as a form\'s file, or in base64 as the "image" of a JSON body.'
# How texts begin that clients send in place of an image. The decoder names other kinds of file.
_MISTAKES = {
    rb"\Z": "The request holds no image.",
    rb"(https?|file)://": "This is a URL, and the server fetches nothing.",
    rb'"?[A-Za-z0-9+/]{60}': "This is base64 text.",
    rb"[\w%-]+=": "This is a URL-encoded form, which cannot hold a file.",
}


class Upload(NamedTuple):
    image: bytes
    min_score: float | None


async def read_upload(request: Request, settings: Iterable[str]) -> Upload:
    """`settings` names those that the route takes, from the query, a form or a JSON body."""
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            image, fields = await _body(request)
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, f"The body did not arrive within {UPLOAD_SECONDS} s.") from error
    fields += request.query_params.multi_items()
    for name, _ in fields:
        if name not in settings:
            known = ", ".join(settings) or "none"
            raise HTTPException(400, f"{name[:40]!r} is not a setting. This route takes {known}.")
    scores = {_fraction(value) for _, value in fields if value is not None}
    if len(scores) > 1:
        raise HTTPException(400, "min_score is given more than once, with different values.")
    for start, mistake in _MISTAKES.items():
        if re.match(start, image[:100]):
            raise HTTPException(400, f"{mistake} {_HOW}")
    return Upload(image, min(scores, default=None))


def _fraction(given: Any) -> float:
    try:
        value = float(str(given))
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise HTTPException(400, "min_score must be a number from 0 to 1.")
    return value


async def _chunks(request: Request) -> AsyncGenerator[bytes, None]:
    declared, received = int(request.headers.get("content-length", 0)), 0
    stream = request.stream()
    while max(declared, received) <= MAX_BODY:
        if (chunk := await anext(stream, None)) is None:
            return
        received += len(chunk)
        yield chunk
    raise HTTPException(413, f"The body is over the limit of {MAX_BODY >> 20} MiB.")


async def _body(request: Request) -> tuple[bytes, Fields]:
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await _form(request)
    body = b"".join([chunk async for chunk in _chunks(request)])
    # Clients often misstate a body's type, and no image starts as JSON does.
    return _json(body) if re.match(rb"\s*[{\[]", body) else (body, [])


async def _form(request: Request) -> tuple[bytes, Fields]:
    try:
        parser = MultiPartParser(request.headers, _chunks(request), max_part_size=MAX_BODY)
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"The form is malformed or too long. {_HOW}") from error
    try:
        parts = form.multi_items()
        files = [part for _, part in parts if isinstance(part, UploadFile)]
        if len(files) != 1:
            raise HTTPException(400, f"The form holds {len(files)} files. {_HOW}")
        return await files[0].read(), [item for item in parts if item[1] is not files[0]]
    finally:
        await form.close()


def _json(body: bytes) -> tuple[bytes, Fields]:
    try:
        fields = msgspec.json.decode(body, type=dict[str, Any])
        text = msgspec.convert(fields.pop("image", None), str).rpartition(";base64,")[2]
        return base64.b64decode("".join(text.split()), validate=True), list(fields.items())
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise HTTPException(400, f'This is not JSON with an "image" in base64. {_HOW}') from error
