import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nowlab_storage.db import column_codec
from nowlab_storage.db.columns import LazyColumns
from nowlab_storage.historian.tag_snapshots import REPORT

# A quiet and a signalling NaN with payloads, a negative NaN, -0.0, infinity and the least number.
ODD_BITS = np.array(
    [0x7FF8_0000_0000_0ABC, 0x7FF0_0000_0000_0001, 0xFFF8 << 48, 1 << 63, 0x7FF << 52, 1], np.uint64
)


def again(array):
    kinds = {"x": array.dtype}
    content = column_codec.compress(LazyColumns(lambda _: array), kinds)
    return column_codec.decompress(content, kinds).get("x")


@given(st.data(), st.sampled_from([np.float64, np.int64, np.uint8, REPORT]), st.integers(0, 3))
def test_any_bits_come_back(data, kind, width):
    cells = data.draw(arrays(np.uint8, (5, width * np.dtype(kind).itemsize)))
    array = np.frombuffer(cells.tobytes(), kind).reshape(5, width)
    assert (again(array).shape, again(array).tobytes()) == (array.shape, array.tobytes())


@pytest.mark.parametrize("width", [1, 131])
@pytest.mark.parametrize("rounded", [np.float64, np.float32, lambda x: x.round(2), np.round])
def test_odd_numbers_come_back_from_among_regular_ones(width, rounded):
    rng = np.random.default_rng(width)
    values = rounded(rng.normal(50, 3, (300, width))).astype(float)
    values.view(np.uint64)[rng.permutation(300)[: len(ODD_BITS)], -1] = ODD_BITS
    assert again(values).tobytes() == values.tobytes()


def test_any_text_comes_back():
    texts = ["", None, "\0", "Prüfung \ud800", "", '[{"code": "stuck"}]']
    assert again(np.array(texts, object)).tolist() == texts


def test_a_damaged_block_gives_no_numbers():
    kinds, noise = {"x": np.dtype(float)}, np.random.default_rng(0).normal(size=300)
    content = bytearray(column_codec.compress(LazyColumns(lambda _: noise), kinds))
    content[len(content) // 3] ^= 1
    with pytest.raises(zlib.error):
        column_codec.decompress(bytes(content), kinds).get("x")
