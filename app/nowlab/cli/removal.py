"""`remove-samples`, for sensors and for assets."""

from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from nowlab.cli.options import BasedOn, End, Remote, Start, Tags, Yes, grouped
from nowlab.cli.output import say
from nowlab.cli.uploads import say_how_to_undo
from nowlab.client import Client
from nowlab.messages.samples import RemovalReport

Remover = Callable[[Client, str, str, str, Sequence[str], str | None], RemovalReport]


def add_remove_samples(app: typer.Typer, kind: str, remove: Remover) -> None:
    """Adds `remove-samples` to the commands of a `kind`: sensor or asset."""

    @app.command("remove-samples")
    @grouped
    def remove_samples(
        name: Annotated[str, typer.Argument(metavar=kind.upper(), help=f"The {kind}'s name.")],
        start: Start,
        end: End,
        remote: Remote,
        tag: Tags = None,
        yes: Yes = False,
        based_on: BasedOn = None,
    ) -> None:
        """Remove a range of its samples. Models that learned from them are retrained."""
        question = f"Remove {', '.join(tag or ['the samples'])} of {name!r} from {start} to {end}?"
        with remote.client() as client:
            if yes or typer.confirm(question, abort=True):
                report = remove(client, name, start, end, tag or (), based_on)
                say(f"Removed readings from {report.samples} samples.")
                say_how_to_undo(report.import_id)
