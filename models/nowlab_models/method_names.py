"""Reads a method's name in any spelling. It loads no method, so that a client starts quickly."""

import pkgutil

from nowlab_models import methods

FOLDERS = sorted(found.name for found in pkgutil.iter_modules(methods.__path__))


def _letters(spelling: str) -> str:
    return "".join(filter(str.isalnum, spelling.casefold()))


_NAMES = {_letters(folder): folder.replace("_", "-") for folder in FOLDERS}


def canonical_name(spelling: str) -> str:
    """Gives `lwpls` for `LW-PLS`, and so for each built-in method. Other text stays as it is."""
    return _NAMES.get(_letters(spelling), spelling)
