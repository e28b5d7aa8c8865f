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
    """Saves the request's body as temporary files, and yields (history path, lab path).

    The lab file is the body's last `lab_bytes` bytes. With 0, the lab path is None.
    """
    async with uploaded_file(request) as path:
        yield path, await asyncio.to_thread(_split_off, path, lab_bytes) if lab_bytes else None


def take_settings(upload: Path) -> SensorSettings:
    """Cuts the first line off the uploaded file, and returns it parsed as sensor settings."""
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
    """Cuts a new sensor's extras, and its transfer source's files, off the uploaded file's end.

    The extras (exclusions, faults and transfer) are the last `size` bytes, as JSON. Returns
    (extras, (source's history path, source's lab path)), with None for what is absent.
    """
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
