"""Renders a sensor's report as one HTML page."""

import math
from datetime import datetime
from importlib import metadata
from zoneinfo import ZoneInfo

from nowlab.messages.reports import ErrorSummary, LabComparison, SensorReport, StatusTime
from nowlab.messages.trends import Trend
from nowlab.reports.audit_wording import action_in_words, detail_in_words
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
from nowlab.reports.sensor_figures import bias_figure, control_chart, is_outside
from nowlab.reports.trend_figure import trend_figure
from nowlab_models.reasons import duration
from nowlab_models.yardstick.lab_alone import LAST_VALUE

ANSWERS = {
    "yes": "It is worth having.",
    "no": "It is not worth having.",
    "unclear": "It is too early to tell its worth.",
}
SHOWN_MISSES = 10
SHOWN_GAINS = 40
LONGEST_DETAIL = 600
RUN_CHANCE = 0.01  # that errors with no bias give so long a run with one sign


def render_sensor_report(report: SensorReport) -> str:
    """Returns a sensor's report as one self-contained HTML page."""
    return _Page(report).render()


class _Page:
    """Renders a sensor's report as HTML. A section with nothing to show is rendered as ""."""

    def __init__(self, report: SensorReport) -> None:
        target = report.settings.target_tag
        self._report = report
        self._zone = ZoneInfo(report.settings.timezone)
        self._target, self._unit = (target.name, target.unit) if target else ("Estimate", "")
        self._total = sum(one.seconds for one in report.statuses)

    def render(self) -> str:
        """Returns the whole HTML page: the verdict, and then every section."""
        report, title = self._report, f"Report on {self._report.sensor}"
        scope = f"{self._time(report.start)} to {self._time(report.end)} ({self._zone.key})"
        parts = [
            opening(title, scope, self._verdict()),
            self._trend_section(),
            self._lab_error_section(),
            self._off_spec_section(),
            self._control_chart_section(),
            self._bias_section(),
            self._status_section(),
            self._diagnosis_section(),
            self._gains_section(),
            self._analyser_section(),
            self._exclusion_section(),
            self._audit_section(),
            self._closing_section(),
        ]
        return page(title, parts)

    def _verdict(self) -> str:
        """Returns the opening sentences: accuracy against the lab, and the share of good time."""
        report, sentences = self._report, []
        times = {one.status: one.seconds for one in report.statuses}
        if report.trend is None:
            return "No estimate was served in this period."
        if found := report.against_lab:
            sentences.append(self._accuracy_verdict(found))
        elif not report.diagnoses_only:
            sentences.append("No lab result of this period can be scored.")
        if report.settings.batch is None:
            late = report.trend.start > report.start
            since = f" since its first estimate, at {self._time(report.trend.start)}" * late
            return " ".join(
                [*sentences, f"It was good for {self._share(times['good'])} of the time{since}."]
            )
        running = _percent(times["good"] / max(self._total - times["silent"], 1e-9))
        return " ".join([*sentences, f"It was good for {running} of the time that it estimated."])

    def _accuracy_verdict(self, found: LabComparison) -> str:
        """Returns sentences on the sensor's RMSE, and whether it beats using the lab alone."""
        own = found.sensor
        text = (
            f"Against {_count_with_noun(own.results, 'lab result')} its RMSE was "
            f"{f'{number(own.rmse)} {self._unit}'.strip()}"
        )
        if found.suspects:
            text += f" (without {_count_with_noun(found.suspects, 'suspect result')})"
        return f"{text}. {ANSWERS[found.margin.worth]} It had {found.margin.in_words(self._zone)}"

    def _trend_section(self) -> str:
        """Returns the section that plots the estimates and lab results over time."""
        trend = self._report.trend
        if trend is None or not _any_number(trend.estimates.low):
            return ""
        caption = (
            "Line: the estimate. Band: its interval. Dots: lab results. Along the foot, a low "
            "amber bar marks uncertain estimates and a tall red bar bad ones."
        )
        quantity = with_unit(self._target, self._unit)
        figure = trend_figure(trend, self._zone, quantity, _trend_limits(trend))
        return section("Trend", figure + paragraph(caption, "quiet"))

    def _lab_error_section(self) -> str:
        """Returns the section that tabulates the errors of the sensor and of lab-only baselines."""
        report, found = self._report, self._report.against_lab
        if report.diagnoses_only:
            return ""
        if found is None:
            text = f"The period has {_count_with_noun(report.results, 'lab result')}."
            why = " Each is suspect, or has no estimate that was served before it was known."
            return section("Against the lab", paragraph(text + why * bool(report.results)))
        rows = [_error_row("Soft sensor", found.sensor, found.coverage)]
        if found.good and found.good.results < found.sensor.results:
            rows.append(_error_row("Soft sensor, while good", found.good, found.good_coverage))
        rivals = {LAST_VALUE: found.last_lab, found.margin.rival: found.lab_alone}
        rows += [_error_row(name.capitalize(), one, None) for name, one in rivals.items()]
        names = [with_unit(name, self._unit) for name in ("RMSE", "MAE", "Bias")]
        caption = (
            "An error is the estimate less the lab's result. The bias is their mean, with its 95% "
            "interval. Coverage is the share of results inside the estimate's interval, which is "
            f"set to hold {report.settings.coverage:.0%}."
        )
        if unscored := report.results - found.sensor.results:
            caption += f" Not scored: {unscored} of the period's {report.results} results."
        listed = table(["", "Results", *names, "Coverage"], rows)
        return section("Against the lab", listed + paragraph(caption, "quiet"))

    def _off_spec_section(self) -> str:
        """Returns the section that counts right, missed and false off-spec calls."""
        found = self._report.against_lab
        if found is None or (calls := found.off_spec) is None:
            return ""
        in_spec = calls.results - calls.off_spec
        rows = [
            (
                "Off spec",
                str(calls.off_spec),
                str(calls.off_spec - calls.missed),
                f"{calls.missed} missed",
            ),
            ("In spec", str(in_spec), str(in_spec - calls.false), f"{calls.false} false"),
        ]
        caption = (
            "An estimate outside the spec is a call. The spec is today's, for the grade that ran."
        )
        listed = table(["The lab found it", "Results", "Estimate agreed", "Wrong calls"], rows)
        return section("Off-spec calls", listed + paragraph(caption, "quiet"))

    def _control_chart_section(self) -> str:
        """Returns the section with the control chart of the errors, and what the chart shows."""
        found, trend = self._report.against_lab, self._report.trend
        if found is None or trend is None:
            return ""
        figure = control_chart(found, trend, self._zone, with_unit("Error", self._unit))
        return section("Control chart of the errors", figure + self._control_chart_signals(found))

    def _control_chart_signals(self, found: LabComparison) -> str:
        """Returns HTML on the errors outside the control limits, and any long run of one sign."""
        if (limits := found.limits) is None:
            return paragraph("There are too few results for control limits.", "quiet")
        outside = [point for point in found.points if is_outside(point, limits)]
        text = (
            f"The limits, {number(limits.lower)} and {number(limits.upper)}, lie three standard "
            f"deviations from the median. Outside them: {len(outside)} of {len(found.points)}."
        )
        if found.longest_run > math.log2(len(found.points) / RUN_CHANCE):
            text += f" {found.longest_run} errors in a row had one sign, which points to a drift."
        worst = sorted(outside, key=lambda point: -abs(point.error - limits.centre))[:SHOWN_MISSES]
        rows = [
            (f"{self._time(one.time)} {one.batch}", f"{one.lab:g}", number(one.error), one.status)
            for one in sorted(worst, key=lambda point: point.time)
        ]
        listed = table(["Worst outside the limits", "Lab", "Error", "Status"], rows) if rows else ""
        return paragraph(text) + listed

    def _bias_section(self) -> str:
        """Returns the section that plots the bias over time."""
        trend = self._report.trend
        if trend is None or trend.bias is None or not _any_number(trend.bias.low):
            return ""
        caption = (
            "The correction that lab results have added to the model. One that keeps growing "
            "points to a drifting instrument, or to a model that no longer fits."
        )
        figure = bias_figure(trend.bias, trend, self._zone, with_unit("Bias", self._unit))
        return section("Bias trend", figure + paragraph(caption, "quiet"))

    def _status_section(self) -> str:
        """Returns the section that tabulates the time spent in each status, with the causes."""
        report = self._report
        if not report.statuses:
            return ""
        rows = [
            (
                one.title,
                self._share(one.seconds),
                _duration(one.seconds),
                self._causes(one),
            )
            for one in report.statuses
        ]
        caption = (
            "It counts from the sensor's first estimate. Causes may overlap. There is no estimate "
            "during an unusually long gap between samples, or where retention has deleted it."
        )
        if report.settings.batch is not None:
            caption += " Between batches there is no estimate."
        listed = table(["Status", "Share", "Time", "Causes"], rows, "words")
        return section("Time in each status", listed + paragraph(caption, "quiet"))

    def _causes(self, status: StatusTime) -> str:
        """Returns a line for each cause of a status, with its duration and the tags it named."""
        return "\n".join(
            f"{_in_words(one.code)}: {_duration(one.seconds)}"
            + (f" ({', '.join(one.tags)})" if one.tags else "")
            for one in status.causes
        )

    def _diagnosis_section(self) -> str:
        """Returns the section that tabulates the time spent in each diagnosed fault class."""
        rows = [
            (name, self._share(seconds), _duration(seconds))
            for name, seconds in self._report.diagnoses.items()
        ]
        return section("Diagnoses", table(["Class", "Share", "Time"], rows)) if rows else ""

    def _gains_section(self) -> str:
        """Returns the table of each served version's gains, with the change from first to last."""
        shown = self._report.gains
        if not shown:
            return ""
        tags = list(dict.fromkeys(tag for one in reversed(shown) for tag in one.gains))
        header = ["Input", *(f"Version {one.version}" for one in shown)]
        rows = [["Serving from", *(self._time(one.time) for one in shown)]]
        rows += [
            [tag, *(number(one.gains.get(tag)) for one in shown)] for tag in tags[:SHOWN_GAINS]
        ]
        if len(shown) > 1:
            header.append("Change")
            rows[0].append("")
            for row, tag in zip(rows[1:], tags, strict=False):
                first, last = shown[0].gains.get(tag), shown[-1].gains.get(tag)
                row.append("n/a" if first is None or last is None else f"{last - first:+.3g}")
        caption = ["How far the estimate settles for each unit of an input, as each was trained."]
        caption += [
            f"Version {one.stands_for} served, but is not kept; {one.version} stands for it."
            for one in shown
            if one.stands_for
        ]
        if hidden := len(tags[SHOWN_GAINS:]):
            caption.append(f"Not shown: {hidden} more inputs.")
        return section("Gains", table(header, rows) + paragraph(" ".join(caption), "quiet"))

    def _analyser_section(self) -> str:
        """Returns the section that tabulates each analyser's present state, offset and noise."""
        rows = [
            (
                one.name,
                _in_words(one.state),
                number(one.offset),
                number(one.noise),
                str(one.compared),
            )
            for one in self._report.analysers
        ]
        names = [with_unit(name, self._unit) for name in ("Offset from the lab", "Noise")]
        listed = table(["Analyser", "State", *names, "Lab results"], rows)
        return section("Analysers, as they are now", listed) if rows else ""

    def _exclusion_section(self) -> str:
        """Returns the section that lists the excluded periods, with who excluded each and why."""
        rows = [
            (
                f"{self._time(one.start)} to\n{self._time(one.end)}",
                f"{one.tag or 'everything'}, by {one.actor}\n{one.note}",
            )
            for one in self._report.exclusions
        ]
        caption = "Excluded lab results are not scored. The time counts in the statuses."
        listed = table(["When", "What"], rows, "words") + paragraph(caption, "quiet")
        return section("Excluded periods", listed) if rows else ""

    def _audit_section(self) -> str:
        """Returns the "Who changed what" section: users' changes, and counts of automatic ones."""
        report = self._report
        rows = [
            (
                f"{self._time(one.time)}\n{one.actor}",
                f"{action_in_words(one.action)}\n"
                + _shortened(detail_in_words(one.detail, self._zone)),
            )
            for one in report.changes
        ]
        content = table(["When, who", "What"], rows, "words") if rows else ""
        if counts := report.automatic_changes:
            done = ", ".join(f"{_in_words(action)} ({count})" for action, count in counts.items())
            content += paragraph(f"By the service itself: {done}.", "quiet")
        return section("Who changed what", content or paragraph("Nothing was changed."))

    def _closing_section(self) -> str:
        """Returns the closing section: notes, how results are scored, and nowlab's version."""
        scoring = (
            "Each lab result is scored against the estimate that was served for its sample, or "
            "else the last number before it; a composite against their mean. Suspect results "
            "are only charted. Censored and excluded ones are not scored, nor those with no "
            "earlier one to hold."
        )
        notes = [
            *self._report.notes,
            *[scoring] * (self._report.against_lab is not None),
            f"Made by nowlab {metadata.version('nowlab')}. "
            f"The sensor's method is now {self._report.settings.method}.",
        ]
        return section("About this report", bullets(notes))

    def _time(self, moment: datetime) -> str:
        """Formats a time to the minute, in the sensor's time zone."""
        return f"{moment.astimezone(self._zone):%Y-%m-%d %H:%M}"

    def _share(self, seconds: float) -> str:
        """Formats a number of seconds as a percentage of the total time in all statuses."""
        return _percent(seconds / self._total)


def _trend_limits(trend: Trend) -> tuple[float, float] | None:
    """Returns the (low, high) of the trend plot, leaving out bad estimates and suspect results.

    A shutdown or a typo would flatten the rest. Returns None if no estimate is left.
    """
    served = trend.estimates
    ends: list[float] = []
    for status, *interval in zip(served.status, served.lower, served.upper, strict=True):
        ends += [end for end in interval if end is not None and status != "bad"]
    values = ends + [dot.value for dot in trend.labels if not dot.suspect]
    return (min(values), max(values)) if ends else None


def _error_row(name: str, errors: ErrorSummary, coverage: float | None) -> list[str]:
    """Returns the table cells: name, result count, RMSE, MAE, bias with its margin, coverage."""
    margin = "" if errors.bias_margin is None else f" ± {errors.bias_margin:.2g}"
    figures = number(errors.rmse), number(errors.mae), number(errors.bias) + margin
    return [name, str(errors.results), *figures, "" if coverage is None else _percent(coverage)]


def _percent(share: float) -> str:
    """Formats a share as a percentage, never rounding it to 0% or 100%."""
    if 0 < round(share, 9) < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < round(share, 9) < 1 else f"{share:.1%}".replace(".0%", "%")


def _duration(seconds: float) -> str:
    """Formats seconds as a duration, with no-break spaces so that it stays on one line."""
    return duration(seconds).replace(" ", "\N{NO-BREAK SPACE}")


def _count_with_noun(count: int, thing: str) -> str:
    """Returns a count with its noun, such as "no results", "1 result" or "2 results"."""
    return f"{count or 'no'} {thing}{'s' * (count != 1)}"


def _any_number(values: list[float | None]) -> bool:
    return any(value is not None for value in values)


def _in_words(code: str) -> str:
    """Returns a code with its dots and underscores replaced by spaces."""
    return code.replace(".", " ").replace("_", " ")


def _shortened(text: str) -> str:
    """Cuts text to LONGEST_DETAIL characters, and marks a cut with an ellipsis."""
    return text if len(text) <= LONGEST_DETAIL else f"{text[:LONGEST_DETAIL]}…"
