"""What commands print. Names from users are never read as markup."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(text: str) -> None:
    """Prints a line to standard output."""
    out.print(text, soft_wrap=True)


def complain(message: str) -> None:
    """Prints "Error: " and the message to standard error."""
    err.print(f"Error: {message}", soft_wrap=True)


def warn(message: str) -> None:
    """Prints "Warning: " and the message to standard error."""
    err.print(f"Warning: {message}", soft_wrap=True)


def print_json(value: Any) -> None:
    print(to_json(value, indent=2, inf_nan_mode="null").decode())


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*map(cell, row))
    wide = Console(markup=False, highlight=False, emoji=False, width=200)
    (out if out.is_terminal else wide).print(table)


def cell(value: Any) -> str:
    """Formats a value for a table: a float to 4 digits, a time in ISO 8601, and None as "-"."""
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds").replace("+00:00", "Z")
    return "-" if value is None else str(value)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int | None], None]]:
    """Shows a progress bar on standard error, and yields a callback `(done, total)` to update it.

    The bar pulses while `total` is None.
    """
    with Progress(console=err) as bar:
        task = bar.add_task(title, total=None)
        yield (
            lambda done, total: (
                bar.reset(task, total=None)
                if total is None
                else bar.update(task, completed=done, total=total)
            )
        )
        bar.update(task, completed=1, total=1)
