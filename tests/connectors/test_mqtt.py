import json
import subprocess
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as fuzzing
from hypothesis import strategies as st

from nowlab.connectors.mqtt_messages import InboundMessage, handle_message
from nowlab.connectors.settings import MqttSettings
from nowlab.errors import RefusalError
from nowlab.services.gateways.events import EventIngest
from tests.connectors.mosquitto import PASSWORD, Peer
from tests.connectors.running import (
    SUMMER_SPEC,
    audited,
    connectors,
    database_away,
    newest,
    samples,
    soon,
    train_up_to_now,
)
from tests.connectors.test_payloads import anything
from tests.support.process import START, at
from tests.support.server import NOWLAB, clean_environment, wait_until
from tests.support.site import Site, codes

SAMPLES = "nowlab/s/samples"


@pytest.fixture
def peer(broker):
    with Peer(broker) as listening:
        yield listening


def settings(port, more=""):
    return f'[mqtt]\nhost = "127.0.0.1"\nport = {port}\ninterval = "200ms"\ntakeover = "4s"\n{more}'


def sample(minute):
    return {"time": at(minute), "values": {"TI101": minute}}


def stored(site):
    return [one["values"]["TI101"] for one in samples(site)]


def test_samples_and_lab_results_in_and_estimates_out(lite, broker, peer, tmp_path):
    readings = train_up_to_now(lite, **SUMMER_SPEC) | {"grade": "Summer"}
    labels = lite.counts()["labels"]
    with connectors(lite, tmp_path, settings(broker.port, 'max_age = "2s"')):
        peer.await_state("online")
        peer.send(SAMPLES, {"values": readings})
        (estimate,) = soon(lambda: peer.heard("s/estimate"))
        soon(lambda: estimate in peer.heard("s/current"))
        peer.send("nowlab/s/labels", {"time": estimate["time"], "value": estimate["value"]})
        soon(lambda: lite.counts()["labels"] == labels + 1)
        soon(lambda: codes(peer.heard("s/current")[-1]) == {"stale"})
    peer.await_state("offline")

    assert (estimate["status"], newest(lite)["grade"]) == ("good", "Summer")
    assert 0 <= estimate["off_spec"] < 0.01 and peer.heard("s/current")[-1].get("off_spec") is None
    assert estimate["value"] == lite.get("/sensors/s/estimates")["estimates"][0]["value"]
    assert estimate["unbiased"] + estimate["bias"] == pytest.approx(estimate["value"])
    assert [peer.heard("s/current")[-1][name] for name in ("value", "unbiased", "bias")] == [
        None
    ] * 3


def test_the_current_output_names_a_fast_clock_and_a_conflict_is_reported(
    lite, broker, peer, tmp_path
):
    readings = train_up_to_now(lite)
    ahead = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    with connectors(lite, tmp_path, settings(broker.port, 'max_age = "10min"')):
        peer.await_state("online")
        lite.post("/predict", values=readings)
        peer.send(SAMPLES, {"time": ahead, "values": readings})
        soon(lambda: any("clock_ahead" in codes(one) for one in peer.heard("s/current")))
        peer.send(SAMPLES, {"time": ahead, "values": {"TI101": 1}})
        (refusal,) = soon(lambda: peer.heard("refused"))

    assert {one["status"] for one in peer.heard("s/current")} == {"bad"}
    assert "already has another reading" in refusal["problems"][0]


def test_partial_samples_and_gateway_payloads_make_one_row(lite, broker, peer, tmp_path):
    topics = 'kepware_topics = ["iotgateway"]\ntelegraf_topics = ["#"]\nprefix = ["Ch."]'
    seconds = START.timestamp()
    with connectors(lite, tmp_path, settings(broker.port, topics)):
        peer.await_state("online")
        peer.send(SAMPLES, {"time": at(0), "values": {"TI101": 1}})
        peer.send("iotgateway", {"values": [{"id": "Ch.FI102", "v": 2, "t": 1000 * seconds + 5}]})
        peer.send("telegraf/host/opcua", {"fields": {"PI103": 3}, "timestamp": seconds})
        soon(lambda: newest(lite) == {"TI101": 1, "FI102": 2, "PI103": 3})
    assert (len(samples(lite)), peer.heard("refused")) == (1, [])


def test_bad_messages_are_named_and_block_nothing(lite, broker, peer, tmp_path):
    lite.put("other")
    with connectors(lite, tmp_path, settings(broker.port, 'sensors = ["s"]')):
        peer.await_state("online")
        peer.send(SAMPLES, b"\xff")
        peer.send("nowlab/other/samples", sample(0))
        peer.send(SAMPLES, {"time": at(0), "values": {"unknown": 1}})
        peer.send(SAMPLES, [sample(1), {"valus": {}}, sample(2)])
        soon(lambda: len(peer.heard("refused")) == 4)

    problems = [one["problems"][0] for one in peer.heard("refused")]
    wanted = "not JSON", "does not list", "None of its tags", "Item 1"
    assert all(words in problem for words, problem in zip(wanted, problems, strict=True))
    assert (stored(lite), samples(lite, "other")) == ([1, 2], [])
    assert sum(entry["count"] for entry in audited(lite, "connector.refused")) == 4


def test_an_old_message_never_passes_for_a_fresh_sample(lite, broker, peer, tmp_path):
    lite.put("dated")
    peer.send(SAMPLES, {"values": {"TI101": 1}}, retain=True)
    peer.send("nowlab/dated/samples", sample(3), retain=True)
    with connectors(lite, tmp_path, settings(broker.port)):
        soon(lambda: peer.heard("refused") and samples(lite, "dated"))
    peer.send(SAMPLES, {"values": {"TI101": 2}})  # the broker queues it
    with connectors(lite, tmp_path, settings(broker.port)):
        soon(lambda: len(peer.heard("refused")) >= 3)

    assert all("no time" in one["problems"][0] for one in peer.heard("refused"))
    assert (samples(lite), peer.heard("dated/estimate")) == ([], [])
    assert [one["time"] for one in samples(lite, "dated")] == [at(3)]


def test_the_broker_restarts_in_mid_stream(lite, broker, tmp_path):
    with connectors(lite, tmp_path, settings(broker.port)):
        with Peer(broker) as peer:
            peer.await_state("online")
            for minute in range(10):
                peer.send(SAMPLES, sample(minute))
        broker.stop()
        broker.start()
        with Peer(broker) as peer:
            for minute in range(10, 20):
                peer.send(SAMPLES, sample(minute))
            soon(lambda: stored(lite) == list(range(20)))
    assert audited(lite, "connector.gap", sensor="s")


def test_no_message_is_lost_while_the_database_is_away(postgres, broker, peer, tmp_path):
    with Site(postgres.new_database()) as site:
        site.put()
        with connectors(site, tmp_path, settings(broker.port)):
            soon(lambda: peer.heard("s/current"))
            with database_away(postgres, site):
                for minute in range(30):
                    peer.send(SAMPLES, sample(minute))
                peer.await_state("offline")
            soon(lambda: stored(site) == list(range(30)))
        assert "database" in audited(site, "connector.gap")[0]["message"]


def test_one_replica_answers_and_its_will_is_heard_when_it_is_killed(lite, broker, peer, tmp_path):
    (file := tmp_path / "first.toml").write_text(settings(broker.port))
    command = [*NOWLAB, "connect", file, "--data-dir", tmp_path]
    with subprocess.Popen(command, env=clean_environment()) as first, ExitStack() as later:
        try:
            wait_until(lambda: peer.heard("status") or first.poll() is not None, 240)
            later.enter_context(connectors(lite, tmp_path, settings(broker.port)))
            soon(lambda: audited(lite, "connector.standby"))
            peer.send(SAMPLES, sample(0))
            soon(lambda: peer.heard("s/estimate"))
            assert len({status["replica"] for status in peer.heard("status")}) == 1
        finally:
            first.kill()
        peer.await_state("offline")
        peer.send(SAMPLES, sample(1))
        soon(lambda: stored(lite) == [0, 1])
    assert len({status["replica"] for status in peer.heard("status")}) == 2


def with_tls(broker, certificates, folder, password, authority="server"):
    (folder / "secret").write_text(f"{password}\n")
    login = 'username = "nowlab"\npassword = {file = "secret"}'
    return settings(broker.tls_port, f"{login}\nca_file = '{certificates}/{authority}.pem'")


def test_tls_with_a_password(lite, broker, peer, certificates, tmp_path):
    with connectors(lite, tmp_path, with_tls(broker, certificates, tmp_path, PASSWORD)):
        peer.await_state("online")
        peer.send(SAMPLES, sample(1))
        assert soon(lambda: peer.heard("s/estimate"))[0]["time"] == at(1)


@pytest.mark.parametrize(
    ("password", "authority", "cause"),
    [("wrong secret", "server", "Not authorized"), (PASSWORD, "stranger", "as ca_file")],
)
def test_a_wrong_password_or_broker_is_reported(
    lite, broker, certificates, tmp_path, caplog, password, authority, cause
):
    with connectors(lite, tmp_path, with_tls(broker, certificates, tmp_path, password, authority)):
        lost = soon(lambda: audited(lite, "connector.lost"))
    assert cause in lost[0]["message"]
    assert password not in caplog.text + str(lost)


def test_a_batch_sensor_keeps_the_batch_id_and_holds_nothing(lite):
    lite.put(batch={})
    body = [sample(1) | {"batch": "A"}, {"time": at(2), "batch": "B", "values": {"FI102": 1}}]
    inbound = InboundMessage("samples", "s", json.dumps(body).encode(), fresh=False)
    handle_message(EventIngest(lite.service.context), MqttSettings(host="unused"), inbound)
    assert [(one["batch"], one["values"]["TI101"]) for one in samples(lite)] == [
        ("A", 1),
        ("B", None),
    ]


items = st.fixed_dictionaries(
    {"time": st.sampled_from([at(0), "0001-01-01T00:00", "9999-12-31T23:59-12:00"]) | anything},
    optional={"values": st.fixed_dictionaries({"TI101": anything}), "value": anything},
)
payloads = (items | st.lists(items, max_size=2) | anything).map(
    lambda one: json.dumps(one).encode()
)


@fuzzing(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["samples", "labels"]), payloads | st.binary())
def test_any_message_is_taken_or_refused(lite, kind, payload):
    desk, inbound = (
        EventIngest(lite.service.context),
        InboundMessage(kind, "s", payload, fresh=True),
    )
    with suppress(RefusalError):
        reply = handle_message(desk, MqttSettings(host="unused"), inbound)
        assert all(prediction.status == "bad" for prediction in reply.predictions)  # no model
