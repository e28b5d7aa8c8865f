"""Prints what a change of settings does."""

from typing import Annotated

import typer

from nowlab.cli.output import print_json, say
from nowlab.errors import InvalidError
from nowlab.messages.change_reports import ChangeReport

OnlyShow = Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")]
OnlySettings = Annotated[
    bool, typer.Option("--settings", help="Only the settings, for version control.")
]


def print_changes(report: ChangeReport, dry_run: bool, as_json: bool) -> None:
    """Prints a report of changed settings, and raises InvalidError if the change was refused."""
    if as_json:
        print_json(report)
    elif report.refusal is None or dry_run:
        _print_lines(report, dry_run)
    if report.refusal is not None:
        raise InvalidError(report.refusal.detail)


def _print_lines(report: ChangeReport, dry_run: bool) -> None:
    """Prints each sensor or asset that is made or changed, with the changes and consequences.

    After a dry run it also prints the --based-on value that applies just these changes.
    """
    made, changed = ("Would make", "Would change") if dry_run else ("Made", "Changed")
    for one in report.changed:
        say(f"{made if one.created else changed} the {one.kind} {one.name!r}.")
        for change in one.changes if dry_run or not one.created else ():
            say(f"  {change}")
        for consequence in one.consequences:
            say(f"  * {consequence.message}")
    if not report.changed and report.refusal is None:
        say("Nothing changes.")
    elif report.etag and dry_run:
        say(f"To apply just this, add --based-on {report.etag}.")
