import pytest

from nowlab_storage.db.database import sqlite_url
from tests.operations.launcher import Launcher
from tests.operations.processes import Replica
from tests.support.site import Site


@pytest.fixture(scope="session")
def launcher():
    with Launcher() as started:
        yield started


@pytest.fixture
def replica(launcher, tmp_path):
    """A real API process on SQLite."""
    with Replica(launcher, tmp_path) as started:
        yield started


@pytest.fixture
def sqlite_site(tmp_path):
    """For what does not depend on the database."""
    with Site(sqlite_url(tmp_path / "nowlab.db")) as opened:
        yield opened
