"""Models as bytes. Unpickling runs code, so only bytes that pass their checksum are opened."""

import hashlib
import io
import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import joblib

import nowlab_models
from nowlab_models.contract import Model


class BrokenArtefactError(Exception):
    """The artefact cannot be trusted here, and must be rebuilt from the historian."""


@cache
def library_versions() -> dict[str, str]:
    versions = {
        name: metadata.version(name) for name in ("numpy", "scipy", "scikit-learn", "joblib")
    }
    # Installs from git share a version number, so the models' code speaks for itself.
    sources = sorted(Path(nowlab_models.__file__).parent.rglob("*.py"))
    code = checksum("".join(source.read_text("utf-8") for source in sources).encode())
    return versions | {"python": "{}.{}".format(*sys.version_info), "nowlab_models": code[:12]}


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def dump(model: Model) -> bytes:
    buffer = io.BytesIO()
    joblib.dump(model, buffer)
    return buffer.getvalue()


def load(content: bytes | None, expected_checksum: str, libraries: dict[str, str]) -> Any:
    if libraries != library_versions():
        differing = [
            name for name, here in library_versions().items() if libraries.get(name) != here
        ]
        raise BrokenArtefactError(f"it was saved under another version of {', '.join(differing)}")
    if not isinstance(content, bytes) or checksum(content) != expected_checksum:
        raise BrokenArtefactError("its content does not match its checksum")
    try:
        return joblib.load(io.BytesIO(content))
    except Exception as error:
        raise BrokenArtefactError(f"it does not load: {error}") from error
