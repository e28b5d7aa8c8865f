"""Commands that run the service."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nowlab.cli.output import say
from nowlab.errors import InvalidError
from nowlab.runtime.lifeline import start_pulse, when_input_ends
from nowlab.settings import Settings

if TYPE_CHECKING:
    from nowlab_storage.db.database import Database

DataDir = Annotated[Path | None, typer.Option(help="Where SQLite lies; else ./nowlab-data.")]
DatabaseUrl = Annotated[str | None, typer.Option(help="postgresql://..., in place of SQLite.")]
WORKER_NICENESS = 5


def serve(
    data_dir: DataDir = None,
    host: Annotated[str | None, typer.Option(help="The address to bind; else 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="Else 8000.")] = None,
    database_url: DatabaseUrl = None,
    workers: Annotated[int | None, typer.Option(help="API processes; else 1.")] = None,
    job_workers: Annotated[int | None, typer.Option(help="Job workers; else 1.")] = None,
    tls: Annotated[
        Path | None, typer.Option(exists=True, help="A PEM file with the certificate and its key.")
    ] = None,
    connectors: Annotated[
        Path | None, typer.Option(exists=True, help="The connectors' settings file.")
    ] = None,
) -> None:
    """Run the API and a job worker. Each option is also a variable, such as NOWLAB_PORT."""
    settings = settings_with(**locals())
    from nowlab.connectors.runner import prepare
    from nowlab.server import launch
    from nowlab.services.access import Keyring

    launch.check_listener(settings)
    if settings.connectors is not None:
        prepare(settings.connectors)  # a child that can never start would be restarted for ever
    with database_errors(), closing(opened(settings)) as database:
        given = settings.admin_key.get_secret_value() if settings.admin_key else None
        if made := Keyring(database).set_up_admin(given):
            say(f"Admin key, shown only now: {made}")
    say(f"nowlab is starting at {settings.address(settings.host)}")
    with exit_at_once():
        launch.serve(settings)


def worker(
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    until_input_ends: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Run a job worker alone, as on a further machine."""
    if hasattr(os, "nice"):
        os.nice(WORKER_NICENESS)  # estimates come before training
    stop = stop_event(until_input_ends)
    settings = settings_with(data_dir=data_dir, database_url=database_url)
    from nowlab import wiring
    from nowlab.server.worker import HungJobError, work

    wiring.configure_logging()
    wiring.limit_threads()
    with database_errors():
        database = wiring.connect(settings)
    with (
        exit_at_once(),
        closing(database),
        database_errors(),
        wiring.stopping_if_unreadable(database, stop.set),
    ):
        try:
            work(database, settings.retention, stop)
        except HungJobError as error:
            logging.getLogger(__name__).error("%s This worker ends, to be replaced.", error)
            sys.exit(1)


def settings_with(**options: Any) -> Settings:
    """Returns the settings from the environment, overridden by the options that are not None."""
    return Settings(**{name: value for name, value in options.items() if value is not None})


def opened(settings: Settings) -> "Database":
    """Opens and migrates the database. Errors that an operator can fix become InvalidError."""
    from nowlab.wiring import open_database

    with database_errors():
        return open_database(settings)


@contextmanager
def database_errors() -> Iterator[None]:
    """Rewords the database errors that an operator can put right as an InvalidError."""
    from sqlalchemy.exc import ArgumentError, ProgrammingError

    from nowlab_storage.admin.backup import BackupError
    from nowlab_storage.db.database import StorageUnavailableError, UnreadableFormatError

    try:
        yield
    except ModuleNotFoundError as error:
        raise InvalidError(f"{error}. Install nowlab with the extra [postgres].") from error
    except (StorageUnavailableError, ArgumentError) as error:
        raise InvalidError(f"The database cannot be used: {error}") from error
    except ProgrammingError as error:  # such as a missing right, or a missing schema
        cause = str(error.orig).partition("\n")[0]
        raise InvalidError(f"The database cannot be used: {cause}") from error
    except (BackupError, UnreadableFormatError) as error:
        raise InvalidError(str(error)) from error


@contextmanager
def exit_at_once() -> Iterator[None]:
    """Ends the process at once when the block finishes or raises SystemExit.

    This skips the interpreter's teardown, which a compiling thread can crash.
    """
    code = 0
    try:
        yield
    except SystemExit as ending:
        code = int(ending.code or 0)
    sys.stdout.flush()
    os._exit(code)


def stop_event(until_input_ends: bool) -> threading.Event:
    """Returns the event that tells this process to stop.

    With `until_input_ends`, as in a child of `serve`, the event is set when the parent closes its
    pipe or dies, and this process starts sending the parent signs of life.
    """
    stop = threading.Event()
    if until_input_ends:
        when_input_ends(stop.set)
        start_pulse()
    return stop
