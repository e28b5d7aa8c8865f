"""Transfer to a new operating mode through the API."""

import pytest

from nowlab_storage.db.database import sqlite_url
from tests.support.plants import TAGS, as_labels, as_samples, iso, lab_results, mode
from tests.support.site import Site, codes

OLD, OLD_QUALITY = mode(300, 0)
NEW, QUALITY = mode(320, 1, shift=30, level=35, start=OLD.times[-1] + 60)
SAMPLES = as_samples(NEW)
SETTINGS = {"inputs": TAGS, "target": "quality"}


@pytest.fixture
def site(tmp_path):
    with Site(str(sqlite_url(tmp_path / "db"))) as opened:
        opened.call("PUT", "/sensors/old", SETTINGS | {"method": "lwpls"})
        opened.post("/samples", "old", samples=as_samples(OLD))
        opened.post(
            "/labels", "old", labels=as_labels(lab_results(OLD, OLD_QUALITY, range(0, 300, 5)))
        )
        yield opened


def ask(site, sensor="s", **fields):
    return site.post("/predict", sensor, samples=SAMPLES[300:], store=False, **fields)[
        "predictions"
    ][-1]


def test_a_new_sensor_borrows_is_corrected_at_once_and_grows_into_auto(site):
    site.call("PUT", "/sensors/s", SETTINGS)
    site.post("/samples", samples=SAMPLES[:300])
    site.post("/models", method="lle-gfk", source="old")
    site.finish_jobs()
    blind = ask(site)
    assert (blind["status"], blind["model"]["method"]) == ("uncertain", "lle-gfk")
    assert {"level_unverified", "graph_split"} <= codes(blind)
    labels = as_labels(lab_results(NEW, QUALITY, range(10, 300, 25)))
    site.post("/labels", labels=labels[-5:])
    corrected = ask(site)
    assert (corrected["value"], corrected["status"]) == (
        pytest.approx(QUALITY[-1], abs=0.6),
        "good",
    )
    site.post("/labels", labels=labels)
    site.finish_jobs()
    grown = ask(site, explain=True)
    assert (grown["model"]["method"], grown["value"]) == (
        "auto",
        pytest.approx(QUALITY[-1], abs=0.6),
    )
    assert site.get("/sensors/s")["learned"]["insights"]["sister_results"]
    own = {label["value"] for label in labels}
    assert {one["value"] for one in grown["explanation"]["similar"]} <= own


def test_source_and_target_may_be_two_ranges_of_one_sensor(site):
    site.post("/samples", "old", samples=SAMPLES[:300])
    ranges = {
        "source_range": {"end": iso(OLD.times[-1])},
        "target_range": {"start": iso(NEW.times[0])},
    }
    site.post("/models", "old", method="lle-gfk", source="old", **ranges)
    site.finish_jobs("old")
    assert "level_unverified" in codes(ask(site, "old", method="lle-gfk"))
    site.post("/labels", "old", labels=as_labels(lab_results(NEW, QUALITY, [100, 200, 290])))
    assert ask(site, "old", method="lle-gfk")["value"] == pytest.approx(QUALITY[-1], abs=0.6)


def test_tags_that_the_source_lacks_are_named(site):
    site.call("PUT", "/sensors/s", SETTINGS | {"inputs": [*TAGS, "speed"]})
    response = site.http.post("/models", json={"sensor": "s", "method": "lle-gfk", "source": "old"})
    assert response.is_client_error
    assert "speed" in response.json()["detail"]
