"""A model as bytes: its plain form, saved with joblib.

Unpickling can run code, so only bytes that match their checksum are opened.
"""

import hashlib
import io
import json
import sys
from collections import deque
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from weakref import WeakValueDictionary

import joblib
import numpy as np

from nowlab_models.contract import Model
from nowlab_models.serialization import from_plain, to_plain


class BrokenArtefactError(Exception):
    """The artefact cannot be used. Its version must be rebuilt from the historian."""


# Models are immutable, so one that this process has just saved need not be decoded again.
_in_memory: WeakValueDictionary[str, Model] = WeakValueDictionary()
_just_saved: deque[Model] = deque(maxlen=2)


@cache
def library_versions() -> dict[str, str]:
    """Recorded with each version, for people to read. Loading does not depend on them."""
    names = "nowlab", "numpy", "scipy", "scikit-learn", "joblib"
    python = "{}.{}".format(*sys.version_info)
    return {name: metadata.version(name) for name in names} | {"python": python}


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def dump(model: Model) -> bytes:
    """A model has hundreds of arrays, and joblib is ten times as quick with them in one piece."""
    plain, buffer = to_plain(model), io.BytesIO()
    # The order of an array decides the order of its sums, and so their last digits.
    shapes = [
        (one.dtype.str, one.shape, "F" if np.isfortran(one) else "C") for one in plain["arrays"]
    ]
    numbers = b"".join(one.tobytes("A") for one in plain["arrays"])
    joblib.dump({**plain, "arrays": json.dumps(shapes), "numbers": numbers}, buffer)
    content = buffer.getvalue()
    _in_memory[checksum(content)] = model
    _just_saved.append(model)
    return content


def load(content: bytes | None, expected_checksum: str) -> Model:
    if not isinstance(content, bytes) or checksum(content) != expected_checksum:
        raise BrokenArtefactError("its content does not match its checksum")
    if (known := _in_memory.get(expected_checksum)) is not None:
        return known
    try:
        stored = joblib.load(io.BytesIO(content))
        arrays = list(_unpacked(stored["arrays"], stored["numbers"]))
        return from_plain(
            {"format": stored["format"], "settings": stored["settings"], "arrays": arrays}
        )
    except Exception as error:
        raise BrokenArtefactError(f"it does not load: {error}") from error


def _unpacked(shapes: str, numbers: bytes) -> Iterator[np.ndarray]:
    start = 0
    for dtype, shape, order in json.loads(shapes):
        view = np.ndarray(shape, dtype, numbers, start, order=order)
        start += view.nbytes
        yield view.copy("K")
