"""A model as bytes: its plain form, saved with joblib.

Unpickling can run code, so only bytes that match their checksum are opened.
"""

import hashlib
import io
import sys
from functools import cache
from importlib import metadata

import joblib

from nowlab_models.contract import Model
from nowlab_models.serialization import from_plain, to_plain


class BrokenArtefactError(Exception):
    """The artefact cannot be used. Its version must be rebuilt from the historian."""


@cache
def library_versions() -> dict[str, str]:
    """Recorded with each version, for people to read. Loading does not depend on them."""
    names = "nowlab", "numpy", "scipy", "scikit-learn", "joblib"
    python = "{}.{}".format(*sys.version_info)
    return {name: metadata.version(name) for name in names} | {"python": python}


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def dump(model: Model) -> bytes:
    buffer = io.BytesIO()
    joblib.dump(to_plain(model), buffer)
    return buffer.getvalue()


def load(content: bytes | None, expected_checksum: str) -> Model:
    if not isinstance(content, bytes) or checksum(content) != expected_checksum:
        raise BrokenArtefactError("its content does not match its checksum")
    try:
        return from_plain(joblib.load(io.BytesIO(content)))
    except Exception as error:
        raise BrokenArtefactError(f"it does not load: {error}") from error
