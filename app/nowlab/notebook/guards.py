"""What surrounds each call from a notebook: one BLAS thread, and errors in a notebook's words."""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from traceback import walk_stack

import scipy.linalg  # noqa: F401  # it has a BLAS of its own, which must be loaded to be limited
from threadpoolctl import ThreadpoolController

from nowlab.errors import InvalidError, RefusalError
from nowlab.files.table import ReadOptions


class SensorError(InvalidError, ValueError):
    """A `SoftSensor` cannot do it with these settings or data. The message says why."""


class SensorWarning(UserWarning):
    """A `SoftSensor` did it, but the outcome may not be what it seems."""


@lru_cache(maxsize=1)
def _thread_pools(_modules: int) -> ThreadpoolController:
    """Finds the libraries with thread pools. That is slow, and only an import can add one."""
    return ThreadpoolController()


class _OneThread:
    """Limits BLAS to one thread. Of calls that overlap, only the last to end lifts the limit."""

    def __init__(self) -> None:
        self._lock, self._calls, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        """Counts one more running call, and limits BLAS to one thread if it is the first."""
        with self._lock:
            if not self._calls:
                self._limit.enter_context(_thread_pools(len(sys.modules)).limit(limits=1))
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        """Counts one running call less, and lifts the limit on threads if it was the last."""
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._limit.close()


_ONE_THREAD = _OneThread()


@contextmanager
def guarded() -> Iterator[None]:
    """Limits BLAS to one thread in the block, and raises any RefusalError as a SensorError."""
    try:
        with _ONE_THREAD:
            yield
    except SensorError:
        raise
    except RefusalError as error:
        raise SensorError(_reworded(error), error.field) from None


def warn(message: str) -> None:
    """Issues a SensorWarning that points at the user's own line."""
    own = str(Path(__file__).parent)
    files = [frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe())]
    outermost = max(depth for depth, file in enumerate(files) if file.startswith(own))
    warnings.warn(message, SensorWarning, stacklevel=outermost + 2)


def _reworded(error: RefusalError) -> str:
    """Returns an error's message reworded for a notebook, with "frame" in place of "file".

    For an error in a reading option, it adds how to pass that option to `SoftSensor`.
    """
    detail = error.detail.replace("he file", "he frame").replace("lab file", "lab frame")
    group, _, option = (error.field or "").rpartition(".")
    if option == "timezone" or option not in ReadOptions.model_fields:
        return detail
    return f'{detail} Give it as SoftSensor(..., {group or "reading"}={{"{option}": ...}}).'
