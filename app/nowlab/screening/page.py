"""Renders a screening as one HTML page that needs no other file and no network.

Unlike the reports it runs a script, for its zoom. That is the console's own, carried inline.
"""

import json
import posixpath
import re
from base64 import b64encode
from hashlib import sha256
from importlib import resources
from zoneinfo import ZoneInfo

from nowlab.messages.screening import ScreeningFinding, ScreeningView
from nowlab.reports.markup import POLICY, bullets, opening, page, paragraph, section, table
from nowlab.screening.wording import as_options, when

_STATIC = resources.files("nowlab") / "console" / "static"
_IMPORT = re.compile(r'(?<=from ")\.[^"]+(?=";)')
_STYLES = "vendor/uPlot.min.css", "styles/base.css", "styles/charts.css", "styles/screening.css"
_HINT = "Click a finding to see it in the plots. Its remedy is options for nowlab backtest."
_MAIN = "screening/saved.js"


def _collect_scripts(path: str, found: dict[str, str]) -> dict[str, str]:
    """Adds a console script and its imports to `found`, as data URLs by path. Returns `found`.

    Relative imports are rewritten to those paths, so that an import map can resolve them.
    """

    def named(relative: re.Match[str]) -> str:
        """Returns a relative import's full path, and adds that script to `found` if it is new."""
        other = posixpath.normpath(posixpath.join(posixpath.dirname(path), relative[0]))
        if other not in found:
            _collect_scripts(other, found)
        return other

    found[path] = ""
    source = _IMPORT.sub(named, (_STATIC / path).read_text("utf-8"))
    found[path] = f"data:text/javascript;base64,{b64encode(source.encode()).decode()}"
    return found


_IMPORT_MAP, _START = json.dumps({"imports": _collect_scripts(_MAIN, {})}), f'import "{_MAIN}";'
_HASHES = (b64encode(sha256(one.encode()).digest()).decode() for one in (_IMPORT_MAP, _START))
PAGE_POLICY = f"{POLICY}; script-src data: " + " ".join(f"'sha256-{one}'" for one in _HASHES)


def findings_table(screening: ScreeningView) -> str:
    """Returns the findings as an HTML table, or "" if there are none."""
    zone = ZoneInfo(screening.timezone)

    def row(one: ScreeningFinding) -> tuple[str, ...]:
        """Returns a finding's table cells: kind, time, message and remedy."""
        remedy = "\n".join(as_options(one.remedy))
        return one.kind.replace("_", " "), when(one, zone), one.message, remedy

    header = ["Kind", f"When ({zone.key})", "Finding", "Remedy"]
    return table(header, map(row, screening.findings), "words") if screening.findings else ""


def render_screening(screening: ScreeningView, subject: str) -> str:
    """Returns the screening as a self-contained HTML page, with its findings and plots.

    `subject` names the file or sensor. Without scripts the page still lists the findings.
    """
    style = "".join((_STATIC / name).read_text("utf-8") for name in _STYLES)
    data = screening.model_dump_json(exclude={"findings": {"__all__": {"remedy"}}})
    title = f"Screening for {screening.target}"
    content = [
        f"<style>{style}body{{max-width:1100px;margin:24px auto;background:#fff}}</style>",
        opening(title, subject, screening.headline),
        bullets(screening.notes),
        section(
            "Tags and lab", '<div id="explorer"><noscript>Plots need scripts.</noscript></div>'
        ),
        section("Findings", findings_table(screening) + paragraph(_HINT, "quiet"))
        if screening.findings
        else "",
        '<script type="application/json" id="screening">' + data.replace("<", "\\u003c"),
        f'</script><script type="importmap">{_IMPORT_MAP}</script>',
        f'<script type="module">{_START}</script>',
    ]
    return page(title, content, PAGE_POLICY)
