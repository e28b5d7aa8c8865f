"""Screens a frame as `nowlab screen` does a file, and presents what it found."""

from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl

from nowlab.conversion.frames import Frame, as_polars
from nowlab.messages.screening import Remedy, ScreeningFinding, ScreeningView
from nowlab.messages.sensor_changes import changed_settings
from nowlab.notebook.keywords import Keywords
from nowlab.notebook.outputs import like
from nowlab.reports.markup import bullets, paragraph
from nowlab.screening.page import findings_table, render_screening
from nowlab.screening.run import screen_file
from nowlab.screening.wording import when


@dataclass(frozen=True, repr=False)
class ScreeningPage:
    """A screening's HTML page, which a notebook shows in a frame."""

    html: str

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width:100%;height:800px;border:0"'
        return f'<iframe {frame} srcdoc="{escape(self.html)}"></iframe>'


@dataclass(frozen=True, repr=False, eq=False)
class ScreeningResult:
    """What a screening of a frame found, in full and as a table."""

    screening: ScreeningView
    table: Frame  # kind, start, end, tags and message of each finding

    @property
    def findings(self) -> list[ScreeningFinding]:
        """Returns the findings with their remedies, the gravest first."""
        return self.screening.findings

    def plot(self) -> ScreeningPage:
        """Returns a zoomable page of all tags and lab results over time, with findings marked."""
        return ScreeningPage(render_screening(self.screening, "A frame"))

    def save_report(self, path: str | Path) -> None:
        """Writes the screening's HTML page to `path`, as `nowlab screen --report` does."""
        Path(path).write_text(self.plot().html, "utf-8")

    def __repr__(self) -> str:
        found, zone = self.screening, ZoneInfo(self.screening.timezone)
        lines = [
            f"{one.kind} {when(one, zone)}".strip() + f": {one.message}" for one in self.findings
        ]
        return "\n".join([found.headline, *lines, *found.notes])

    def _repr_html_(self) -> str:
        found = self.screening
        return paragraph(found.headline) + findings_table(found) + bullets(found.notes)


def screen(keywords: Keywords, given: Frame, results: pl.DataFrame | None) -> ScreeningResult:
    """Screens the frame `given` and any lab frame for flaws, and returns the findings."""
    frame = as_polars(given)
    found = screen_file(frame, keywords.case_options(results), keywords.read_options(frame))
    time = pl.Datetime("us", found.timezone)
    kinds = {"kind": pl.String(), "start": time, "end": time}
    schema = pl.Schema(kinds | {"tags": pl.List(pl.String), "message": pl.String()})
    rows = [one.model_dump(exclude={"remedy"}) for one in found.findings]
    return ScreeningResult(found, like(given, pl.DataFrame(rows, schema)))


def remedied(keywords: Keywords, remedy: Remedy) -> Keywords:
    """Returns the keywords with a remedy applied: its settings, exclusions and lab time shift."""
    settings, had = keywords.settings | remedy.settings, keywords.settings.get("inputs", {})
    if changes := remedy.inputs:
        listed = (
            changed_settings({"inputs": had}, {"inputs": changes}) if isinstance(had, list) else {}
        )
        settings["inputs"] = listed["inputs"] if listed else had | changes
    shift = remedy.model_dump(include={"result_shift"})
    reading = keywords.reading.model_copy(update=shift)
    exclusions = *keywords.exclusions, *remedy.exclude
    lab = keywords.lab_reading and keywords.lab_reading.model_copy(update=shift)
    return replace(
        keywords, settings=settings, reading=reading, lab_reading=lab, exclusions=exclusions
    )
