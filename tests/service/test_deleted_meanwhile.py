"""A sensor or an asset is deleted, or replaced, at each step of a long operation."""

import pytest
from sqlalchemy import func, select

from nowlab.services.ingest import file_samples, imports
from nowlab_storage import sensors
from nowlab_storage.db import tables
from nowlab_storage.historian.staging import StagedImport
from tests.support.interruptions import before
from tests.support.process import SETTINGS
from tests.support.site import Site

STEPS = {
    "reading": (imports, "read_plant_file", 1),
    "first chunk": (StagedImport, "add", 1),
    "second chunk": (StagedImport, "add", 2),
    "publishing": (imports, "_finish", 1),
}


@pytest.fixture(params=STEPS)
def meanwhile(request, monkeypatch):
    """Has something done just before a step of the import."""
    owner, name, turn = STEPS[request.param]
    monkeypatch.setattr(file_samples, "CHUNK_CELLS", 300)
    return lambda action: before(monkeypatch, owner, name, action, turn)


def rows_of(site, *names):
    with site.database.read() as connection:
        counts = (select(func.count()).select_from(getattr(tables, name)) for name in names)
        return sum(map(connection.scalar, counts))


@pytest.mark.parametrize("path", ["/sensors/s", "/assets/column"])
def test_an_import_into_what_is_deleted_gives_404_and_leaves_nothing(site, meanwhile, path):
    site.call("PUT", path, SETTINGS if "sensors" in path else {})
    meanwhile(lambda: site.call("DELETE", path))
    answer = site.http.post(f"{path}/import", content=site.process.csv(300))
    assert answer.status_code == 404
    assert "just deleted" in answer.json()["detail"]
    assert rows_of(site, "assets", "imports", "blocks", "results") == 0


def test_a_new_sensor_of_the_same_name_gets_nothing(site, meanwhile):
    site.put(asset="column")
    meanwhile(lambda: (site.call("DELETE", "/sensors/s"), site.put(asset="column")))
    assert site.http.post("/sensors/s/import", content=site.process.csv(300)).status_code == 404
    assert rows_of(site, "imports", "blocks", "results") == 0


def test_a_new_target_does_not_get_the_old_ones_results(site, meanwhile):
    site.put()
    meanwhile(lambda: site.put(target="density"))
    assert site.http.post("/sensors/s/import", content=site.process.csv(300)).status_code == 409
    assert rows_of(site, "imports", "blocks", "results") == 0


@pytest.mark.parametrize("meanwhile", ["first chunk"], indirect=True)
def test_a_sensor_stays_where_it_was_if_the_asset_that_it_moves_to_is_deleted(site, meanwhile):
    site.put()
    site.post("/samples", samples=site.process.samples(0, 100))
    site.call("PUT", "/assets/column", {})
    meanwhile(lambda: site.call("DELETE", "/assets/column"))
    assert site.http.put("/sensors/s", json=SETTINGS | {"asset": "column"}).status_code == 409
    assert site.counts()["samples"] == 100


@pytest.mark.parametrize("step", ["setup", "output_offset"])  # of its settings, and of its models
def test_a_sensor_deleted_while_it_is_read_costs_the_others_nothing(site, monkeypatch, step):
    read = getattr(sensors, step)
    with Site(site.database.url) as other:
        for name in "st":
            other.put(name, asset="column")

        def delete_then_read(*arguments):
            monkeypatch.setattr(sensors, step, read)
            other.call("DELETE", "/sensors/s")
            return read(*arguments)

        monkeypatch.setattr(sensors, step, delete_then_read)
        answer = site.call("POST", "/predict", {"asset": "column", **site.process.sample(0)})
    assert answer["predictions"][-1]["sensor"] == "t"
    assert site.counts("t")["samples"] == 1
