"""Reads a method's name in any spelling. It loads no method, so that a client starts quickly."""

import pkgutil

from nowlab_models import methods

FOLDERS = sorted(found.name for found in pkgutil.iter_modules(methods.__path__))


def _letters(spelling: str) -> str:
    """Returns the text in lower case, with only its letters and digits."""
    return "".join(filter(str.isalnum, spelling.casefold()))


_NAMES = {_letters(folder): folder.replace("_", "-") for folder in FOLDERS}


def canonical_name(spelling: str) -> str:
    """Returns a built-in method's standard name from any spelling: `lwpls` for `LW-PLS`.

    Case and punctuation are ignored. Text that names no built-in method is returned unchanged.
    """
    return _NAMES.get(_letters(spelling), spelling)
