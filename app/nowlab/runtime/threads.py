"""Numerical libraries start a thread for each core of the host, also in a one-core container."""

import os

_BLAS = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def limit_new_pools() -> None:
    """Limits numerical libraries that are not loaded yet to one thread.

    Each library reads its variable once, as it loads. Child processes inherit them.
    """
    os.environ.update(dict.fromkeys(_BLAS, "1"))
    os.environ.setdefault("POLARS_MAX_THREADS", "1")  # so that an import leaves cores to estimates
