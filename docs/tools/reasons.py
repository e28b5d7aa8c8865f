"""Lists the reason codes, from the comments and docstrings in their class."""

import inspect
import re
from collections.abc import Iterator

from docs.tools.markdown import one_line, section, table
from nowlab_models.reasons import Code

_HEADING = re.compile(r"^    # (.+)$", re.M)
_MEMBER = re.compile(r'^    ([A-Z_]+) = .+\n(?:    """([^\0]+?)""")?', re.M)


def describe_reasons() -> Iterator[str]:
    _, *pieces = _HEADING.split(inspect.getsource(Code))
    for title, source in zip(pieces[::2], pieces[1::2], strict=True):
        rows = [_row(Code[name], docstring) for name, docstring in _MEMBER.findall(source)]
        yield section(title, table(["Code", "Usually", "What it means", "What to do"], rows))


def _row(code: Code, docstring: str) -> list[str]:
    meaning, _, advice = one_line(docstring).partition(". ")
    if not advice:
        raise ValueError(f"Give Code.{code.name} a docstring: what it means, then what to do.")
    severity = "a remark" if code.severity == "good" else f"`{code.severity}`"
    return [f"`{code.value}`", severity, f"{meaning}.", advice]
