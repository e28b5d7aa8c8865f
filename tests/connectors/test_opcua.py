import asyncio
import itertools
import re
import sqlite3
import subprocess
from contextlib import ExitStack, closing
from datetime import datetime
from functools import partial
from pathlib import Path

import pytest
from asyncua import ua
from cryptography import x509

from nowlab.connectors import buffer
from nowlab.connectors.opcua import inputs as opcua_inputs
from nowlab.connectors.opcua import session as opcua_session
from nowlab.connectors.opcua.outputs import OutputWriter, WriteError
from nowlab.connectors.settings import OpcUaSettings
from nowlab.services.serving.outputs import no_output
from nowlab_models.reasons import Code
from tests.connectors.plc import OUTPUTS, PASSWORD, Plc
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
from tests.support.process import TAGS
from tests.support.site import Site

BAD, UNCERTAIN, GOOD = 0, 1, 2
READINGS = dict(zip(TAGS, (150.0, 40.0, 5.0), strict=True))
ROLES = ("value", "lower", "upper", "unbiased", "bias", "status", "heartbeat")
WRITING = "\n".join(f'{role} = "ns=2;s={role}"' for role in ROLES)


def settings(plc, sensor=WRITING, link="", max_age="3s"):
    return f"""
        [opcua]
        url = "{plc.url}"
        node = "nsu=urn:plant;s={{tag}}"
        interval = "200ms"
        max_age = "{max_age}"
        takeover = "4s"
        {link}
        [opcua.sensors.s]
        {sensor}
    """


@pytest.fixture(scope="module")
def shared_plc():
    with Plc() as plc:
        plc.start(READINGS)
        yield plc


@pytest.fixture
def plc(shared_plc):
    for name, value in READINGS.items():
        shared_plc.set(name, value)
    for name, variant in OUTPUTS.items():
        shared_plc.set(name, variant.Value, kind=variant.VariantType)
        shared_plc.lock(name, False)
    shared_plc.writes.clear()
    shared_plc.takes_status_codes = True
    return shared_plc


@pytest.fixture(scope="module")
def secure_plc(certificates):
    with Plc(certificates) as plc:
        plc.start(READINGS)
        yield plc


def train(site, plc, **settings):
    readings = train_up_to_now(site, **settings)
    for tag, value in readings.items():
        plc.set(tag, value)
    return readings


def after_writes(plc, name, count):
    wanted = len(plc.written(name)) + count
    soon(lambda: len(plc.written(name)) >= wanted)


def assert_stays_bad(plc):
    soon(lambda: plc["status"] == BAD and plc.data("value").StatusCode.is_bad())
    beats = len(plc.written("heartbeat"))
    after_writes(plc, "status", 2)
    assert (plc["status"], len(plc.written("heartbeat"))) == (BAD, beats)


def test_estimates_go_back_in_each_nodes_type_and_end_bad(lite, plc, tmp_path):
    train(lite, plc)
    with connectors(lite, tmp_path, settings(plc)):
        soon(lambda: plc["heartbeat"] >= 2 and plc["status"] == GOOD)

    served = lite.get("/sensors/s/estimates")["estimates"]
    # Until the first sample is estimated, the old numbers are written back with a bad code.
    usable = {
        name: data.Value.Value for name, data in plc.writes[::-1] if not data.StatusCode.is_bad()
    }
    lower, upper, value = (usable[role] for role in ("lower", "upper", "value"))
    (match, *_) = [one for one in served if one["lower"] == lower]
    assert (value, upper) == (pytest.approx(match["value"]), round(match["upper"]))
    assert (usable["unbiased"], usable["bias"]) == (match["unbiased"], match["bias"])
    assert usable["unbiased"] + usable["bias"] == pytest.approx(value)
    for name, data in plc.writes:
        assert data.Value.VariantType == OUTPUTS[name].VariantType
        assert data.SourceTimestamp is data.ServerTimestamp is None
    assert plc["status"] == BAD


def test_nothing_is_written_unless_a_node_is_named(lite, plc, tmp_path):
    lite.put(scan="50ms", inputs=["TI101", "FI102", {"name": "P", "address": "ns=2;s=PI103"}])
    with connectors(lite, tmp_path, settings(plc, 'nodes = {fi102 = "ns=2;s=TI101"}')):
        soon(lambda: len(samples(lite)) >= 3)
    assert [newest(lite)[tag] for tag in ("TI101", "FI102", "P")] == [150, 150, 5]
    assert plc.writes == []


def test_categories_are_read_as_text_and_formulas_get_their_tags(lite, plc, tmp_path):
    plc.add("product", ua.LocalizedText("Été", "fr"))
    plc.add("plain", 3)
    plc.add_enumerated("mode", 1, ["STOP", "RUN"], by_type=True)
    plc.add_enumerated("recipe", 10, ["A", "B", "C"], by_type=False)
    tags = [{"name": "step", "address": "recipe"}, {"name": "plain", "kind": "category"}]
    lite.call("PUT", "/assets/unit", {"tags": [*tags, *TAGS, "mode"]})
    inputs = [{"name": "ratio", "formula": "TI101 / FI102 + step + plain"}]
    inputs += [{"name": name, "kind": "category"} for name in ("product", "recipe")]
    lite.put(asset="unit", scan="50ms", inputs=inputs, running="mode == 'RUN'", analysers=["PI103"])
    read = READINGS | {"product": "Été", "mode": "RUN", "recipe": "B", "step": 10, "plain": 3}
    with connectors(lite, tmp_path, settings(plc, "")):
        soon(lambda: newest(lite) == read)
        plc.set("recipe", 20, kind=ua.VariantType.Int32)
        plc.set("mode", 7, kind=ua.VariantType.Int32)
        plc.set("product", ua.LocalizedText("Hiver"), ua.StatusCodes.UncertainLastUsableValue)
        soon(lambda: newest(lite) == read | {"product": None, "mode": 7, "recipe": "C", "step": 20})
    assert audited(lite, "connector.problem") == []


def test_the_status_follows_the_quality_of_the_inputs(lite, plc, tmp_path):
    readings = train(lite, plc)
    with connectors(lite, tmp_path, settings(plc)):
        soon(lambda: plc["status"] == GOOD)
        plc.set("FI102", readings["FI102"], ua.StatusCodes.UncertainLastUsableValue)
        soon(lambda: plc["status"] == UNCERTAIN and plc.data("value").StatusCode.is_uncertain())
        for tag in TAGS:
            plc.set(tag, 0.0, ua.StatusCodes.BadWaitingForInitialData)
        assert_stays_bad(plc)
        for tag in TAGS:
            plc.set(tag, readings[tag])
        soon(lambda: plc["status"] == GOOD and plc.data("value").StatusCode.is_good())


def test_a_server_that_takes_no_status_codes_has_the_status_node(lite, plc, tmp_path):
    readings = train(lite, plc, **SUMMER_SPEC)
    plc.takes_status_codes = False
    plc.add("grade", "Summer")
    plc.set("FI102", readings["FI102"], ua.StatusCodes.Bad)
    with connectors(lite, tmp_path, settings(plc, f'{WRITING}\noff_spec = "ns=2;s=off_spec"')):
        soon(lambda: plc["status"] == UNCERTAIN and plc["heartbeat"] and 0 < plc["off_spec"] < 0.01)
        plc.set("grade", "Winter")  # which has no spec
        soon(lambda: plc["off_spec"] == -1 and plc["status"] == UNCERTAIN)
    assert (plc["status"], audited(lite, "connector.problem")) == (BAD, [])
    assert plc["value"] > plc["lower"] > 0


def test_an_estimate_from_elsewhere_is_written_until_it_is_stale(lite, plc, tmp_path):
    readings = train(lite, plc)
    sensor = 'read = false\nstatus = "ns=2;s=text"\nheartbeat = "ns=2;s=flag"'
    body = {"sensor": "s", "values": readings}
    predict = partial(lite.http.post, "/predict", json=body, headers=lite.key("gateway"))
    with connectors(lite, tmp_path, settings(plc, sensor, max_age="1s")):
        soon(lambda: predict().is_success and len(plc.written("flag")) >= 2)
        assert "good" in plc.written("text")
        soon(lambda: plc["text"] == "bad")
    assert plc.written("flag")[:2] == [True, False]


def test_a_number_that_is_refused_makes_the_status_bad(lite, plc, tmp_path):
    train(lite, plc)
    plc.lock("value")
    with connectors(lite, tmp_path, settings(plc)):
        (problem,) = soon(lambda: audited(lite, "connector.problem"))
    assert "ns=2;s=value" in problem["message"]
    assert (set(plc.written("status")), plc.written("heartbeat")) == ({BAD}, [])


def test_a_heading_is_written_only_for_a_sensor_that_serves_one(lite, plc, tmp_path):
    train(lite, plc)
    with connectors(lite, tmp_path, settings(plc, f'{WRITING}\nheading = "ns=2;s=heading"')):
        (problem,) = soon(lambda: audited(lite, "connector.problem"))
        assert '"heading": true' in problem["message"] and set(plc.written("status")) == {BAD}
        stored = lite.get("/sensors/s")
        lite.put(heading=True, **{key: stored[key] for key in ("inputs", "scan", "method")})
        soon(lambda: plc["status"] == GOOD)
    assert plc["heading"] in [
        one["heading"] for one in lite.get("/sensors/s/estimates")["estimates"]
    ]


def test_the_server_restarts_while_a_tag_is_added(lite, tmp_path):
    lite.put(scan="50ms")
    with Plc() as plc:
        plc.start(READINGS)
        with connectors(lite, tmp_path, settings(plc)):
            soon(lambda: newest(lite) == READINGS)
            plc.stop()
            lite.put(scan="50ms", inputs=[*TAGS, "LI104", "LI105"])
            soon(lambda: newest(lite)["TI101"] is None)
            plc.start(READINGS | {"LI104": 7.0})
            soon(lambda: newest(lite)["LI104"] == 7)
            plc.add("LI105", 9.0)  # it was missing when the session began
            plc.set("TI101", 151.0)
            soon(lambda: (newest(lite)["TI101"], newest(lite)["LI105"]) == (151, 9))

    gap = audited(lite, "connector.gap", sensor="s")[-1]
    assert datetime.fromisoformat(gap["start"]) < datetime.fromisoformat(gap["end"])
    assert "BadNodeIdUnknown" in audited(lite, "connector.problem")[0]["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "limits",
    [{"interval": 2000}, {"keep_alive_count": 20}, {"interval": 700, "modifies": False}],
    ids=["interval", "count", "no modifying"],
)
def test_silence_is_judged_by_what_the_server_granted(lite, plc, tmp_path, monkeypatch, limits):
    """Each server grants a keep-alive of about 2 s, in place of 0.3 s."""
    monkeypatch.setattr(opcua_inputs, "KEEP_ALIVE_SECONDS", 0.3)
    monkeypatch.setattr(opcua_inputs, "LATE_SECONDS", 1)
    lite.put(scan="50ms")
    with plc.revising(**limits), connectors(lite, tmp_path, settings(plc, "")):
        soon(lambda: len(samples(lite)) > 12)  # which takes longer than one keep-alive
        (subscription,) = plc.subscriptions
        granted = subscription.data
        assert granted.RevisedPublishingInterval * granted.RevisedMaxKeepAliveCount <= 2100
        assert all(one["values"] == READINGS for one in samples(lite))
        assert audited(lite, "connector.lost") == []
        if limits == {"interval": 2000}:
            plc.stall_subscriptions()
            assert "fell silent" in soon(lambda: audited(lite, "connector.lost"))[0]["message"]


def test_between_rare_keep_alives_a_dead_subscription_hides_no_change(
    lite, plc, tmp_path, monkeypatch
):
    monkeypatch.setattr(opcua_inputs, "KEEP_ALIVE_SECONDS", 0.3)
    lite.put(scan="50ms")
    with plc.revising(keep_alive_count=3000), connectors(lite, tmp_path, settings(plc, "")):
        soon(lambda: newest(lite) == READINGS)
        plc.stall_subscriptions()
        plc.set("TI101", 151.0)
        soon(lambda: newest(lite)["TI101"] == 151)


def test_a_node_that_gives_no_reading_says_why(lite, plc, tmp_path, monkeypatch):
    causes = {
        "array": "an array",
        "words": "String value is not a number",
        "bytes": "ByteString value is not a number",
        "denied": "BadUserAccessDenied",
        "revoked": "BadUserAccessDenied",
        "broken": "BadSensorFailure",
    }
    for name, value in zip(causes, ([1.0], "Shutdown", b"12", 1.0, 1.0, 1.0), strict=True):
        plc.add(name, value)
    plc.deny_reading("denied")
    plc.set("broken", 1.0, ua.StatusCodes.BadSensorFailure)
    lite.put(scan="50ms", inputs=["TI101", *causes])

    def unexplained():
        told = [entry["message"] for entry in audited(lite, "connector.problem", sensor="s")]
        return {
            name
            for name, cause in causes.items()
            if not any(f"of {name} " in one and cause in one for one in told)
        }

    monkeypatch.setattr(opcua_inputs, "PASSING_SECONDS", 1000)
    with connectors(lite, tmp_path, settings(plc, "")):
        soon(lambda: newest(lite).get("revoked") == 1)
        plc.set("revoked", 1.0, ua.StatusCodes.BadUserAccessDenied)
        soon(lambda: unexplained() == {"broken"})
        monkeypatch.setattr(opcua_inputs, "PASSING_SECONDS", 0.1)
        soon(lambda: not unexplained() and all(newest(lite)[name] is None for name in causes))


def test_without_the_database_outputs_are_bad_and_samples_wait(postgres, plc, tmp_path):
    with Site(postgres.new_database()) as site:
        readings = train(site, plc)
        with connectors(site, tmp_path, settings(plc, max_age="1h")):
            soon(lambda: plc["status"] == GOOD)
            with database_away(postgres, site):
                plc.set("PI103", passing := readings["PI103"] + 0.001)
                soon(lambda: plc["status"] == BAD)
                beats = len(plc.written("heartbeat"))
                after_writes(plc, "status", 3)
                plc.set("PI103", readings["PI103"])
                assert len(plc.written("heartbeat")) == beats
            soon(lambda: plc["status"] == GOOD)
            soon(lambda: passing in [sample["values"]["PI103"] for sample in samples(site)])
        assert audited(site, "connector.waiting")


def test_readings_that_find_no_room_are_counted(lite, plc, tmp_path, monkeypatch):
    monkeypatch.setattr(buffer, "MAX_EVENTS", len(TAGS))
    train(lite, plc)
    with connectors(lite, tmp_path, settings(plc, max_age="1h")):
        soon(lambda: plc["status"] == GOOD)
        with closing(sqlite3.connect(lite.database.url.database)) as blocker:
            blocker.execute("BEGIN IMMEDIATE")
            soon(lambda: plc["status"] == BAD)  # said before the lease runs out
        dropped = soon(lambda: audited(lite, "connector.dropped"))
    assert dropped[0]["count"] % len(TAGS) == 0


def test_of_two_replicas_one_writes_and_the_other_takes_over(lite, plc, tmp_path):
    train(lite, plc)
    second = settings(plc, 'heartbeat = "ns=2;s=flag"')
    with ExitStack() as later:
        with connectors(lite, tmp_path, settings(plc)):
            soon(lambda: plc["heartbeat"])
            later.enter_context(connectors(lite, tmp_path, second))
            soon(lambda: audited(lite, "connector.standby"))
            after_writes(plc, "heartbeat", 4)
        after_writes(plc, "flag", 2)

    writers = [name == "flag" for name, _ in plc.writes]
    assert [writer for writer, _ in itertools.groupby(writers)] == [False, True]


MANY = {f"T{number}": float(number) for number in range(101)}
TOO_MANY, BROKEN = ua.StatusCodes.BadTooManyOperations, ua.StatusCodes.BadInternalError


@pytest.fixture(scope="module")
def many_nodes(shared_plc):
    for name, value in MANY.items():
        shared_plc.add(name, value)


def in_session(plc, work, link=None):
    link = link or OpcUaSettings(url=plc.url, sensors={"s": {}})

    async def run():
        async with opcua_session.connected(link, opcua_session.Credentials.load(link)) as session:
            return await work(session)

    return asyncio.run(run())


async def follow_many(session):
    """Returns the readings of MANY at a sample, and the faults."""
    inputs = opcua_inputs.InputSubscription(session)
    await inputs.open(1)
    await inputs.follow({f"ns=2;s={name}": {"s"} for name in MANY}, set())
    await inputs.refresh()
    return {name: inputs.reading(f"ns=2;s={name}").value for name in MANY}, inputs.faults()


@pytest.mark.parametrize(
    ("stated", "allowed", "code"),
    [
        (100, 100, TOO_MANY),
        (1, 1, TOO_MANY),
        (0, 1000, TOO_MANY),
        (0, 30, TOO_MANY),
        (None, 7, TOO_MANY),
        (500, 64, ua.StatusCodes.BadRequestTooLarge),
    ],
)
def test_requests_keep_to_the_limits_that_a_server_states_or_shows(
    plc, many_nodes, stated, allowed, code
):
    with plc.stating(stated), plc.refusing(lambda _, nodes: len(nodes) > allowed and code) as log:
        assert in_session(plc, follow_many) == (MANY, {})
    assert sum(len(nodes) for service, nodes in log.served if service == "monitor") == len(MANY)
    assert bool(log.refused) == (allowed not in (stated, 1000))
    assert len(log.refused) <= 8  # it learns the limit


def test_a_node_that_fails_whole_requests_spoils_no_other(plc, many_nodes):
    with plc.refusing(lambda _, nodes: "T7" in nodes and BROKEN):
        readings, faults = in_session(plc, follow_many)
    assert [name for name in MANY if readings[name] != MANY[name]] == ["T7"]
    assert faults == {"ns=2;s=T7": "its status is BadInternalError"}


@pytest.mark.parametrize(
    ("service", "code"),
    [
        ("monitor", ua.StatusCodes.BadTooManyMonitoredItems),
        ("subscribe", ua.StatusCodes.BadTooManySubscriptions),
    ],
)
def test_nodes_that_a_server_will_not_monitor_are_read(plc, service, code):
    async def work(session):
        inputs, found = opcua_inputs.InputSubscription(session), []
        await inputs.open(1)
        for value in (1.0, 2.0, 3.0):
            await inputs.follow({"ns=2;s=TI101": {"s"}}, set())
            plc.set("TI101", value)
            await inputs.refresh()
            found.append(inputs.reading("ns=2;s=TI101").value)
        return found

    with plc.refusing(lambda asked, _: asked == service and code) as log:
        assert (in_session(plc, work), len(log.refused)) == ([1, 2, 3], 1)


@pytest.mark.slow
@pytest.mark.parametrize("code", [BROKEN, Plc.SILENCE], ids=["refused", "unanswered"])
def test_a_sensor_with_many_tags_and_a_failing_output_stops_no_other(
    lite, plc, many_nodes, tmp_path, monkeypatch, code
):
    monkeypatch.setattr(opcua_session, "REQUEST_SECONDS", 3)
    train(lite, plc, method="linear")
    lite.put("wide", scan="50ms", inputs=list(MANY))
    wide = f'{WRITING}\n[opcua.sensors.wide]\nstatus = "ns=2;s=text"\nheartbeat = "ns=2;s=flag"'

    def refusal(service, nodes):
        return TOO_MANY if len(nodes) > 100 else (service, nodes) == ("write", ["text"]) and code

    with plc.stating(100), plc.refusing(refusal), connectors(lite, tmp_path, settings(plc, wide)):
        (problem,) = soon(lambda: audited(lite, "connector.problem", sensor="wide"))
        after_writes(plc, "heartbeat", 3)
        soon(lambda: plc["status"] == GOOD and newest(lite, "wide") == MANY)
    assert "ns=2;s=text was not written" in problem["message"]
    assert audited(lite, "connector.lost") == []


@pytest.mark.slow
def test_a_sensor_whose_node_gets_no_answer_blanks_and_delays_no_other(
    lite, plc, many_nodes, tmp_path, monkeypatch
):
    monkeypatch.setattr(opcua_session, "REQUEST_SECONDS", 2)
    train(lite, plc, method="linear")
    lite.put("other", scan="50ms", inputs=["T7", "T8"])
    both, hanging = f"{WRITING}\n[opcua.sensors.other]", {"T7"}

    def refusal(_, nodes):
        return bool(hanging & set(nodes)) and Plc.SILENCE

    def hung_reads():
        return sum(service == "read" for service, _ in log.refused)

    with plc.refusing(refusal) as log, connectors(lite, tmp_path, settings(plc, both)):
        soon(lambda: plc["status"] == GOOD)
        count, reads = len(samples(lite)), hung_reads()
        soon(lambda: hung_reads() >= reads + 2)
        assert len(samples(lite)) > count + 4  # more than one for each wait
        hanging.clear()
        soon(lambda: newest(lite, "other") == {"T7": 7, "T8": 8})
    assert audited(lite, "connector.lost") == []


def test_the_status_turns_bad_when_no_input_can_be_set_up(lite, plc, tmp_path, monkeypatch):
    monkeypatch.setattr(opcua_inputs.InputSubscription, "open", None)
    plc.set("status", GOOD, kind=ua.VariantType.Byte)
    with connectors(lite, tmp_path, settings(plc)):
        soon(lambda: plc["status"] == BAD)


def written_once(plc, nodes, **numbers):
    good = no_output("s", Code.STALE, "").model_copy(update={"status": "good"} | numbers)
    nodes = {role: f"ns=2;s={name}" for role, name in nodes.items()}
    in_session(plc, lambda session: OutputWriter(session, nodes, lambda: True).write(good))


@pytest.mark.parametrize(
    ("declared", "present", "number", "written", "status"),
    [
        ("Integer", "Int16", -7.2, (-7, "Int16"), (2, "Int16")),
        ("Integer", "SByte", 3e9, (3 * 10**9, "Int64"), (2, "SByte")),
        ("Integer", "Null", 7.0, (7, "Int32"), (2, "Int32")),
        ("UInteger", "Byte", 300.0, (300, "UInt32"), (2, "Byte")),
        ("Number", "Int32", 0.357, (0.357, "Double"), (2, "Int32")),
        ("BaseDataType", "Boolean", 0.357, (0.357, "Double"), (True, "Boolean")),
        ("Counter", "UInt32", 7.0, (7, "UInt32"), (2, "UInt32")),
        ("Enumeration", "Int32", 7.0, (7, "Int32"), (2, "Int32")),
    ],
)
def test_a_node_of_an_abstract_type_gets_one_of_its_subtypes(
    plc, declared, present, number, written, status
):
    nodes = {role: f"{role}.{declared}.{present}" for role in ("value", "status", "heartbeat")}
    for name in nodes.values():
        plc.add_typed(name, declared, present)
    written_once(plc, nodes, value=number)
    found = [plc.data(name).Value for name in nodes.values()]
    assert [(one.Value, one.VariantType.name) for one in found] == [written, status, (1, status[1])]


def test_an_abstract_node_may_take_only_one_subtype_and_not_every_number(plc):
    plc.add_typed("unsigned", "UInteger", "UInt16")
    with pytest.raises(WriteError, match="cannot hold the value"):
        written_once(plc, {"value": "unsigned", "status": "text"}, value=-1.0)
    assert (plc.data("unsigned").StatusCode.name, plc["text"]) == ("Bad", "bad")
    plc.add_typed("single", "Number", "Float", only=True)
    written_once(plc, {"value": "single", "status": "text"}, value=0.5)
    assert (plc["single"], plc["text"]) == (0.5, "good")


def secure(folder, identity, server="server"):
    return f"""
        certificate = '{folder}/client.pem'
        private_key = '{folder}/client-key.pem'
        server_certificate = '{folder}/{server}.pem'
        {identity.replace("FOLDER", str(folder))}
    """


USER_NAME = 'username = "nowlab"\npassword = {env = "PLC_PASSWORD"}'
USER_CERTIFICATE = "user_certificate = 'FOLDER/user.pem'\nuser_private_key = 'FOLDER/user-key.pem'"
ONLY_SIGNED = f'{USER_NAME}\nsecurity = "sign"\npolicy = "Aes256Sha256RsaPss"'


@pytest.mark.parametrize(
    "identity", [USER_NAME, USER_CERTIFICATE, ONLY_SIGNED], ids=["name", "certificate", "signed"]
)
def test_a_secure_session(lite, secure_plc, certificates, tmp_path, monkeypatch, identity):
    monkeypatch.setenv("PLC_PASSWORD", PASSWORD)
    secure_plc.writes.clear()
    with connectors(lite, tmp_path, settings(secure_plc, link=secure(certificates, identity))):
        soon(lambda: newest(lite) and secure_plc.writes)
        assert samples(lite)[0]["values"] == READINGS


def test_the_manuals_certificate_is_an_applications_by_part_6(secure_plc, certificates, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/reference/connectors.md").read_text()
    recipe = re.search(r"openssl req[^`]+", manual)[0]
    subprocess.run(["sh", "-c", recipe], cwd=tmp_path, check=True, capture_output=True)
    made = x509.load_pem_x509_certificate((tmp_path / "nowlab.pem").read_bytes())
    parts = {type(one.value): one.value for one in made.extensions}
    usage = parts[x509.KeyUsage]
    assert not parts[x509.BasicConstraints].ca and x509.AuthorityKeyIdentifier in parts
    assert usage.digital_signature and usage.content_commitment and usage.key_cert_sign
    assert usage.key_encipherment and usage.data_encipherment
    assert x509.ExtendedKeyUsageOID.CLIENT_AUTH in parts[x509.ExtendedKeyUsage]
    assert made.subject.get_attributes_for_oid(x509.NameOID.ORGANIZATION_NAME)
    link = OpcUaSettings(
        url=secure_plc.url,
        sensors={"s": {}},
        username="nowlab",
        password=PASSWORD,
        certificate=tmp_path / "nowlab.pem",
        private_key=tmp_path / "nowlab-key.pem",
        server_certificate=certificates / "server.pem",
    )
    (read,) = in_session(secure_plc, lambda one: one.read([ua.NodeId("TI101", 2)]), link)
    assert read.Value.Value == READINGS["TI101"]


@pytest.mark.parametrize(
    ("password", "server"), [("wrong secret", "server"), (PASSWORD, "stranger")]
)
def test_a_wrong_password_or_server_gets_no_session(
    lite, secure_plc, certificates, tmp_path, monkeypatch, caplog, password, server
):
    monkeypatch.setenv("PLC_PASSWORD", password)
    monkeypatch.setattr(opcua_session, "REQUEST_SECONDS", 2)  # a strange server never answers
    link = secure(certificates, USER_NAME, server)
    with connectors(lite, tmp_path, settings(secure_plc, link=link)):
        lost = soon(lambda: audited(lite, "connector.lost"))
    assert "No secure session" in lost[0]["message"]
    assert samples(lite) == []
    assert password not in caplog.text + str(lost)
