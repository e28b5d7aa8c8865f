"""Options that name columns, such as `where` and `split_by`."""

from collections.abc import Sequence

from nowlab.conversion.tag_names import tag_key
from nowlab.files.table import FileError

NONE = "none"  # in place of a column
NO_SPLIT = NONE


def terms(option: str | None) -> list[str]:
    """The parts of "Site=A;Type=X,Y", each of which names one column."""
    return [term for term in (option or "").split(";") if term.strip()]


def column_of(term: str) -> str:
    return term.partition("=")[0].strip()


def values_of(term: str) -> set[str]:
    """The `code_key` of each value after the "=". A value may also hold commas itself."""
    listed = term.split("=", 1)[-1]
    return {code_key(value) for value in (listed, *listed.split(","))}


def code_key(cell: str) -> str:
    """As `tag_key`, and 1.0 is 1."""
    return tag_key(cell).removesuffix(".0")


def position(titles: Sequence[str], name: str, option: str) -> int:
    """The column of this name, which `option` gave."""
    for at, title in enumerate(titles):
        if title and tag_key(title) == tag_key(name):
            return at
    known = ", ".join(filter(None, titles[:30]))
    raise FileError(f"There is no column {name!r}. In {option}, name one of: {known}.", option)
