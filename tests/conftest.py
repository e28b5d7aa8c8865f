import gc
import os
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from nowlab_storage.db.database import Database, sqlite_url
from tests.support import tunings
from tests.support.postgres import Postgres, find_programs
from tests.support.programs import require
from tests.support.site import Site

threadpool_limits(1)
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # xdist's workers inherit the folder
        folder = tempfile.TemporaryDirectory(prefix="nowlab-tunings-")
        config.add_cleanup(folder.cleanup)
        os.environ[tunings.FOLDER] = folder.name
    tunings.install()


def pytest_collection_finish():
    """The libraries' objects never die, and each full collection would visit them all."""
    gc.freeze()
    gc.set_threshold(10_000)  # as the commands do


@pytest.fixture
def monkeypatch():
    with tunings.patching() as patch:
        yield patch


@pytest.fixture(scope="session")
def plant_data():
    """The folder of public plant data."""
    folder = os.environ.get("NOWLAB_DATA")
    require(folder and Path(folder).is_dir(), "set NOWLAB_DATA to the plant data folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def postgres():
    require(find_programs(), "install the PostgreSQL server")
    # No test cuts the power, and autovacuum would keep visiting hundreds of finished databases.
    with Postgres(options="-c fsync=off -c autovacuum=off") as server:
        yield server


@pytest.fixture(scope="session")
def _migrated(postgres):
    """Returns the name of a database to copy, which is quicker than to migrate."""
    with closing(Database(postgres.new_database())) as database:
        database.migrate()
    return database.url.database


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def database_url(request, tmp_path):
    """Returns a database of each kind that holds no data, and no tables unless for a `site`."""
    if request.param == "sqlite":
        return str(sqlite_url(tmp_path / "nowlab.db"))
    template = [request.getfixturevalue("_migrated")] if "site" in request.fixturenames else []
    return request.getfixturevalue("postgres").new_database(*template)


@pytest.fixture
def site(database_url):
    with Site(database_url) as opened:
        yield opened
