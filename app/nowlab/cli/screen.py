"""`nowlab screen`, and the same for a sensor that exists."""

from collections import Counter
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from nowlab.cli.backtest import ReportFile
from nowlab.cli.columns import Columns, Start
from nowlab.cli.options import AsJson, PlantFile, Remote, SensorName, grouped, require_folder
from nowlab.cli.output import print_json, progress_bar, say
from nowlab.cli.remedies import read_remedies
from nowlab.cli.uploads import say_roles
from nowlab.messages.files import FileQuery
from nowlab.messages.screening import ScreeningView
from nowlab.screening.wording import as_options, when

SHOWN_OF_A_KIND = 8
SHOWN_OPTIONS = 3


@grouped
def screen(
    file: PlantFile,
    columns: Columns,
    when: Start,  # of no use here, but a backtest's options must all fit
    reading: FileQuery,
    report: ReportFile = None,
    as_json: AsJson = False,
) -> None:
    """Find what is wrong with a history, each with its remedy. Takes a backtest's options."""
    from nowlab import wiring
    from nowlab.screening.page import render_screening
    from nowlab.screening.run import screen_file

    wiring.limit_threads()
    require_folder(report)
    columns.warn_of_shared_dates(reading)
    with progress_bar("Screening") as progress:
        found = screen_file(file, columns.case_options(), reading, progress, report is not None)
    if report is not None:
        report.write_text(render_screening(found, file.name), "utf-8")
    next_step = "give the file to backtest or import as --remedies"
    _print_screening(found, as_json, next_step, columns.answers())


@grouped
def screen_sensor(
    sensor: SensorName, remote: Remote, report: ReportFile = None, as_json: AsJson = False
) -> None:
    """Find what is wrong with a sensor's stored history, each with its remedy."""
    require_folder(report)
    with remote.client() as client, progress_bar("Screening") as progress:
        done = client.screening_report(sensor, progress)
    if report is not None:
        report.write_text(done.report, "utf-8")
    _print_screening(done.screening, as_json, "give the file to nowlab sensors remedy")


@grouped
def remedy_sensor(
    sensor: SensorName,
    findings: Annotated[str, typer.Argument(help="What `screen --json` printed.")],
    remote: Remote,
) -> None:
    """Apply the remedies of a screening to a sensor. Delete the findings that you reject first."""
    remedy = read_remedies(findings)
    with remote.client() as client:
        client.apply_remedy(sensor, remedy)
    say("\n".join([f"Applied to {sensor!r}:", *as_options(remedy)]))


def _print_screening(
    found: ScreeningView, as_json: bool, next_step: str, answers: dict[str, str] | None = None
) -> None:
    """Prints a screening's findings and remedies, at most SHOWN_OF_A_KIND of each kind, or JSON.

    `next_step` ends the sentence that tells the user how to apply the remedies.
    """
    if as_json:
        print_json(found.model_copy(update={"plots": None}))
        return
    zone, counts = ZoneInfo(found.timezone), Counter[str]()
    say(found.headline + f" Times are in {zone.key}." * bool(found.findings))
    for one in found.findings:
        counts[one.kind] += 1
        if counts[one.kind] <= SHOWN_OF_A_KIND:
            options = as_options(one.remedy)
            more = [f"and {len(options) - SHOWN_OPTIONS} more"] * (len(options) > SHOWN_OPTIONS)
            say(f"\n{one.kind}  {when(one, zone)}".rstrip() + f"\n  {one.message}")
            say("  Remedy: " + " ".join([*options[:SHOWN_OPTIONS], *more]))
    hidden = [f"{n - SHOWN_OF_A_KIND} {kind}" for kind, n in counts.items() if n > SHOWN_OF_A_KIND]
    if hidden:
        say(f"\nNot shown: {', '.join(hidden)}. --json and --report list them all.")
    if found.findings:
        say(f"\nTo apply all the remedies, save the output of --json, and {next_step}.")
    say_roles(found.roles, answers=answers)
    for note in found.notes:
        say(note)
