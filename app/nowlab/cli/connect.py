"""The command that runs the connectors, or checks them."""

import signal
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nowlab.cli.output import say
from nowlab.cli.serve import (
    DatabaseUrl,
    DataDir,
    database_errors,
    opened,
    settings_with,
    stop_event,
)
from nowlab.errors import InvalidError
from nowlab.settings import Settings

if TYPE_CHECKING:
    from nowlab.connectors.runner import ConnectorFactory


def connect(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="The settings file, in TOML.")
    ],
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only try each, and say what it would read and write.")
    ] = False,
    until_input_ends: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Run the connectors of a settings file, straight on the database."""
    stop = stop_event(until_input_ends)
    from nowlab import wiring
    from nowlab.connectors import runner

    plans = runner.prepare(file)
    settings = settings_with(data_dir=data_dir, database_url=database_url)
    if check:
        _check(plans, settings)
        return
    wiring.configure_logging()
    wiring.limit_threads()
    with closing(opened(settings)) as database:
        wiring.compile_numerics()
        for ending in (signal.SIGINT, signal.SIGTERM):  # outputs are marked bad on the way out
            signal.signal(ending, lambda *_: stop.set())
        with wiring.stopping_if_unreadable(database, stop.set):
            runner.run(plans, database, stop, str(file.absolute()))


def _check(plans: list["ConnectorFactory"], settings: Settings) -> None:
    """Tries each connector, and raises if any has a problem.

    If the database is missing or not yet migrated, an empty scratch one stands in for it.
    """
    from nowlab.connectors.checking import check_all
    from nowlab.runtime.scratch import scratch_folder
    from nowlab.wiring import connect as database_of
    from nowlab.wiring import open_database, sqlite_file

    with ExitStack() as stack, database_errors():
        database = None
        if settings.database_url is not None or sqlite_file(settings).exists():
            database = stack.enter_context(closing(database_of(settings)))
        if database is None or not database.is_current():  # a check must not upgrade it
            say("This release has not yet served that database, so the check knows no sensors.")
            empty = Settings(data_dir=stack.enter_context(scratch_folder()), database_url=None)
            database = stack.enter_context(closing(open_database(empty)))
        problems = check_all(plans, database, say)
    if problems:
        raise InvalidError(f"The check found {problems} problem{'s' * (problems > 1)}.")
    say("All is well. Nothing was stored or written.")
