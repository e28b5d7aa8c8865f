"""Saves a simulated site in the present format: python -m tests.operations.make_fixture.

Run it once for each new format. Never remake a released format's: migrations are tested on it.
"""

import gzip
import json
import tempfile
from pathlib import Path

from sqlalchemy import delete

from nowlab_storage.admin.backup import back_up
from nowlab_storage.db import tables
from nowlab_storage.db.database import present_format, sqlite_url
from nowlab_storage.registry import pieces
from tests.operations.history import fill, fill_assets, fill_models, next_estimates, public_view
from tests.support.packing import pack
from tests.support.site import Site

FORMATS = Path(__file__).with_name("formats")


def main():
    with tempfile.TemporaryDirectory() as folder, Site(sqlite_url(Path(folder, "db"))) as site:
        for step in (fill, fill_models, fill_assets):
            step(site)
        pack(site.database)
        held = {"view": public_view(site.http), "next": next_estimates(site.http)}
        with site.database.write() as connection:
            connection.execute(delete(tables.artefacts))  # pickles do not belong in a repository
            pieces.forget(connection, pieces.ARRAYS)
        path = FORMATS / f"{present_format()}-site.backup"
        back_up(site.database, path, replace=True)
    path.with_suffix(".json.gz").write_bytes(gzip.compress(json.dumps(held).encode(), mtime=0))


if __name__ == "__main__":
    main()
