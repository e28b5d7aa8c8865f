"""The command that runs the OPC UA, MQTT and Sparkplug connectors."""

import signal
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from nowlab.cli.serve import DatabaseUrl, DataDir, opened, settings_with, stop_event


def connect(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="The settings file, in TOML.")
    ],
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    until_input_ends: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Run the OPC UA, MQTT and Sparkplug connectors, straight on the database."""
    stop = stop_event(until_input_ends)
    from nowlab import wiring
    from nowlab.connectors import runner

    plans = runner.prepare(file)
    wiring.configure_logging()
    wiring.limit_threads()
    with closing(opened(settings_with(data_dir=data_dir, database_url=database_url))) as database:
        wiring.compile_numerics()
        for ending in (signal.SIGINT, signal.SIGTERM):  # outputs are marked bad on the way out
            signal.signal(ending, lambda *_: stop.set())
        with wiring.stopping_if_unreadable(database, stop.set):
            runner.run(plans, database, stop, str(file.absolute()))
