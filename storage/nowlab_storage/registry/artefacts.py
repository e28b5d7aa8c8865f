"""A model as bytes: its plain form, saved with joblib, and its large arrays in pieces.

Unpickling can run code, so only bytes that match their checksum are opened. They hold the pieces'.
"""

import io
import json
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from typing import Literal, NamedTuple
from weakref import WeakValueDictionary

import joblib
import numpy as np

from nowlab_models.contract import Model
from nowlab_models.serialization import PlainModel, from_plain, to_plain
from nowlab_storage.registry.pieces import PIECE_BYTES, Piece, checksum, split

LARGE_BYTES = 16 * 1024  # an array of this size goes into pieces
DAMAGED_PIECE = "a piece of it does not match its checksum"

# Reads an artefact's pieces, from one place to another.
ReadPieces = Callable[[int, int], Sequence[bytes]]


class BrokenArtefactError(Exception):
    """The artefact cannot be used. Its version must be rebuilt from the historian."""


class Artefact(NamedTuple):
    content: bytes
    pieces: list[Piece]


class _ArrayLayout(NamedTuple):
    dtype: str
    shape: Sequence[int]
    order: Literal["C", "F"]  # it decides the order of sums, and so their last digits
    digests: Sequence[str] = ()  # of its pieces, if it is large


# Models are immutable, so one that this process has just saved need not be decoded again.
_in_memory: WeakValueDictionary[str, Model] = WeakValueDictionary()
_just_saved: deque[Model] = deque(maxlen=2)
# The large arrays of loaded models, by their layouts, and by the place and digest of each piece.
_arrays: WeakValueDictionary[str, np.ndarray] = WeakValueDictionary()
_array_of_piece: WeakValueDictionary[tuple[int, str], np.ndarray] = WeakValueDictionary()


@cache
def library_versions() -> dict[str, str]:
    """Returns the libraries' versions, which are stored with a model only for people to read."""
    names = "nowlab", "numpy", "scipy", "scikit-learn", "joblib"
    python = "{}.{}".format(*sys.version_info)
    return {name: metadata.version(name) for name in names} | {"python": python}


def dump(model: Model) -> Artefact:
    """Serialises a model to an artefact, and caches the model so that `load` need not decode it."""
    artefact = packed(to_plain(model))
    _in_memory[checksum(artefact.content)] = model
    _just_saved.append(model)
    return artefact


def packed(plain: PlainModel) -> Artefact:
    """Returns a plain model as an artefact: joblib bytes, and its large arrays in pieces.

    The hundreds of small arrays are joined into one block, which joblib saves far quicker.
    """
    buffer, layouts, small, pieces = io.BytesIO(), [], [], []
    for array in plain["arrays"]:
        numbers = array.tobytes("A")
        own = split(numbers) if len(numbers) >= LARGE_BYTES else []
        order: Literal["C", "F"] = "F" if np.isfortran(array) else "C"
        layouts.append(_ArrayLayout(array.dtype.str, array.shape, order, [p.digest for p in own]))
        small += [] if own else [numbers]
        pieces += own
    joblib.dump({**plain, "arrays": json.dumps(layouts), "numbers": b"".join(small)}, buffer)
    return Artefact(buffer.getvalue(), pieces)


def load(
    content: bytes | None, expected_checksum: str, read: ReadPieces, lean: bool = False
) -> Model:
    """Checks an artefact's checksum and returns its model, or raises BrokenArtefactError.

    Large arrays are shared with the models in memory, so `read` is called only for new pieces. A
    `lean` model may lack what only learning needs.
    """
    if not isinstance(content, bytes) or checksum(content) != expected_checksum:
        raise BrokenArtefactError("its content does not match its checksum")
    if (known := _in_memory.get(expected_checksum)) is not None:
        return known
    with _errors_as_broken_artefact():
        stored = joblib.load(io.BytesIO(content))
        layouts = [_ArrayLayout(*one) for one in json.loads(stored["arrays"])]
    arrays = list(_unpack_arrays(layouts, stored["numbers"], read))
    with _errors_as_broken_artefact():
        return from_plain(
            {"format": stored["format"], "settings": stored["settings"], "arrays": arrays}, lean
        )


@contextmanager
def _errors_as_broken_artefact() -> Iterator[None]:
    """Turns any error inside the block into a BrokenArtefactError."""
    try:
        yield
    except Exception as error:
        raise BrokenArtefactError(f"it does not load: {error}") from error


def _unpack_arrays(
    layouts: Sequence[_ArrayLayout], numbers: bytes, read: ReadPieces
) -> Iterator[np.ndarray]:
    """Yields each layout's array: small ones from `numbers`, large ones from cache or pieces.

    Equal arrays, such as several members' points, become one object.
    """
    start = first = 0
    small: dict[tuple[str, bytes], np.ndarray] = {}
    for layout in layouts:
        if layout.digests:
            known = _arrays.get(key := repr(layout))
            yield (
                _arrays.setdefault(key, _join_pieces(layout, first, read))
                if known is None
                else known
            )
            first += len(layout.digests)
        else:
            view = np.ndarray(layout.shape, layout.dtype, numbers, start, order=layout.order)
            content = numbers[start : (start := start + view.nbytes)]
            yield small.setdefault((repr(layout), content), view.copy("K"))


def _join_pieces(layout: _ArrayLayout, first: int, read: ReadPieces) -> np.ndarray:
    """Assembles a large array from its pieces, which start at the artefact's piece `first`.

    It reuses the leading pieces that are in memory, reads and checks the rest, and caches the
    array's pieces.
    """
    keys, found = list(enumerate(layout.digests)), []
    for place, digest in keys:
        if (loaded := _array_of_piece.get((place, digest))) is None:
            break
        found.append(_bytes_of(loaded)[place * PIECE_BYTES :][:PIECE_BYTES])
    fresh = read(first + len(found), first + len(keys) - 1)
    if list(map(checksum, fresh)) != layout.digests[len(found) :]:
        raise BrokenArtefactError(DAMAGED_PIECE)
    array = np.empty(layout.shape, layout.dtype, layout.order)
    np.concatenate([*found, *(np.frombuffer(one, np.uint8) for one in fresh)], out=_bytes_of(array))
    _array_of_piece.update(dict.fromkeys(keys, array))
    return array


def _bytes_of(array: np.ndarray) -> np.ndarray:
    """Returns a flat view of an array's bytes, in memory order."""
    return array.ravel("K").view(np.uint8)
