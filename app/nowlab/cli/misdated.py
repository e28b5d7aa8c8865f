"""`misdated` and `restore-misdated`, for sensors and for assets."""

from collections.abc import Callable
from typing import Annotated

import typer

from nowlab.cli.options import AsJson, Remote, Tags, Yes, grouped
from nowlab.cli.output import cell, print_json, print_table, say
from nowlab.messages.misdated import MisdatedPage, RestoreReport

SHOWN_SAMPLES = 50

Since = Annotated[str | None, typer.Option(help="Only those that arrived from this time on.")]
Until = Annotated[str | None, typer.Option(help="Only those that arrived up to this time.")]
OnlyCause = Annotated[str | None, typer.Option(help="Only ahead, conflict or implausible ones.")]
ShiftText = Annotated[
    str, typer.Option(help="What to add to their stamps, such as -70s or 0. Or `arrival`.")
]


def add_misdated(
    app: typer.Typer,
    kind: str,
    read: Callable[..., MisdatedPage],
    restore: Callable[..., RestoreReport],
) -> None:
    """Adds `misdated` and `restore-misdated` to the commands of a `kind`: sensor or asset."""
    argument = typer.Argument(metavar=kind.upper(), help=f"The {kind}'s name.")

    @app.command("misdated")
    @grouped
    def list_misdated(
        name: Annotated[str, argument],
        remote: Remote,
        start: Since = None,
        end: Until = None,
        as_json: AsJson = False,
    ) -> None:
        """List the readings that were set aside because their sender's clock was wrong."""
        with remote.client() as client:
            if as_json:
                print_json(read(client, name, all_pages=True, start=start, end=end).misdated)
            else:
                _print_page(read(client, name, start=start, end=end, limit=SHOWN_SAMPLES))

    @app.command("restore-misdated")
    @grouped
    def restore_misdated(
        name: Annotated[str, argument],
        shift: ShiftText,
        remote: Remote,
        start: Since = None,
        end: Until = None,
        tag: Tags = None,
        cause: OnlyCause = None,
        yes: Yes = False,
    ) -> None:
        """Put misdated readings into the history, at their right times. They replace nothing."""
        with remote.client() as client:
            if not yes:
                _print_page(read(client, name, start=start, end=end, limit=SHOWN_SAMPLES))
                what = ", ".join(tag or ["these readings"]) + (f" ({cause})" if cause else "")
                typer.confirm(f"Restore {what}, with the shift {shift}?", abort=True)
            report = restore(client, name, shift, start=start, end=end, tag=tag or [], cause=cause)
        say(f"Restored {report.restored} readings.")
        if report.left:
            say(f"{report.left} stay aside: their new time has another reading, or lies ahead.")


def _print_page(page: MisdatedPage) -> None:
    """Prints a table of misdated readings, and says if more pages follow."""
    rows = [
        (
            one.arrived,
            one.time,
            one.cause,
            ", ".join(f"{tag} {cell(v)}" for tag, v in one.values.items() if v is not None),
        )
        for one in page.misdated
    ]
    print_table(["Arrived", "Stamped", "Cause", "Readings"], rows)
    if page.next is not None:
        say(f"More arrived from {cell(page.next)} on.")
