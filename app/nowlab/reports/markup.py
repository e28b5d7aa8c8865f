"""The parts of a report as HTML. Text is escaped; only `content` is taken as markup."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources

FIGURE_STYLE = resources.files(__package__).joinpath("figures.css").read_text("utf-8")
STYLE = FIGURE_STYLE + resources.files(__package__).joinpath("report.css").read_text("utf-8")
POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def page(title: str, content: Iterable[str], policy: str = POLICY) -> str:
    """Returns an HTML page that needs no other file, no network and, by default, no script."""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{STYLE}</style></head>\n"
        "<body>" + "\n".join(content) + "</body></html>\n"
    )


def opening(title: str, scope: str, verdict: str) -> str:
    """Returns a report's HTML header: the title, a line on what it covers, and the verdict."""
    lines = paragraph(scope, "quiet") + paragraph(verdict, "verdict")
    return f"<header><h1>{escape(title)}</h1>{lines}</header>"


def section(title: str, content: str) -> str:
    """Returns an HTML section with a heading. `content` is HTML, and is not escaped."""
    return f"<section><h2>{escape(title)}</h2>{content}</section>"


def paragraph(text: str, kind: str = "plain") -> str:
    """Returns the escaped text as an HTML paragraph whose CSS class is `kind`."""
    return f'<p class="{kind}">{escape(text)}</p>'


def bullets(items: Iterable[str]) -> str:
    """Returns the escaped items as an HTML bullet list."""
    return "<ul>" + "".join(f"<li>{escape(item)}</li>" for item in items) + "</ul>"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], kind: str = "numbers") -> str:
    """Returns an HTML table of escaped cells, in a scrolling box. `kind` is its CSS class."""

    def row(tag: str, cells: Sequence[str]) -> str:
        """Returns one HTML table row, with each escaped cell in a `tag` element (th or td)."""
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = row("th", header) + "".join(row("td", cells) for cells in rows)
    return f'<div class="scrolls"><table class="{kind}">{body}</table></div>'


def with_unit(name: str, unit: str) -> str:
    """Returns "name (unit)", or just the name if there is no unit."""
    return f"{name} ({unit})" if unit else name


def number(value: float | None) -> str:
    """Formats a number to three significant digits, or whole from 100 up. None gives "n/a"."""
    return "n/a" if value is None else f"{value:.0f}" if abs(value) >= 100 else f"{value:#.3g}"
