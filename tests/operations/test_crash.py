import pytest
from sqlalchemy import delete, func, select

from nowlab_storage.db import tables
from nowlab_storage.db.database import Database
from tests.operations.crash import CrashTest
from tests.support.postgres import Postgres, find_programs
from tests.support.programs import require


@pytest.fixture(params=["sqlite", "postgres"])
def own_postgres(request):
    """Not the shared one, since this one is made to crash."""
    if request.param == "sqlite":
        yield None
        return
    require(find_programs(), "install the PostgreSQL server")
    with Postgres() as server:
        yield server


def lose_newest(url):
    database = Database(url)
    with database.write() as connection:
        for column in (tables.samples.c.time, tables.estimates.c.time, tables.results.c.drawn):
            newest = connection.scalar(select(func.max(column)))
            connection.execute(delete(column.table).where(column == newest))
    database.close()


@pytest.mark.slow
def test_nothing_acknowledged_is_lost_or_doubled(launcher, tmp_path, own_postgres):
    with CrashTest(launcher, tmp_path, own_postgres) as test:
        test.run(kills=6)
        assert test.faults() == []
        assert "503" in test.load.retries
        assert all(test.packed())

        lose_newest(test.url)  # the audit must be able to fail
        lost = {fault.split()[1] for fault in test.faults() if "0 times" in fault}
        assert lost == {"sample", "estimate", "result"}
