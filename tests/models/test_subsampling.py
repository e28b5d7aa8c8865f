import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nowlab_models.data import Rows
from nowlab_models.preprocessing.memory_history import MemoryHistory
from nowlab_models.preprocessing.subsampling import merge_rows, read_spread


@given(st.sets(st.integers(0, 10**6), min_size=2, max_size=200), st.integers(10, 300))
def test_it_reads_all_that_fits_and_never_more_than_the_limit(times, limit):
    times = np.array(sorted(times), dtype=float)
    history = MemoryHistory(Rows(times, times[:, None]))
    pieces = read_spread(history, times[0], times[-1], limit, runs=5)
    merged = merge_rows(pieces, 1)
    assert min(len(times), limit - 5) <= sum(map(len, pieces)) == len(merged) <= limit
    assert (np.diff(merged.times) > 0).all()


def test_merging_keeps_each_batchs_sample_of_one_time():
    rows = Rows(np.zeros(2), np.array([[1.0], [2.0]]), np.array(["a", "b"], dtype=object))
    assert merge_rows([rows, rows], 1).values.tolist() == [[1.0], [2.0]]
