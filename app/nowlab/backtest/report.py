"""Renders a backtest as one HTML page that needs no other file, no script and no network."""

from importlib import metadata
from zoneinfo import ZoneInfo

from nowlab.backtest.control_verdict import with_advice
from nowlab.backtest.figures import parity_figure
from nowlab.backtest.tables import study_tables
from nowlab.conversion.times import format_duration
from nowlab.messages.backtests import Findings
from nowlab.reports.markup import (
    bullets,
    number,
    opening,
    page,
    paragraph,
    section,
    table,
    with_unit,
)
from nowlab.reports.trend_figure import trend_figure
from nowlab_models.reasons import duration

SHOWN_TAGS = 15


def render_report(findings: Findings, file_name: str) -> str:
    """Returns a backtest's findings as one self-contained HTML page."""
    target = findings.settings.target_tag
    name, unit = (target.name, target.unit) if target else ("target", "")
    sections = [
        _opening(findings, name, file_name),
        _trend(findings, with_unit(name, unit)),
        '<div class="columns">',
        section("Against the baselines", _baselines(findings, unit) + _coverage(findings, unit)),
        _parity(findings, unit),
        "</div>",
        *(one.as_html() for one in study_tables(findings.summary)),
        section("What it relies on, and how late each input acts", _tags(findings)),
        _gains(findings),
        section("Problems found in the data", _problems(findings)),
        section("How this was tested", _method(findings)),
    ]
    return page(f"Backtest of {name}", sections)


def _opening(findings: Findings, target: str, file_name: str) -> str:
    """Returns the HTML of the report's title, the period that was scored, and the verdict."""
    zone, trend = ZoneInfo(findings.settings.timezone), findings.trend
    first, last = (f"{time.astimezone(zone):%Y-%m-%d %H:%M}" for time in (trend.start, trend.end))
    scope = f"{file_name}, {first} to {last} ({zone.key}), {findings.summary.scored} values scored"
    return opening(f"Backtest of {target}", scope, findings.summary.verdict)


def _trend(findings: Findings, quantity: str) -> str:
    """Returns the HTML section that plots the estimates and reference values over time."""
    figure = trend_figure(
        findings.trend, ZoneInfo(findings.settings.timezone), quantity, findings.scale
    )
    caption = (
        f"Line: the estimate. Band: its {findings.summary.nominal_coverage:.0%} interval. "
        f"Dots: {findings.reference or 'lab results'}. Along the foot, a low amber bar marks "
        "uncertain estimates and a tall red bar bad ones. "
        "Values far from normal running lie at the edge."
    )
    return section("Trend", figure + paragraph(caption, "quiet"))


def _parity(findings: Findings, unit: str) -> str:
    """Returns the HTML section that plots the estimates against the reference values."""
    reference = with_unit(findings.reference or "Lab", unit)
    figure = parity_figure(findings.pairs, findings.scale, reference, with_unit("Estimate", unit))
    caption = "A perfect sensor would put every dot on the diagonal."
    if len(findings.pairs) < findings.summary.scored:
        caption += f" Shown: {len(findings.pairs)} of the values, with the worst misses."
    return section("Parity", figure + paragraph(caption, "quiet"))


def _baselines(findings: Findings, unit: str) -> str:
    """Returns HTML tables of the sensor's and each baseline's errors and off-spec calls."""
    summary = findings.summary
    scored = {f"soft sensor ({summary.method})": summary, **summary.baselines}
    rows = [
        (name, number(one.rmse), number(one.mae), "n/a" if one.r2 is None else f"{one.r2:.3f}")
        for name, one in scored.items()
    ]
    listed = table(["", with_unit("RMSE", unit), with_unit("MAE", unit), "R²"], rows)
    remarks = ["RMSE and MAE are typical errors: lower is better.", *summary.partial_baselines]
    listed += paragraph(" ".join(remarks), "quiet")
    calls = [
        (name, str(found.off_spec), str(found.missed), str(found.false))
        for name, one in scored.items()
        if (found := one.off_spec)
    ]
    if calls:
        listed += "<h2>Off-spec calls</h2>" + table(["", "Off spec", "Missed", "False"], calls)
        caption = "A call is an estimate outside the spec. It is false if the result was inside."
        listed += paragraph(caption, "quiet")
    return listed


def _coverage(findings: Findings, unit: str) -> str:
    """Returns HTML with the interval's coverage, and each status's share and RMSE."""
    summary = findings.summary
    sentence = (
        f"The {summary.nominal_coverage:.0%} interval held {summary.coverage:.0%} "
        "of the values it was scored against."
    )
    rows = [(name, f"{one.share:.1%}", number(one.rmse)) for name, one in summary.statuses.items()]
    listed = table(["Status", "Share of estimates", with_unit("RMSE", unit)], rows)
    return f"<h2>Coverage and status</h2>{paragraph(sentence)}{listed}"


def _tags(findings: Findings) -> str:
    """Returns an HTML table of the top inputs, with their importance, dead time and lag."""
    if not findings.tags:
        return paragraph("This method ranks no inputs.")
    rows = [
        (tag.tag, f"{tag.importance:.0%}", _delay(tag.dead_time), _delay(tag.lag))
        for tag in findings.tags[:SHOWN_TAGS]
    ]
    listed = table(["Input", "Importance", "Dead time", "Lag"], rows)
    hidden = len(findings.tags) - len(rows)
    return listed + (paragraph(f"{hidden} more inputs matter less.", "quiet") if hidden else "")


def _gains(findings: Findings) -> str:
    """Returns the HTML section on the first SHOWN_TAGS gains and their advice, or "" if none."""
    shown = findings.gains[:SHOWN_TAGS]
    if not shown:
        return ""
    rows = [
        (
            one.tag,
            f"{one.gain:.3g} {one.unit}".strip(),
            "n/a" if one.lower is None else f"{one.lower:.3g} to {one.upper:.3g}",
            one.support,
            _delay(one.dead_time),
            _delay(one.lag),
        )
        for one in shown
    ]
    listed = table(["Input", "Gain", "90% interval", "Identified", "Dead time", "Lag"], rows)
    caption = "A gain is how far the estimate settles for each unit of that input."
    if hidden := findings.gains[SHOWN_TAGS:]:
        count = sum(not one.identified for one in hidden)
        caption += f" Not shown: {len(hidden)} more, with {count} not identified."
    advice = [one.advice for one in with_advice(shown) if one.advice]
    tests = f"<h2>Gains in doubt, and step tests</h2>{bullets(advice)}" if advice else ""
    return section("Gains at the end", listed + paragraph(caption, "quiet") + tests)


def _problems(findings: Findings) -> str:
    """Returns an HTML list of notes on the data, unscored values and flagged estimates."""
    summary, notes = findings.summary, list(findings.notes)
    if summary.unscored:
        notes.append(f"{summary.unscored} values had no estimate to be scored against.")
    notes += [
        f"{count} estimates were flagged: {code.replace('_', ' ')}."
        for code, count in summary.reasons.items()
    ]
    return bullets(notes) if notes else paragraph("None.")


def _method(findings: Findings) -> str:
    """Returns an HTML paragraph on how the backtest was run: the data's size and the lab delay."""
    delay = findings.settings.lab_delay
    arrival = (
        f"Results without an arrival time of their own arrived {format_duration(delay)} late."
        if delay
        else "No lab delay was set: a result without an arrival time counted as known at once."
    )
    return paragraph(
        f"nowlab {metadata.version('nowlab')} replayed {findings.samples} samples of "
        f"{len(findings.settings.inputs)} inputs and {findings.results} lab results in time order. "
        "Those before the trend begins served only for learning. Each estimate used nothing that "
        f"had not yet arrived. {arrival}"
    )


def _delay(seconds: float | None) -> str:
    """Formats a dead time or lag as a duration, or as "none found" for None."""
    return "none found" if seconds is None else duration(seconds)
