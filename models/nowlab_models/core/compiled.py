"""The one way that inner loops are compiled."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Loop = TypeVar("Loop", bound=Callable[..., object])


def compiled(loop: Loop) -> Loop:
    """Decorates a function so that numba compiles it on first use and caches it on disk.

    The compiled function releases the GIL while it runs.
    """
    return _jit(loop)


def vectorised(loop: Loop) -> Loop:
    """Decorates a function so that numba compiles it, and may reorder its sums for SIMD.

    NaN and infinity keep their meaning. Caching and the GIL are as for `compiled`.
    """
    return _jit(loop, fastmath={"reassoc", "contract"})


def _jit(loop: Loop, **options: object) -> Loop:
    """Wraps a function in numba's `njit`, with a disk cache if a folder can be written to."""
    try:
        return cast(Loop, numba.njit(cache=True, nogil=True, **options)(loop))
    except RuntimeError:  # numba may write to no folder, so each process compiles for itself
        return cast(Loop, numba.njit(nogil=True, **options)(loop))
