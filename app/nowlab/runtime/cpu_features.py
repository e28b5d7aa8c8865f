"""Polars needs AVX2, which some virtual machines hide. Only reading a file may depend on it."""

import importlib
import warnings

from nowlab.errors import UnsupportedError


def require_polars() -> None:
    """Raises UnsupportedError if Polars cannot run on this processor.

    Call it before importing what uses Polars, which would warn and then kill the process.
    """
    warnings.filterwarnings("error", "Missing required CPU features", RuntimeWarning)
    try:
        importlib.import_module("polars")
    except RuntimeWarning as warning:
        raise UnsupportedError(
            "Files cannot be read on this machine: its processor lacks instructions that Polars "
            'needs, such as AVX2. Run pip install "polars[rtcompat]" where nowlab is installed, '
            "or let the virtual machine show them."
        ) from warning
