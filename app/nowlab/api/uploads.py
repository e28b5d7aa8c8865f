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
from nowlab.messages.extras import SensorExtras
from nowlab.messages.sensors import SensorSettings

MAX_SETTINGS_BYTES = 2**20


@asynccontextmanager
async def uploaded_pair(
    request: Request, lab_bytes: int
) -> AsyncIterator[tuple[Path, Path | None]]:
    """Yields the paths of the uploaded history file and lab file (the last `lab_bytes`, if any)."""
    async with uploaded_file(request) as path:
        yield path, await asyncio.to_thread(_split_off, path, lab_bytes) if lab_bytes else None


def take_settings(upload: Path) -> SensorSettings:
    """Removes the upload's first line, and returns it as a sensor's settings."""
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


def take_extras(
    upload: Path, size: int
) -> tuple[SensorExtras | None, tuple[Path, Path | None] | None]:
    """Cuts a new sensor's extras and its source's files off the upload's end, and returns them."""
    if not size:
        return None, None
    extras = parse_item(SensorExtras, parse_json(_split_off(upload, size, "extras").read_bytes()))
    if (source := extras.source) is None:
        return extras, None
    lab = _split_off(upload, source.lab_bytes, "source.lab") if source.lab_bytes else None
    return extras, (_split_off(upload, source.history_bytes, "source.history"), lab)


def _split_off(upload: Path, size: int, part_name: str = "lab") -> Path:
    """Moves the upload's last `size` bytes into a file of their own, and returns its path."""
    rest, tail = upload.stat().st_size - size, upload.with_name(part_name)
    if rest <= 0:
        field = f"{part_name}_bytes"
        raise InvalidError(f"{field} leaves nothing for the history file.", field)
    with writing_to_disk(), upload.open("r+b") as whole, tail.open("wb") as part:
        whole.seek(rest)
        shutil.copyfileobj(whole, part)
        whole.truncate(rest)
    return tail
