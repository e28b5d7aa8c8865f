"""The `nowlab` command. Commands import the numerics only when they run, so that help is quick."""

# ruff: noqa: E402
import atexit
import gc
import sys

from nowlab.runtime.threads import limit_new_pools

limit_new_pools()  # before anything loads numpy

import httpx
import typer
from pydantic import ValidationError

from nowlab.cli import (
    assets,
    backtest,
    backup,
    connect,
    connectors,
    control,
    demo,
    exclusions,
    fetch,
    import_records,
    imports,
    keys,
    models,
    overview,
    report,
    screen,
    sensors,
    serve,
    site,
)
from nowlab.cli.lab_file import option_name
from nowlab.cli.output import complain
from nowlab.cli.remedies import with_remedies
from nowlab.client import ServiceError
from nowlab.errors import RefusalError
from nowlab.messages.base import describe
from nowlab.runtime.tls_failures import tls_failure

app = typer.Typer(
    help="An online soft sensor: estimates a lab value now, from process sensors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(demo.example)
app.command()(serve.serve)
app.command()(serve.worker)
app.command()(connect.connect)
app.command()(with_remedies(screen.screen))
app.command()(with_remedies(backtest.backtest))
app.command()(with_remedies(backtest.replay))
app.command("import")(with_remedies(imports.import_file))
app.command()(fetch.fetch)
app.command()(overview.overview)
app.command()(report.report)
app.command()(control.gains)
app.command()(control.what_if)
app.command()(control.equation)
app.command()(control.reset_bias)
app.command()(backup.backup)
app.command()(backup.restore)
sensors.app.command("screen")(screen.screen_sensor)
sensors.app.command("remedy")(screen.remedy_sensor)
sensors.app.command("backtest")(backtest.backtest_sensor)
app.add_typer(sensors.app, name="sensors")
app.add_typer(assets.app, name="assets")
app.add_typer(import_records.app, name="imports")
app.add_typer(site.app, name="site")
app.add_typer(exclusions.app, name="exclusions")
app.add_typer(models.app, name="models")
app.add_typer(connectors.app, name="connectors")
app.add_typer(keys.app, name="keys")


def main() -> None:
    """Runs the `nowlab` command. An expected error is printed as a message, with exit code 1."""
    # Sweeping the imported libraries, again and again and at exit, would take a second.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="nowlab")
    except RefusalError as error:
        _fail(error.detail, error.field)
    except ServiceError as error:
        _fail(error.problem.detail, error.problem.field)
    except ValidationError as error:
        _fail(describe(error.errors()).detail)
    except httpx.TransportError as error:
        silent = f"The service does not answer ({error}). Start it with nowlab serve, or set --url."
        _fail(tls_failure(error, "--ca-file") or silent)
    except OSError as error:
        _fail(str(error))


def _fail(message: str, field: str | None = None) -> None:
    """Prints an error, naming the command-line option for `field` if any, and exits with 1."""
    if option := option_name(field):
        message += f" The option is {option}."
    complain(message)
    sys.exit(1)
