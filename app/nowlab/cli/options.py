"""Options that several commands share."""

import functools
import inspect
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel, Field

from nowlab.client import DEFAULT_URL, Client
from nowlab.client.transport import key_from_environment
from nowlab.errors import InvalidError
from nowlab.messages.base import parse_item

Repeated = tuple[str, ...]  # a group's option that may be given several times
PlantFile = Annotated[
    Path, typer.Argument(exists=True, dir_okay=False, help="CSV, TSV, XLSX or Parquet.")
]
SensorName = Annotated[str, typer.Argument(help="The sensor's name.")]
Renames = Annotated[
    list[str] | None,
    typer.Option(metavar="OLD:NEW", help="Give a tag and its history a new name. Repeatable."),
]
Start = Annotated[str, typer.Option(help="The first time, in ISO 8601.")]
End = Annotated[str, typer.Option(help="The last time, which is included.")]
Tags = Annotated[list[str] | None, typer.Option(help="Only this tag. Repeatable.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what is understood.")]
Replace = Annotated[
    bool, typer.Option("--replace", help="It may replace stored readings and lab results.")
]
KeepShifted = Annotated[
    bool,
    typer.Option("--keep-shifted", help="Stored history that it repeats at other times stays."),
]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask.")]
BasedOn = Annotated[
    str | None,
    typer.Option(metavar="ETAG", help="Fail if this, from `show` or a dry run, has moved."),
]
Changes = Annotated[str, typer.Argument(help="JSON, or a JSON file. Other settings stay.")]


class Remote(BaseModel):
    url: str | None = Field(None, description=f"The service; else NOWLAB_URL, else {DEFAULT_URL}.")
    key: str | None = Field(None, description="A key; else NOWLAB_KEY, else NOWLAB_ADMIN_KEY.")
    ca_file: Path | None = Field(None, description="Certificates to trust, for a private CA.")

    def client(self) -> Client:
        """Returns an API client for these options or the environment. Raises if there is no key."""
        key = self.key or key_from_environment()
        if not key:
            raise InvalidError("The service needs a key. Set NOWLAB_KEY, or give --key.")
        return Client(
            self.url or os.environ.get("NOWLAB_URL") or DEFAULT_URL, key, ca_file=self.ca_file
        )


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Decorates a command so that each field of a pydantic parameter becomes a command option."""
    plain, groups = [], {}
    for parameter in inspect.signature(command).parameters.values():
        if isinstance(parameter.annotation, type) and issubclass(parameter.annotation, BaseModel):
            groups[parameter.name] = parameter.annotation
        else:
            plain.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
    spread = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if field.is_required() else None,
            annotation=Annotated[
                list[str] | None if field.annotation == Repeated else str | None,
                typer.Option(help=field.description, show_default=False),
            ],
        )
        for group in groups.values()
        for name, field in group.model_fields.items()
    ]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        """Collects the separate options into their pydantic models, and calls the command."""
        for parameter, group in groups.items():
            fields = {
                name: value for name in group.model_fields if (value := given.pop(name)) is not None
            }
            given[parameter] = parse_item(group, fields)
        command(**given)

    run.__signature__ = inspect.Signature([*spread, *plain])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*spread, *plain)}
    return run


def require_folder(path: Path | None) -> None:
    """Raises if an output file's folder is missing, so that a typo shows before the work."""
    if path is not None and not path.parent.is_dir():
        raise InvalidError(f"There is no folder {path.parent} to write {path.name} in.")


def json_object(text: str | None, option: str) -> dict[str, Any]:
    """Parses an option's JSON object, which is given inline or as the name of a file."""
    if text is None:
        return {}
    try:
        found = json.loads(text if text.lstrip().startswith("{") else Path(text).read_bytes())
    except ValueError as error:
        raise InvalidError(f"{option} is not JSON: {error}.") from None
    if not isinstance(found, dict):
        raise InvalidError(f"{option} must be a JSON object.")
    return found
