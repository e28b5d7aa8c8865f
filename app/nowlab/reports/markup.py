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
    lines = paragraph(scope, "quiet") + paragraph(verdict, "verdict")
    return f"<header><h1>{escape(title)}</h1>{lines}</header>"


def section(title: str, content: str) -> str:
    return f"<section><h2>{escape(title)}</h2>{content}</section>"


def paragraph(text: str, kind: str = "plain") -> str:
    return f'<p class="{kind}">{escape(text)}</p>'


def bullets(items: Iterable[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(item)}</li>" for item in items) + "</ul>"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], kind: str = "numbers") -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = row("th", header) + "".join(row("td", cells) for cells in rows)
    return f'<div class="scrolls"><table class="{kind}">{body}</table></div>'


def with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.0f}" if abs(value) >= 100 else f"{value:#.3g}"
