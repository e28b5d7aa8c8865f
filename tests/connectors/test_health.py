from contextlib import ExitStack

import pytest
from sqlalchemy import update

from nowlab.connectors import health
from nowlab_storage.db import tables
from tests.connectors.mosquitto import Peer
from tests.connectors.running import connectors, soon
from tests.support.process import at
from tests.support.server import free_port


@pytest.fixture(autouse=True)
def _quick_reports(monkeypatch):
    monkeypatch.setattr(health, "REPORT_SECONDS", 0.1)


def mqtt(port, name="plant"):
    return f'[mqtt]\nname = "{name}"\nhost = "127.0.0.1"\nport = {port}\ntakeover = "3s"\n'


def listed(site, **wanted):
    found = site.get("/connectors")["connectors"]
    return [one for one in found if wanted.items() <= one.items()]


@pytest.mark.slow
def test_state_error_and_counts_outlast_an_outage_and_a_change_of_replica(site, broker, tmp_path):
    site.put()
    with ExitStack() as first, Peer(broker) as peer:
        first.enter_context(connectors(site, tmp_path, mqtt(broker.port)))
        peer.await_state("online")
        peer.send("nowlab/s/samples", {"time": at(0), "values": {"TI101": 1}})
        [before] = soon(lambda: listed(site, state="running", counts={"messages": 1}))
        assert (before["name"], before["kind"], before["last_error"]) == ("plant", "mqtt", None)

        with connectors(site, tmp_path, mqtt(broker.port)):
            peer.send("nowlab/s/samples", {"time": "never", "values": {}})
            [refused] = soon(lambda: listed(site, counts={"messages": 1, "refused": 1}))
            assert (refused["replica"], refused["since"]) == (before["replica"], before["since"])
            first.close()
            [after] = soon(lambda: listed(site, state="running"))
            assert after["replica"] != before["replica"]
            assert "nowlab/s/samples" in after["last_error"]

            broker.stop()
            [failing] = soon(lambda: listed(site, state="failing"))
            assert "MqttError" in failing["last_error"] or "MqttCodeError" in failing["last_error"]
            assert failing["counts"].keys() == {"messages", "refused", "failures"}
            broker.start()
    assert listed(site, state="stopped")


def test_a_connector_is_listed_until_it_leaves_its_file_or_is_forgotten(lite, tmp_path):
    closed = free_port()
    (other := tmp_path / "other").mkdir()
    for folder, name in ((tmp_path, "old"), (other, "elsewhere"), (tmp_path, "new")):
        with connectors(lite, folder, mqtt(closed, name)):
            soon(lambda name=name: listed(lite, name=name, state="failing"))
            assert lite.http.delete("/connectors", params={"name": name}).status_code == 409
    assert [one["name"] for one in listed(lite, state="stopped")] == ["elsewhere", "new"]

    with lite.database.write() as connection:  # as a killed process leaves it
        silent = update(tables.connectors).filter_by(name="new")
        connection.execute(silent.values(state="running", reported_at=1_000_000))
    assert listed(lite, name="new", state="gone", since="1970-01-01T00:00:01Z")
    lite.call("DELETE", "/connectors", name="new")
    assert [one["name"] for one in listed(lite)] == ["elsewhere"]
    assert lite.http.delete("/connectors", params={"name": "new"}).status_code == 404
