"""The one way that inner loops are compiled."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Loop = TypeVar("Loop", bound=Callable[..., object])


def compiled(loop: Loop) -> Loop:
    """Compiles a loop on first use, caches it on disk, and releases the GIL while it runs."""
    return _jit(loop)


def vectorised(loop: Loop) -> Loop:
    """Works as `compiled`, but may reorder sums for SIMD. NaN and infinity keep their meaning."""
    return _jit(loop, fastmath={"reassoc", "contract"})


def _jit(loop: Loop, **options: object) -> Loop:
    try:
        return cast(Loop, numba.njit(cache=True, nogil=True, **options)(loop))
    except RuntimeError:  # numba may write to no folder, so each process compiles for itself
        return cast(Loop, numba.njit(nogil=True, **options)(loop))
