"""Compresses columns with Deflate, without losing a bit.

A number is stored as the difference of its bits from those of the row before. The differences are
split into planes, one for each byte, so that the steady bytes lie together, apart from the noise.
Each distinct text is stored once. A block is the length of a directory, that directory, and the
parts that it lists: for each column its shape, and the offsets that bound its parts.
"""

import json
import zlib
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from nowlab_storage.db.columns import Array, LazyColumns

Kinds = Mapping[str, np.dtype[Any]]  # of each column

_CODE = np.dtype("<u4")  # a text's place among the distinct ones


class LossyCodecError(Exception):
    """Compressed columns did not read back as they were, so they must not be stored."""


def compress(columns: LazyColumns, kinds: Kinds) -> bytes:
    """Compresses the columns named in `kinds` into one block of bytes.

    Raises LossyCodecError unless the block decompresses to exactly the same bits.
    """
    directory, body = {}, bytearray()
    for name in kinds:
        parts = _compress_column(array := columns.get(name))
        directory[name] = array.shape, list(accumulate(map(len, parts), initial=len(body)))
        body += b"".join(parts)
    head = _compress_json(directory)
    content = len(head).to_bytes(4, "little") + head + body
    again = decompress(content, kinds)
    for name in kinds:
        if _comparable_bytes(again.get(name)) != _comparable_bytes(columns.get(name)):
            raise LossyCodecError(f"The column {name!r} does not read back as it was.")
    return content


def decompress(content: bytes, kinds: Kinds) -> LazyColumns:
    """Returns the columns of a compressed block, each decoded when it is first read.

    A damaged column fails Deflate's checksum at that moment.
    """
    start = 4 + int.from_bytes(content[:4], "little")
    directory = _decompress_json(content[4:start])

    def load(name: str) -> Array:
        """Decodes one column from its parts of the block."""
        shape, bounds = directory[name]
        parts = [content[start + low : start + high] for low, high in pairwise(bounds)]
        return _array(parts, kinds[name], shape)

    return LazyColumns(load)


def _compress_column(array: Array) -> list[bytes]:
    """Compresses one column: numbers as one part, texts as the distinct ones and their codes."""
    if array.dtype.hasobject:
        texts = array.tolist()
        codes = {text: code for code, text in enumerate(dict.fromkeys(texts))}
        return [
            _compress_json(list(codes)),
            *_compress_column(np.array([codes[one] for one in texts], _CODE)),
        ]
    word = _unsigned_dtype(array.dtype)
    words = np.ascontiguousarray(array).reshape(len(array), -1).view(word)
    steps = words.copy()
    steps[1:] -= words[:-1]  # it wraps around, and so does the sum that undoes it
    planes = steps.view(np.uint8).reshape(*steps.shape, word.itemsize).T
    stream = zlib.compressobj(1)
    # Each plane gets a code of its own, and one of noise is stored as it is, which reads faster.
    pieces = [stream.compress(one.tobytes()) + stream.flush(zlib.Z_BLOCK) for one in planes]
    return [b"".join(pieces) + stream.flush()]


def _array(parts: list[bytes], kind: np.dtype[Any], shape: list[int]) -> Array:
    """Decompresses the output of `_compress_column` into a column of this dtype and shape."""
    if kind.hasobject:
        texts: Array = np.array(_decompress_json(parts[0]), object)[_array(parts[1:], _CODE, shape)]
        return texts
    word = _unsigned_dtype(kind)
    planes = np.frombuffer(zlib.decompress(parts[0]), np.uint8).reshape(word.itemsize, -1)
    steps = planes.T.copy().view(word).reshape(-1, shape[0])
    return steps.cumsum(axis=1, dtype=word).T.copy().view(kind).reshape(shape)


def _unsigned_dtype(kind: np.dtype[Any]) -> np.dtype[Any]:
    """Returns the unsigned integer dtype as wide as `kind`, but of at most 8 bytes.

    A number, or each field of a record, is viewed as such an integer to be differenced.
    """
    return np.dtype(f"<u{min(kind.itemsize, 8)}")


def _comparable_bytes(array: Array) -> object:
    """Returns an array's raw bytes, or its list of texts, for an exact comparison."""
    return array.tolist() if array.dtype.hasobject else array.tobytes()


def _compress_json(plain: object) -> bytes:
    """Encodes a value as JSON, and compresses it."""
    return zlib.compress(json.dumps(plain, separators=(",", ":")).encode())


def _decompress_json(part: bytes) -> Any:
    """Decompresses bytes, and parses them as JSON."""
    return json.loads(zlib.decompress(part))
