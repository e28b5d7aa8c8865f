import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from nowlab_storage.db.database import sqlite_url
from tests.support import tunings
from tests.support.postgres import Postgres, find_programs
from tests.support.programs import require
from tests.support.site import Site

tunings.install()
threadpool_limits(1)
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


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
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return str(sqlite_url(tmp_path / "nowlab.db"))
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def site(database_url):
    with Site(database_url) as opened:
        yield opened
