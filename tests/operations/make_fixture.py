"""Saves a simulated site in the present format: python -m tests.operations.make_fixture.

Run it once for each new format. Never remake an older fixture: migrations are tested on it.
"""

import json
import tempfile
from pathlib import Path

from alembic.script import ScriptDirectory
from sqlalchemy import delete

from nowlab_storage.admin.backup import back_up
from nowlab_storage.db import tables
from nowlab_storage.db.database import migrations, sqlite_url
from tests.operations.history import fill
from tests.support.site import Site

FORMATS = Path(__file__).with_name("formats")


def present_format():
    return ScriptDirectory.from_config(migrations()).get_current_head()


def main():
    FORMATS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, Site(sqlite_url(Path(folder, "db"))) as site:
        fill(site)
        served = site.get("/sensors/s/estimates")["estimates"]
        with site.database.write() as connection:
            connection.execute(delete(tables.artefacts))  # pickles do not belong in a repository
        path = FORMATS / f"{present_format()}.backup"
        rows = back_up(site.database, path)
    held = {"rows": rows, "estimates": [one["value"] for one in served]}
    path.with_suffix(".json").write_text(json.dumps(held, indent=1) + "\n")


if __name__ == "__main__":
    main()
