"""`nowlab backup` and `nowlab restore`. They work on the database, not through the API."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from nowlab.cli.output import say
from nowlab.cli.serve import DatabaseUrl, DataDir, database_errors, settings_with
from nowlab.errors import InvalidError


def backup(
    file: Annotated[Path, typer.Argument(dir_okay=False, help="The backup to write.")],
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write one moment of the whole database to a file. The service may keep running."""
    from nowlab import wiring
    from nowlab_storage.admin.backup import back_up

    settings = settings_with(data_dir=data_dir, database_url=database_url)
    if settings.database_url is None and not wiring.sqlite_file(settings).exists():
        raise InvalidError(f"{settings.data_dir} holds no database. Check --data-dir.")
    with database_errors(), closing(wiring.connect(settings)) as database:
        rows = back_up(database, file, replace=force)
    say(f"Wrote {_describe_row_counts(rows)} to {file}.")


def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A backup.")],
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    trust_models: Annotated[
        bool,
        typer.Option(
            "--trust-models",
            help="Keep its models in place of rebuilding them. They can run code when loaded, "
            "so give this only for a file that nobody else could have changed.",
        ),
    ] = False,
) -> None:
    """Fill an empty database, of either kind, from a backup."""
    from nowlab import wiring
    from nowlab_storage.admin.restore import restore_into

    settings = settings_with(data_dir=data_dir, database_url=database_url)
    with database_errors(), closing(wiring.connect(settings)) as database:
        rows = restore_into(database, file, trust_models)
    say(f"Restored {_describe_row_counts(rows)}.")
    if not trust_models:
        say("A worker rebuilds the models from the history once the service runs.")


def _describe_row_counts(rows: dict[str, int]) -> str:
    """Describes row counts by table as text, such as "2 sensors (1,500 rows)"."""
    sensors = rows.get("sensors", 0)
    return f"{sensors} sensor{'s' * (sensors != 1)} ({sum(rows.values()):,} rows)"
