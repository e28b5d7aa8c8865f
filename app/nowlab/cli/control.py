"""Commands for a control engineer: gains, step responses, the equation and the bias."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from nowlab.cli.options import AsJson, BasedOn, Remote, SensorName, grouped, require_folder
from nowlab.cli.output import cell, print_json, print_table, say, warn
from nowlab.conversion.readings import as_reading
from nowlab.errors import InvalidError
from nowlab.messages.gains import (
    BiasResetRequest,
    EquationQuery,
    GainView,
    ModelChoice,
    ResponsePoint,
)
from nowlab_models.reasons import duration

SHOWN_MOMENTS = 16
SETTLED = 0.001  # of a response's whole way
# In one table, a terminal would break numbers in two.
_TABLES = (
    ("Gain", "Unit", "90% interval", "Identified", "Dead time", "Lag"),
    ("Spread", "Bounds", "Change", "Shadow"),
)


@grouped
def gains(sensor: SensorName, choice: ModelChoice, remote: Remote, as_json: AsJson = False) -> None:
    """Show each input's gain, dead time and lag, and how far the data support them."""
    with remote.client() as client:
        found = client.gains(sensor, choice.version, choice.method)
    if as_json:
        print_json(found)
        return
    say(f"Gains of {sensor!r}: {found.model.method}, version {found.model.version}.")
    if approval := found.approved:
        say(f"Approved: version {approval.version}, by {approval.actor} at {cell(approval.time)}.")
    if found.shadow_version:
        say(f"In shadow: version {found.shadow_version}.")
    print_gains(found.gains)


@grouped
def what_if(
    sensor: SensorName,
    choice: ModelChoice,
    remote: Remote,
    steps: Annotated[
        list[str] | None, typer.Argument(metavar="TAG=STEP", help="In the inputs' units.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(help="Start from this sample; else the newest.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the response to steps in the inputs. With none: where the estimate is heading."""
    changes = _parse_steps(steps or [])
    with remote.client() as client:
        answer = client.what_if(sensor, changes, time=time, **dict(choice))
    if as_json:
        print_json(answer)
        return
    if answer.settled is None:
        say(f"There is no estimate at {cell(answer.time)}.")
    else:
        rows = [
            (
                duration(one.after),
                _format_precisely(one.unchanged),
                _format_precisely(one.value),
                one.value - one.unchanged,
            )
            for one in _until_settled(answer.response)
        ]
        header = ["After", "With no step", *["With the steps", "Change"] * bool(changes)]
        print_table(header, [row[: len(header)] for row in rows])
        say(f"It is {_format_precisely(answer.value)} at {cell(answer.time)}.")
        by = f", a change of {answer.change:+.4g}" if changes else ""
        interval = f"{_format_precisely(answer.lower)} to {_format_precisely(answer.upper)}"
        say(f"It settles at {_format_precisely(answer.settled)} ({interval}){by}.")
    say(" ".join([f"Status: {answer.status}.", *(one.message for one in answer.reasons)]))


@grouped
def equation(
    sensor: SensorName,
    query: EquationQuery,
    remote: Remote,
    output: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write it to this file; else print it.")
    ] = None,
) -> None:
    """Export the linear equation, as a fallback that runs in the control system."""
    require_folder(output)
    with remote.client() as client:
        found = client.equation(sensor, query.version, query.method)
        text = client.equation_text(sensor, query.format, found.model.version, query.method)
    if output is None:
        typer.echo(text.encode(), nl=not text.endswith("\n"))
    else:
        output.write_text(text, "utf-8", newline="")
        say(f"Wrote {output}: {found.model.method}, version {found.model.version}.")
    for warning in found.warnings:
        warn(warning)


@grouped
def reset_bias(
    sensor: SensorName, request: BiasResetRequest, remote: Remote, based_on: BasedOn = None
) -> None:
    """Set the bias of a sensor whose gains are held, after a recalibration."""
    with remote.client() as client:
        report = client.reset_bias(sensor, based_on=based_on, **dict(request))
    where = f" in the estimate for {cell(report.served)}" if report.served else ""
    was = f"It was {report.was:.4g}{where}."
    say(f"The bias is {report.bias:.4g} from {cell(report.time)} on. {was}")


def print_gains(views: Sequence[GainView], advised: Sequence[GainView] | None = None) -> None:
    """Prints the gains as tables without empty columns, and then the advice on each gain.

    If `advised` is given, only the advice on those gains is printed.
    """
    changed = any(one.change for one in views)
    rows = [
        {
            "Input": one.tag,
            "Gain": one.gain,
            "Unit": one.unit or None,
            "90% interval": _format_range(one.lower, one.upper),
            "Identified": one.support,
            "Dead time": None if one.dead_time is None else duration(one.dead_time),
            "Lag": None if one.lag is None else duration(one.lag),
            "Spread": _format_range(*one.spread)
            if one.spread and not math.isclose(*one.spread)
            else None,
            "Bounds": _format_range(*one.bounds),
            "Change": one.change if changed else None,
            "Shadow": one.shadow_gain,
        }
        for one in views
    ]
    for names in _TABLES:
        if header := [name for name in names if any(row[name] is not None for row in rows)]:
            print_table(
                ["Input", *header], [[row[name] for name in ("Input", *header)] for row in rows]
            )
    if any(row["Spread"] for row in rows):
        say("Spread is the least and the most gain over the operating points of the history.")
    for one in views if advised is None else advised:
        if one.advice and one.examined:
            say(one.advice)
    if unexamined := sum(not one.examined for one in views):
        say(f"{unexamined} of these gains were not examined, so the data may not support them.")


def _parse_steps(steps: list[str]) -> dict[str, float]:
    """Parses arguments such as TI101=-0.5 into each tag's step."""
    changes: dict[str, float] = {}
    for text in steps:
        tag, _, size = text.rpartition("=")
        if not (tag and math.isfinite(step := as_reading(size))):
            raise InvalidError(f"{text!r} must be TAG=STEP with a number, such as TI101=-0.5.")
        if tag in changes:
            raise InvalidError(f"{tag!r} is named twice.")
        changes[tag] = step
    return changes


def _until_settled(response: list[ResponsePoint]) -> list[ResponsePoint]:
    """Returns a few evenly spaced points of a step response, up to where it has settled.

    Both the estimate with the steps and the estimate without them must have settled.
    """
    end = response[-1]
    distances = [
        abs(one.value - end.value) + abs(one.unchanged - end.unchanged) for one in response
    ]
    moving = max(
        (at + 1 for at, distance in enumerate(distances) if distance > SETTLED * max(distances)),
        default=0,
    )
    return [*response[: moving : moving // SHOWN_MOMENTS + 1], response[moving]]


def _format_range(low: float | None, high: float | None) -> str | None:
    """Formats a range as "1 to 2", "at least 1" or "at most 2", or None if both ends are open."""
    if low is None:
        return None if high is None else f"at most {high:.4g}"
    return f"at least {low:.4g}" if high is None else f"{low:.3g} to {high:.3g}"


def _format_precisely(value: float | None) -> str:
    """Formats a number with enough digits to show a small step in a large value."""
    return "-" if value is None else f"{value:.6g}"
