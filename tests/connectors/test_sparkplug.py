"""Sparkplug B through a real broker."""

import json
import socket
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from sqlalchemy import select

from nowlab.connectors import sampling
from nowlab.connectors.mqtt_session import BrokerClient
from nowlab.connectors.output_fields import OUTPUT_NUMBERS
from nowlab.connectors.sparkplug import edge_node, source
from nowlab.connectors.sparkplug.publisher import SparkplugPublisher
from nowlab.connectors.sparkplug.schema import DataType
from nowlab.services.gateways.events import EventIngest
from nowlab_storage.db.tables import estimates
from tests.connectors.edge import Edge, Host, bd_seq, metric, payload
from tests.connectors.mosquitto import Peer
from tests.connectors.running import (
    SUMMER_SPEC,
    audited,
    connectors,
    newest,
    samples,
    soon,
    train_up_to_now,
)
from tests.support.process import TAGS

READINGS = dict(zip(TAGS, (150.0, 40.0, 5.0), strict=True))
NOTHING = dict.fromkeys(TAGS)
SOURCE = 'sources = ["Plant/Edge"]\nprefix = ["Plant/Edge/Unit/"]\n'
PUBLISHER = 'publish_as = "Plant/nowlab"\n'
REBIRTH = metric("Node Control/Rebirth", datatype=DataType.BOOLEAN, boolean_value=True)
STATE = "spBv1.0/STATE/nowlab"
FROM_NODE = "NBIRTH", "DBIRTH", "DDATA", "DDEATH"


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(source, "FIRST_REBIRTH_SECONDS", 0.5)
    monkeypatch.setattr(source, "SETTLE_SECONDS", 0.5)
    monkeypatch.setattr(edge_node, "REORDER_SECONDS", 0.5)


def settings(broker, more):
    timing = 'interval = "200ms"\nmax_age = "10s"\ntakeover = "4s"'
    return f'[sparkplug]\nhost = "127.0.0.1"\nport = {broker.port}\n{timing}\n{more}'


def messages(site, action):
    return " ".join(entry["message"] for entry in audited(site, action))


def test_metrics_in_and_estimates_out_with_their_quality(lite, broker, tmp_path):
    readings = train_up_to_now(lite, **SUMMER_SPEC) | {"grade": "Summer"}
    with Edge(broker, readings) as edge, Host(broker) as host:
        with connectors(lite, tmp_path, settings(broker, SOURCE + PUBLISHER)):
            good = soon(lambda: (one := host.shows()).get("status") == (b"good",) and one)
            edge.report("grade", "Winter")
            soon(
                lambda: host.shows()["off_spec"] == (None, 0) and newest(lite)["grade"] == "Winter"
            )
            edge.report("FI102", readings["FI102"], quality=500)
            doubtful = soon(lambda: (one := host.shows())["status"] == (b"uncertain",) and one)
            edge.crash()
            soon(lambda: host.shows()["value"] == (None, 0))
        soon(lambda: host.messages("NDEATH"))

    served = {one["time"]: one for one in lite.get("/sensors/s/estimates")["estimates"]}
    moment = datetime.fromtimestamp(good["time"][0] / 1000, UTC)
    estimate = served[moment.isoformat().replace("+00:00", "Z")]
    assert all(good[name] == (estimate[name], 192) for name in OUTPUT_NUMBERS if name != "heading")
    assert good["heading"] == (None, 0)  # the sensor serves none
    assert good["unbiased"][0] + good["bias"][0] == pytest.approx(good["value"][0])
    assert doubtful["value"][1] == 500 and b"missing" in doubtful["reasons"][0]
    assert newest(lite) == dict.fromkeys(readings)
    (request,) = edge.requests[0].metrics
    assert (request.name, request.boolean_value) == (b"Node Control/Rebirth", True)


@pytest.mark.slow
def test_a_missed_message_blanks_the_inputs_until_the_rebirth(lite, broker, tmp_path):
    lite.put(scan="50ms")
    with Edge(broker, READINGS) as edge, connectors(lite, tmp_path, settings(broker, SOURCE)):
        soon(lambda: newest(lite) == READINGS)
        edge.answers, edge.readings["TI101"], asked = False, 151.0, len(edge.requests)
        edge.lose_a_message()
        for _ in range(300):
            edge.report("FI102", 40.0)
        soon(lambda: newest(lite) == NOTHING and len(edge.requests) >= asked + 2)
        edge.answers = True
        soon(lambda: newest(lite) == edge.readings)

    assert edge.requests[asked + 1].timestamp - edge.requests[asked].timestamp >= 500
    assert "missed" in messages(lite, "connector.source")


@pytest.mark.slow
def test_historical_values_fill_a_devices_outage_and_are_never_current(lite, broker, tmp_path):
    lite.put(scan="50ms")
    with Edge(broker, READINGS) as edge, connectors(lite, tmp_path, settings(broker, SOURCE)):
        soon(lambda: newest(lite) == READINGS)
        edge.say("DDEATH")
        soon(lambda: newest(lite) == NOTHING)
        died = round(1000 * datetime.fromisoformat(samples(lite)[-1]["time"]).timestamp())
        soon(lambda: 1000 * time.time() > died + 800)
        edge.say("DBIRTH", metric("TI101", 1.0, alias=0), metric("FI102", alias=1, is_null=True))
        for tag, value, stamp in (
            ("TI101", 7, died + 100),
            ("FI102", 8, died + 500),
            ("FI102", 9, 1),
            ("FI102", 10, died + 3_600_000),
        ):
            edge.report(tag, value, is_historical=True, timestamp=stamp)
        soon(lambda: [7, 8, None] in lite.rows())
        soon(lambda: len(lite.get("/sensors/s/misdated")["misdated"]) == 2)

    rows = lite.rows()
    start = rows.index([7, None, None])
    assert rows[start - 1 : start + 3] == [[None] * 3, [7, None, None], [7, 8, None], rows[-1]]
    assert rows[-1] == [1, None, None]
    aside = lite.get("/sensors/s/misdated")["misdated"]
    assert sorted(one["values"]["FI102"] for one in aside) == [9, 10]
    assert "misdated readings" in messages(lite, "events.rejected")


@pytest.mark.slow
def test_live_samples_overtake_a_flood_of_historical_values(lite, broker, tmp_path, monkeypatch):
    take = EventIngest.take

    def slowly(*arguments):
        time.sleep(0.02)  # so that the flood outlasts several intervals on any machine
        return take(*arguments)

    monkeypatch.setattr(EventIngest, "take", slowly)
    monkeypatch.setattr(sampling, "PAST_AT_ONCE", 1)
    lite.put(scan="50ms")
    past = [
        metric(value=7, alias=0, is_historical=True, timestamp=1_700_000_000_000 + 1000 * step)
        for step in range(60)
    ]
    with Edge(broker, READINGS) as edge, connectors(lite, tmp_path, settings(broker, SOURCE)):
        soon(lambda: newest(lite) == READINGS)
        edge.say("DDATA", *past)
        soon(lambda: lite.rows().count([7, None, None]) == 60)
    with lite.database.read() as connection:
        served = select(estimates.c.time).order_by(estimates.c.served_at)
        old = [stamp < 1_700_001_000 * 10**6 for stamp in connection.scalars(served)]
    assert not all(old[old.index(True) :][:60])


@pytest.mark.slow
def test_what_cannot_be_used_is_named_and_a_retained_birth_is_not_believed(lite, broker, tmp_path):
    typo = {"name": "LI104", "address": "Plant/Edge/Unit/L1104"}
    lite.put(scan="50ms", inputs=[*TAGS, typo])
    listed = 'sources = ["Plant/Edge", "Plant/Old", "Plant/Far"]\n'
    more = listed + 'prefix = ["Plant/Edge/Unit/", "Plant/Old/"]'
    with Edge(broker, READINGS) as edge:
        edge.send("spBv1.0/Plant/NBIRTH/Old", payload(bd_seq(0), metric("TI101", 9)), retain=True)
        with connectors(lite, tmp_path, settings(broker, more)):
            soon(lambda: newest(lite).get("PI103"))
            edge.say("DDATA", metric("PI103", datatype=DataType.STRING, string_value=b"Shutdown"))
            edge.send("spBv1.0/Plant/NBIRTH/Far", payload(metric("X", 1), metric("Tags/FI102", 1)))
            wanted = "Old has sent no birth", "no metric Plant/Edge/Unit/L1104", "'Plant/Far/Tags/'"
            wanted += ("PI103 is unusable",)
            soon(lambda: all(one in messages(lite, "connector.problem") for one in wanted))
    assert {row[0] for row in lite.rows()} == {150}


@pytest.mark.slow
def test_after_a_brokers_restart_both_sides_are_born_again(lite, broker, tmp_path, monkeypatch):
    failed = []
    monkeypatch.setattr(SparkplugPublisher, "open_gap", lambda _, cause: failed.append(cause))
    lite.put(scan="50ms")
    with connectors(lite, tmp_path, settings(broker, SOURCE + PUBLISHER)):
        with Edge(broker, READINGS):
            soon(lambda: newest(lite) == READINGS and len(audited(lite, "connector.elected")) == 2)
            broker.stop()
            soon(lambda: newest(lite) == NOTHING)
            soon(lambda: len(failed) >= 3)
        broker.start()
        with Edge(broker, READINGS), Host(broker) as host:
            soon(lambda: newest(lite) == READINGS)
            soon(lambda: host.messages("DDATA"))
            births = len(host.messages("NBIRTH"))
            host.send("spBv1.0/Plant/NCMD/nowlab", payload(REBIRTH))
            soon(lambda: len(host.messages("NBIRTH")) > births)
    assert host.messages("NBIRTH")[-1][2].metrics[0].long_value == 1  # failed tries do not count
    assert audited(lite, "connector.gap", sensor="s")


@pytest.mark.slow
def test_the_node_keeps_the_rules_of_a_session(lite, broker, tmp_path):
    with Host(broker) as host:
        with connectors(lite, tmp_path, settings(broker, PUBLISHER)):
            soon(host.shows)
            lite.put("new")
            soon(lambda: host.shows("new"))
            lite.call("DELETE", "/sensors/new")
            soon(lambda: host.messages("DDEATH"))
            for command in (b"\xff", payload(metric("Node Control/Reboot", 1)), payload(REBIRTH)):
                host.send("spBv1.0/Plant/NCMD/nowlab", command)
            soon(lambda: len(host.messages("DBIRTH")) == 4)
        ((_, _, death),) = soon(lambda: host.messages("NDEATH"))

    heard = host.messages(*FROM_NODE)
    assert [(kind, device, content.seq) for kind, device, content in heard] == [
        ("NBIRTH", "", 0),
        ("DBIRTH", "s", 1),
        ("NBIRTH", "", 0),
        ("DBIRTH", "new", 1),
        ("DBIRTH", "s", 2),
        ("DDEATH", "new", 3),
        ("NBIRTH", "", 0),
        ("DBIRTH", "s", 1),
    ]
    for _, _, birth in host.messages("NBIRTH"):
        assert [one.name for one in birth.metrics] == [b"bdSeq", b"Node Control/Rebirth"]
        assert birth.HasField("seq")
        assert birth.metrics[0].long_value == death.metrics[0].long_value
    assert not death.HasField("seq")
    assert (host.shows()["value"], host.shows()["reasons"]) == ((None, 0), (b"stale",))


def states(peer):
    return [json.loads(one.payload) for one in peer.received() if one.topic == STATE]


def test_the_host_says_whether_it_is_online(quick, broker, tmp_path, monkeypatch):
    clients, enter = [], BrokerClient.__aenter__
    monkeypatch.setattr(BrokerClient, "__aenter__", lambda one: clients.append(one) or enter(one))
    with Peer(broker, "spBv1.0/#") as peer:
        with connectors(quick, tmp_path, settings(broker, SOURCE)):
            soon(lambda: states(peer))
            for other in (b"[]", {"online": False, "timestamp": 1}):
                peer.send(STATE, other)
            soon(lambda: len(states(peer)) == 4)
            clients[0]._client.socket().shutdown(socket.SHUT_RDWR)
            soon(lambda: len(states(peer)) == 6)
        soon(lambda: len(states(peer)) == 7)
    birth, _, _, again, will, second, death = states(peer)
    assert (peer.received()[0].topic, peer.received()[0].qos) == (STATE, 1)
    assert birth == again == {"online": True, "timestamp": will["timestamp"]}
    assert [one["online"] for one in (will, second, death)] == [False, True, False]
    assert birth["timestamp"] < second["timestamp"] <= death["timestamp"] <= 1000 * time.time()
    with Peer(broker, STATE) as late:
        assert soon(lambda: states(late)) == [death]


@pytest.mark.slow
def test_a_standby_asks_for_nothing_until_it_takes_over(lite, broker, tmp_path):
    lite.put(scan="50ms")
    both = settings(broker, SOURCE + PUBLISHER)
    with (
        Edge(broker, READINGS) as edge,
        Host(broker) as host,
        Peer(broker, STATE) as peer,
        ExitStack() as later,
    ):
        with connectors(lite, tmp_path, both):
            soon(lambda: newest(lite) == READINGS and host.shows())
            asked = len(edge.requests)
            later.enter_context(connectors(lite, tmp_path, both))
            soon(lambda: len(audited(lite, "connector.standby")) >= 2)
            assert (len(edge.requests), len(host.messages("NBIRTH"))) == (asked, 1)
            assert len(states(peer)) == 1
        edge.readings["TI101"] = 151.0
        edge.report("TI101", 151.0)
        soon(lambda: newest(lite) == edge.readings and len(host.messages("NBIRTH")) == 2)
        assert [one["online"] for one in states(peer)] == [True, False, True]
        lives = [kind for kind, *_ in host.messages("NBIRTH", "NDEATH")]
    assert lives == ["NBIRTH", "NDEATH", "NBIRTH"]


@pytest.mark.slow
def test_a_session_that_is_cut_leaves_its_will_and_the_next_counts_on(
    lite, broker, tmp_path, monkeypatch
):
    clients, enter = [], BrokerClient.__aenter__
    monkeypatch.setattr(BrokerClient, "__aenter__", lambda one: clients.append(one) or enter(one))
    with Host(broker) as host, connectors(lite, tmp_path, settings(broker, PUBLISHER)):
        soon(host.shows)
        clients[0]._client.socket().shutdown(socket.SHUT_RDWR)
        soon(lambda: len(host.messages("NBIRTH")) == 2)
        heard = host.messages("NBIRTH", "NDEATH")
    lives = [(kind, content.metrics[0].long_value) for kind, _, content in heard]
    assert lives == [("NBIRTH", 0), ("NDEATH", 0), ("NBIRTH", 1)]
