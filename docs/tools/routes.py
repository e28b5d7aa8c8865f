"""Lists the routes, from the OpenAPI document."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from docs.tools.markdown import code_list, section, table
from nowlab.api.app import create_app
from nowlab.files.table import ReadOptions
from nowlab.settings import Settings
from nowlab_storage.db.database import Database, sqlite_url


def describe_routes() -> Iterator[str]:
    groups = defaultdict(list)
    for path, operations in _document()["paths"].items():
        for method, operation in operations.items():
            groups[operation["tags"][0]].append(_row(f"{method.upper()} {path}", operation))
    for tag, rows in groups.items():
        yield section(tag.capitalize(), table(["Route", "Roles", "What it does", "Query"], rows))


def _document() -> dict[str, Any]:
    with (
        TemporaryDirectory() as folder,
        closing(Database(sqlite_url(Path(folder, "empty.db")), durable=False)) as database,
    ):
        return create_app(database, Settings.model_construct()).openapi()


def _row(route: str, operation: dict[str, Any]) -> list[str]:
    if "description" not in operation:
        raise ValueError(f"Give {route} a docstring.")
    roles = ", ".join(operation.get("x-roles", ["anyone"]))
    return [f"`{route}`", roles, operation["description"], _query(operation)]


def _query(operation: dict[str, Any]) -> str:
    names = [one["name"] for one in operation.get("parameters", ()) if one["in"] == "query"]
    if not ReadOptions.model_fields.keys() <= set(names):
        return code_list(names)
    others = code_list(name for name in names if name not in ReadOptions.model_fields)
    return ", ".join(filter(None, ["the [reading options](files.md#options)", others]))
