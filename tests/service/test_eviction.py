import gc
import threading
import weakref
from types import SimpleNamespace

import pytest

from nowlab.services import context
from nowlab.services.ingest.sample_cache import Window
from nowlab.services.serving.model_cache import preload
from nowlab.services.serving.model_choice import ModelCache
from nowlab_storage.clock import now, to_iso
from nowlab_storage.db.database import sqlite_url
from nowlab_storage.registry import artefacts
from tests.support.site import Site, codes


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0.0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr(context, "time", clock)
    return clock


@pytest.fixture
def site(clock, tmp_path):
    with Site(sqlite_url(tmp_path / "nowlab.db")) as opened:
        yield opened


def served(site, name):
    """Weak references to what an answer leaves in memory."""
    site.predict(300, name, store=False)
    with site.database.read() as connection:
        cache = site.service.context.cache(site.service.context.sensor(connection, name))
    return [weakref.ref(cache.get(kind)) for kind in (ModelCache, Window)]


def alive(references):
    gc.collect()
    return [reference() is not None for reference in references]


def test_an_idle_sensor_is_unloaded_though_it_is_listed_and_answers_as_before(site, clock):
    for name in ("idle", "busy"):
        site.trained(name)
    before = site.predict(300, "idle", store=False)
    idle, busy = served(site, "idle"), served(site, "busy")
    for _ in range(3):
        clock.seconds += 0.4 * context.IDLE_SECONDS
        site.get("/sensors")
        site.predict(300, "busy", store=False)
    assert (alive(idle), alive(busy)) == ([False, False], [True, True])
    assert site.predict(300, "idle", store=False) == before


@pytest.mark.parametrize(("path", "wait"), [("/sensors", 0), ("/sensors/t", 2)])
def test_what_another_replica_deleted_is_evicted(site, clock, path, wait):
    site.trained()
    site.put("t")
    held = served(site, "s")
    with Site(site.database.url) as other:
        other.call("DELETE", "/sensors/s")
    clock.seconds += wait * context.IDLE_SECONDS
    site.get(path)
    assert alive(held) == [False, False]


def test_past_the_bound_the_sensor_used_longest_ago_goes(site, clock, monkeypatch):
    monkeypatch.setattr(context, "MAX_LOADED_SENSORS", 2)
    held = {}
    for name in "abc":
        site.trained(name)
    for name in "abac":
        clock.seconds += 1
        held[name] = served(site, name)
    assert [all(alive(held[name])) for name in "abc"] == [True, False, True]


def test_a_start_loads_the_sensors_that_are_in_use_and_no_others(site):
    for name in ("in use", "long silent", "never asked"):
        site.trained(name, method="linear")
    site.predict(300, "in use", time=None)
    site.predict(300, "long silent")
    site.post(
        "/samples", "never asked", samples=[site.process.sample(300) | {"time": to_iso(now())}]
    )
    started = context.ServiceContext(site.database)
    preload(started, threading.Event())
    with site.database.read() as connection:
        every = started.sensors(connection, None)
    assert [one.name for one in every if started.cache(one).get(ModelCache)] == ["in use"]


def test_what_only_learning_needs_is_read_once_a_result_comes(site, monkeypatch):
    def pool():
        return served(site, "s")[0]().output.model.state.members["htsvr"].pool

    site.trained(method="auto")
    monkeypatch.setattr(artefacts, "_in_memory", {})  # as in a process that did not train it
    site.service.context.forget("s")
    lean = site.predict(300, store=False)
    assert pool() is None and site.get("/sensors/s/gains")["gains"]
    site.post("/labels", **site.process.label(295))
    learned = site.predict(300, store=False)
    assert pool() is not None and learned["value"] != lean["value"]
    assert "lab_not_applied" not in codes(learned)
