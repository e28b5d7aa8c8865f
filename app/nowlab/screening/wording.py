"""Says a finding's time and its remedy as a person reads and types them."""

import json
from shlex import quote
from zoneinfo import ZoneInfo

from nowlab.conversion.times import format_shift
from nowlab.messages.labels import ExclusionRequest
from nowlab.messages.screening import Remedy, ScreeningFinding


def when(finding: ScreeningFinding, zone: ZoneInfo) -> str:
    """Formats a finding's time or period in the plant's zone. Returns "" if it has no time."""
    ends = filter(None, dict.fromkeys([finding.start, finding.end]))
    return " to ".join(f"{one.astimezone(zone):%Y-%m-%d %H:%M}" for one in ends)


def as_options(remedy: Remedy) -> list[str]:
    """Returns the options of `nowlab backtest` that apply a remedy, each quoted for a shell.

    Corrections of stored results have no option, so a sentence stands for them.
    """
    options = [("--running", remedy.running)] if remedy.running else []
    if remedy.inputs:
        options.append(("--settings", json.dumps({"inputs": remedy.inputs}, ensure_ascii=False)))
    options += [("--exclude", exclusion_text(one)) for one in remedy.exclude]
    if remedy.result_shift:
        options.append(("--result-shift", format_shift(remedy.result_shift)))
    corrections = [f"Correct the times of {len(remedy.labels)} results"] * bool(remedy.labels)
    return [*(f"{name} {quote(value)}" for name, value in options), *corrections]


def exclusion_text(period: ExclusionRequest) -> str:
    """Returns an exclusion as START/END, or START/END/TAG."""
    ends = (one.isoformat().replace("+00:00", "Z") for one in (period.start, period.end))
    return "/".join(filter(None, [*ends, period.tag]))
