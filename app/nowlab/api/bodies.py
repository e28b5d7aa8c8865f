"""Request bodies, read within their limits, whatever type their sender declares."""

import asyncio
import logging
import re
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

from fastapi import Request
from pydantic_core import from_json

from nowlab.api.admission import Room
from nowlab.errors import InvalidError, OverloadedError, TooLargeError
from nowlab.limits import MAX_BODY_BYTES, MAX_FILE_BYTES
from nowlab.runtime.scratch import scratch_folder

log = logging.getLogger(__name__)

BUDGET_BYTES = 2 * MAX_BODY_BYTES  # of all the large JSON bodies in one process
MAX_FIELDS = 100
# Parsed, an empty array takes thirty times the room of its text. 16 MiB of Telegraf's metrics fit.
MAX_CONTAINERS = 800_000
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_PIECE_BYTES = 2**20
STALL_SECONDS = 30


class JsonRequest(Request):
    """A request whose body is already parsed. Gateways send JSON as text/plain, and with NaN."""

    def __init__(self, request: Request, body: bytes) -> None:
        """Parses `body` as JSON, and sets the request's content type to JSON whatever it was."""
        kept = [header for header in request.scope["headers"] if header[0] != b"content-type"]
        request.scope["headers"] = [*kept, (b"content-type", b"application/json")]
        super().__init__(request.scope, request.receive)
        self._content = body
        self._parsed = parse_json(body)

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> Any:
        return self._parsed


def parse_json(body: bytes) -> Any:
    """Parses a body as JSON, with NaN allowed. Refuses too many keys, arrays or objects."""
    _check_containers(body)
    try:
        parsed = from_json(body.decode("utf-8-sig"), allow_inf_nan=True)
    except ValueError as error:
        raise InvalidError(f"The body is not JSON in UTF-8: {error}.", "body") from None
    # Each unknown key would cost a validation error of a hundred times its size.
    if isinstance(parsed, dict) and len(parsed) > MAX_FIELDS:
        message = f"The body has more than {MAX_FIELDS} keys. Tags belong under values."
        raise InvalidError(message, "body")
    return parsed


def _check_containers(body: bytes) -> None:
    """Refuses a body with too many arrays and objects, before it is parsed."""

    def too_many(text: bytes) -> bool:
        """Returns whether the text has more than MAX_CONTAINERS opening brackets and braces."""
        return text.count(b"[") + text.count(b"{") > MAX_CONTAINERS

    # Brackets in tag names do not count, but taking the strings out is slow.
    if too_many(body) and too_many(_STRING.sub(b"", body)):
        message = f"The body may hold {MAX_CONTAINERS} arrays and objects. Split it."
        raise TooLargeError(message, "body")


async def read_json(request: Request) -> JsonRequest:
    """Reads the request's body within its limits, and returns the request with that body parsed."""
    return JsonRequest(request, await read_bytes(request))


async def read_bytes(request: Request) -> bytes:
    """Returns the request's body, which counts against the memory budget until the route ends."""
    room: Room = request.scope["room"]
    body = bytearray()
    async for piece in _pieces(request, MAX_BODY_BYTES):
        room.grow_to(len(body) + len(piece))
        body += piece
    return bytes(body)


@asynccontextmanager
async def uploaded_file(request: Request) -> AsyncIterator[Path]:
    """Saves the request's body in a temporary file, and yields its path."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        message = "Send the file's bytes as the body, not as a form: curl --data-binary @FILE."
        raise InvalidError(message, "body")
    with ExitStack() as cleanup:
        with writing_to_disk():
            path = cleanup.enter_context(scratch_folder()) / "upload"
            with path.open("wb") as file:
                async for piece in _pieces(request, MAX_FILE_BYTES):
                    await asyncio.to_thread(file.write, piece)
        yield path


@contextmanager
def writing_to_disk() -> Iterator[None]:
    """Turns an OSError in the block, such as a full disk, into an OverloadedError."""
    try:
        yield
    except OSError as error:
        log.warning("An upload cannot be written to the temporary folder: %s", error)
        raise OverloadedError("The server's disk refuses the file. Send it again.") from None


async def _pieces(request: Request, limit: int) -> AsyncIterator[bytes]:
    """Yields the request's body in chunks, with gzip unpacked. Raises beyond `limit` bytes."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise InvalidError("Content-Encoding must be gzip, or left out.", "Content-Encoding")
    received = _received(request, limit)
    size = 0
    async for piece in _unpacked(received) if encoding == "gzip" else received:
        size += len(piece)
        if size > limit:
            raise _too_large(limit)
        yield piece


async def _received(request: Request, limit: int) -> AsyncIterator[bytes]:
    """Yields the raw body's chunks as they arrive. Raises on a stall, or beyond `limit` bytes."""
    stream, size = request.stream(), 0
    while size <= limit:
        try:
            async with asyncio.timeout(STALL_SECONDS):
                piece = await anext(stream, None)
        except TimeoutError:
            raise InvalidError(f"The body stalled for {STALL_SECONDS} seconds.", "body") from None
        if piece is None:
            return
        size += len(piece)
        yield piece
    raise _too_large(limit)


def _too_large(limit: int) -> TooLargeError:
    """Returns the error for a body of more than `limit` bytes."""
    # Made anew each time: an error kept in a local would hold its frames, and the body, in a cycle.
    message = f"The body may hold {limit >> 20} MiB, also once unpacked. Split it."
    return TooLargeError(message, "body")


async def _unpacked(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Decompresses a gzip stream, in pieces of a bounded size."""
    unpacker = zlib.decompressobj(wbits=31)
    try:
        async for piece in pieces:
            while unpacked := unpacker.decompress(piece, _PIECE_BYTES):
                yield unpacked
                piece = unpacker.unconsumed_tail
    except zlib.error as error:
        raise InvalidError(f"The body is not gzip: {error}.", "body") from None
    if not unpacker.eof or unpacker.unused_data:
        raise InvalidError("The gzip body is cut short, or has data after its end.", "body")
