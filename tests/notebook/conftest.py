import copy

import httpx
import pytest

from nowlab import SoftSensor
from nowlab.client import Client
from nowlab.files import reader
from nowlab.files.formats import parquet
from nowlab_storage.db.database import sqlite_url
from tests.support.frames import HISTORY, LINEAR, plant
from tests.support.server import ADMIN_KEY
from tests.support.site import Site


@pytest.fixture(scope="session")
def _fitted():
    return SoftSensor(**LINEAR).fit(plant()[:HISTORY])


@pytest.fixture
def sensor(_fitted):
    return copy.deepcopy(_fitted)


@pytest.fixture
def later():
    return plant()[HISTORY:]


@pytest.fixture
def client(tmp_path, monkeypatch):
    """It reaches the API in this process, and to wait for jobs is to run them."""
    with Site(str(sqlite_url(tmp_path / "nowlab.db"))) as site:

        def wait_for_jobs(client, name):
            site.finish_jobs(name)
            return client.sensor(name)

        monkeypatch.setattr(httpx, "Client", site.connect)
        monkeypatch.setattr(reader, "open_parquet", parquet._grid)  # a trial read takes a second
        monkeypatch.setattr(Client, "wait_for_jobs", wait_for_jobs)
        yield Client(key=ADMIN_KEY)
