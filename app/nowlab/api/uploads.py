"""Bodies that hold several parts, one after the other."""

import asyncio
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Request

from nowlab.api.bodies import parse_json, uploaded_file, writing_to_disk
from nowlab.errors import InvalidError
from nowlab.messages.base import parse_item
from nowlab.messages.sensors import SensorSettings

MAX_SETTINGS_BYTES = 2**20


@asynccontextmanager
async def uploaded_pair(
    request: Request, lab_bytes: int
) -> AsyncIterator[tuple[Path, Path | None]]:
    """A history file, and the lab file that is the body's last `lab_bytes`, if there is one."""
    async with uploaded_file(request) as path:
        yield path, await asyncio.to_thread(_split_off, path, lab_bytes) if lab_bytes else None


def take_settings(upload: Path) -> SensorSettings:
    """Remove the first line from a file, and read it as a sensor's settings."""
    rest = upload.with_name("rest")
    with writing_to_disk(), upload.open("rb") as whole, rest.open("wb") as part:
        line = whole.readline(MAX_SETTINGS_BYTES)
        if not (line.endswith(b"\n") and line.rstrip().endswith(b"}")):
            raise InvalidError(
                "The body must start with the sensor's settings, as one line of JSON of at most "
                f"{MAX_SETTINGS_BYTES >> 20} MiB. The history file follows it.",
                "body",
            )
        settings = parse_item(SensorSettings, parse_json(line))
        shutil.copyfileobj(whole, part)
    rest.replace(upload)
    return settings


def _split_off(upload: Path, size: int) -> Path:
    """Move the upload's last bytes into a file of their own."""
    rest, tail = upload.stat().st_size - size, upload.with_name("lab")
    if rest <= 0:
        raise InvalidError("lab_bytes leaves nothing for the history file.", "lab_bytes")
    with writing_to_disk(), upload.open("r+b") as whole, tail.open("wb") as part:
        whole.seek(rest)
        shutil.copyfileobj(whole, part)
        whole.truncate(rest)
    return tail
