"""`nowlab demo` and `nowlab example`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from nowlab.cli.output import progress_bar, say
from nowlab.cli.serve import exit_at_once
from nowlab.demo.interrupts import Interrupts
from nowlab.demo.ports import choose_port


def demo(
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Else 8000, or any free port.")
    ] = None,
) -> None:
    """Run the service on a simulated plant with live data. Nothing is kept."""
    choose_port(port)  # a taken port is found before the wait, not after it
    say("Starting a simulated distillation column. The first start also compiles the numerics.")
    with exit_at_once(), suppress(KeyboardInterrupt):
        _run(port, Interrupts())


def example(
    folder: Annotated[Path, typer.Argument(help="Where to write. It is made if it is new.")],
) -> None:
    """Write a simulated column's history and lab results, to try the other commands on."""
    from nowlab.demo.example_files import FILES, write_example_files

    write_example_files(folder)
    say(f"Wrote {', '.join(FILES)} to {folder}.")


def _run(port: int | None, interrupts: Interrupts) -> None:
    """Starts the demo on a scratch database, simulates its past hour, and serves until stopped."""
    from nowlab.demo.launch import scratch_demo

    with scratch_demo() as running:
        with progress_bar("Simulating its past hour") as progress:
            running.feed.preload(progress)
        interrupts.check()
        running.serve(port, lambda address: _welcome(address, running.key))


def _welcome(address: str, key: str) -> None:
    """Prints the console's sign-in link and admin key, and what the demo will show."""
    from nowlab.demo.sensors import OVERHEAD, PENTANE_LOOP

    # A browser keeps what follows "#" to itself, so the key reaches no server and no log.
    say(f"\nConsole: {address}#key={key}")
    say(f"That link signs you in. Or open {address} and enter the admin key {key}")
    say("All data is simulated. Lab results come every 30 s, and a fault begins within a minute.")
    say(
        f"A controller moves {PENTANE_LOOP.handle} to hold {OVERHEAD.quality} at "
        f"{PENTANE_LOOP.setpoint} {OVERHEAD.unit}, and stands still during the fault. "
        f"See {OVERHEAD.name}, under Control."
    )
    say("Ctrl-C ends the demo and deletes its data.")
