"""What a host makes of an edge node's messages."""

import base64
import gzip
import math
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nowlab.connectors.sparkplug import edge_node, messages
from nowlab.connectors.sparkplug.edge_node import KINDS, EdgeNode
from nowlab.connectors.sparkplug.messages import Topic
from nowlab.connectors.sparkplug.schema import DataType
from nowlab.connectors.sparkplug.source import RebirthLimit
from nowlab.limits import MAX_BODY_BYTES
from tests.connectors.edge import NODE, bd_seq, metric, payload

# An NBIRTH as Eclipse Tahu's JavaScript library (sparkplug-payload 1.0.3) encodes it.
TAHU_BIRTH = base64.b64decode(
    "CIDQlf+8MRILCgViZFNlcSAIWAMSDgoCaTgQASABUOn///8PEg0KA2kxNiACUNCV/v8PEg0KA2kzMiADUPv///8PEhIK"
    "A2k2NCAEWPn//////////wESDQoDdTMyIAdYgNCs8w4SCgoBZiAJZQAAwD8SIAoBZCAKShAKB1F1YWxpdHkSBQgDGMAB"
    "aWZmZmZm5mJAEggKAm9uIAtwARINCgR0ZXh0IAx6AzIuNRIkCgVzdGFsZSAKShAKB1F1YWxpdHkSBQgDGPQDaQAAAAAA"
    "APA/EgoKBG5vbmUgCjgBEhkKA29sZBiAgLq7yC4gCigBaQAAAAAAABBAEhkKBXRhYmxlIBCKAQ0IARIBYRgDIgQKAggB"
    "EiQKBHB1bXAgE5IBGRIPCgVzcGVlZCACUP7///8PIgRQdW1wKAAYAA=="
)


class Watched(EdgeNode):
    """Born with the device `Unit`, whose `A` and `B` have the aliases 1 and 2."""

    def __init__(self):
        self.notes = []
        super().__init__(NODE, lambda _action, message: self.notes.append(message))
        self.hear("NBIRTH", 0, bd_seq(7))
        self.hear("DBIRTH", 1, metric("A", 1, alias=1), metric("B", 2, alias=2))

    def hear(self, kind, seq, *metrics, clock=0, device="Unit"):
        self.take(kind, payload(*metrics, seq=seq), clock, device)

    def take(self, kind, content, clock=0, device="Unit"):
        self.receive(Topic(NODE, kind, device * kind.startswith("D")), content, clock)

    def readings(self, under=f"{NODE}/Unit/"):
        return {
            id.removeprefix(under): state.value
            for id, state in self.metrics().items()
            if id.startswith(under) and not math.isnan(state.value)
        }


@pytest.fixture
def node():
    return Watched()


def packed(body):
    return payload(uuid=b"SPBV1.0_COMPRESSED", body=body)


@pytest.mark.parametrize("pack", [None, zlib.compress, gzip.compress])
def test_a_birth_from_the_reference_library(node, pack):
    node.take("NBIRTH", packed(pack(TAHU_BIRTH)) if pack else TAHU_BIRTH)
    integers = {"bdSeq": 3, "i8": -23, "i16": -30000, "i32": -5, "i64": -7, "u32": 4e9}
    others = {"f": 1.5, "d": 151.2, "on": 1, "text": 2.5, "pump/speed": -2}
    assert node.readings(f"{NODE}/") == integers | others
    assert node.past == [(f"{NODE}/old", 1_600_000_000 * 10**6, 4, None)]
    assert node.metrics()[f"{NODE}/table"].no_number


@pytest.mark.parametrize(
    ("datatype", "sent", "reading"),
    [
        (DataType.INT8, {"int_value": 233}, -23),
        (DataType.INT16, {"int_value": 2**16 - 1}, -1),
        (DataType.INT16, {"int_value": 2**15 - 1}, 2**15 - 1),
        (DataType.INT32, {"int_value": 2**31}, -(2**31)),
        (DataType.INT32, {"long_value": 2**64 - 5}, -5),
        (DataType.UINT32, {"int_value": 2**32 - 1}, 2**32 - 1),
        (DataType.UINT64, {"long_value": 2**63}, 2**63),
        (DataType.INT8, {"int_value": 300}, None),
        (DataType.UINT16, {"int_value": 2**32 - 1}, None),
        (DataType.FLOAT, {"int_value": 2**32 - 1}, None),
        (DataType.FLOAT, {"float_value": math.inf}, None),
        (DataType.DATE_TIME, {"long_value": 5}, None),
        (DataType.DOUBLE, {}, None),
        (DataType.DOUBLE, {"double_value": 0, "is_null": True}, None),
        (DataType.DOUBLE, {"double_value": 0, "quality": 192}, 0),
        (DataType.DOUBLE, {"double_value": 1, "quality": 500}, None),
        (DataType.DOUBLE, {"double_value": 1, "quality": 0}, None),
        (DataType.DOUBLE, {"double_value": 1, "quality": -2147483133}, None),
    ],
)
def test_data_is_read_by_the_type_in_the_birth(node, datatype, sent, reading):
    node.hear("DBIRTH", 2, metric("A", alias=0, datatype=datatype, int_value=1))
    node.hear("DDATA", 3, metric(alias=0, **sent))
    assert node.readings().get("A") == reading


@pytest.mark.parametrize(
    ("sent", "text"),
    [
        ({}, "WINTER"),
        ({"datatype": DataType.TEXT}, "WINTER"),
        ({"quality": 500}, None),
        ({"is_null": True}, None),
        ({"timestamp": 1000}, None),
        ({"is_historical": True}, "SUMMER"),
    ],
)
def test_words_are_kept_by_the_rules_for_numbers(node, sent, text):
    node.hear("DBIRTH", 2, metric("A", alias=0, datatype=DataType.STRING, string_value=b"SUMMER"))
    node.hear("DDATA", 3, metric(alias=0, string_value=b"WINTER", **sent))
    assert node.metrics()[f"{NODE}/Unit/A"].text == text
    assert [one.text for one in node.past] == ["WINTER"] * ("is_historical" in sent)


def test_a_templates_members_follow_its_quality_and_its_historical_flag(node):
    node.hear("DBIRTH", 2, metric("P", alias=5, members=[metric("x", 1), metric("y", 2)]))
    node.hear("DDATA", 3, metric(alias=5, members=[metric("x", 3)]))
    node.hear("DDATA", 4, metric(alias=5, members=[metric("x", 9)], is_historical=True))
    assert (node.readings(), node.past[-1].value) == ({"P/x": 3, "P/y": 2}, 9)
    node.hear("DDATA", 5, metric(alias=5, members=[], quality=0))
    assert node.readings() == {}


def test_sequence_numbers_wrap_and_a_message_may_come_twice(node):
    for count in range(2, 600):
        content = payload(metric(value=count, alias=1), seq=count % 256)
        for _ in range(2):
            node.take("DDATA", content, clock=count)
    assert (node.readings(), node.wants_birth, node.notes) == ({"A": 599, "B": 2}, False, [])


def test_a_message_that_is_overtaken_takes_its_place(node):
    node.hear("DDATA", 3, metric(value=30, alias=1))
    node.hear("DDATA", 2, metric(value=20, alias=1), metric(value=5, alias=2), clock=1)
    node.expire(100)
    assert (node.readings(), node.wants_birth) == ({"A": 30, "B": 5}, False)


def test_a_missed_message_ends_all_readings_until_a_birth(node):
    node.hear("DDATA", 3, metric(value=30, alias=1), metric(value=1, alias=1, is_historical=True))
    node.hear("DDATA", 4, metric(value=40, alias=1), clock=edge_node.REORDER_SECONDS)
    assert (node.readings(), node.wants_birth, node.lost_past) == ({}, True, 1)
    assert "missed" in node.notes[0]


def test_a_fast_node_cannot_count_round_into_its_own_gap(node):
    for count in range(3, 300):
        node.hear("DDATA", count % 256, metric(value=count, alias=1))
    assert node.readings() == {}


def test_a_rebirth_leaves_no_gap_and_renews_aliases_and_devices(node):
    node.hear("DBIRTH", 2, metric("C", 3), device="Gone")
    node.hear("NBIRTH", 0, bd_seq(7))
    assert node.readings() == {"A": 1, "B": 2}
    node.hear("DBIRTH", 1, metric("B", 2, alias=1))
    node.hear("DDATA", 2, metric(value=9, alias=1), clock=edge_node.REORDER_SECONDS)
    assert node.readings(f"{NODE}/") == {"bdSeq": 7, "Unit/B": 9}


@pytest.mark.parametrize(
    ("kind", "seq", "sent"),
    [("NDEATH", None, [bd_seq(7)]), ("NDEATH", None, []), ("DDEATH", 2, [])],
)
def test_a_death_ends_the_readings_and_later_data_asks_for_a_birth(node, kind, seq, sent):
    node.hear(kind, seq, *sent)
    assert (node.readings(), node.wants_birth) == ({}, False)
    node.hear("DDATA", 3, metric("A", 5))
    assert (node.readings(), node.wants_birth) == ({}, True)


def test_a_new_session_has_no_device_before_its_birth(node):
    node.hear("NBIRTH", 0, bd_seq(8))
    assert node.readings() == {}


@pytest.mark.parametrize("lives", [True, False])
def test_the_death_of_another_session_counts_only_if_the_node_stays_silent(node, lives):
    node.hear("NDEATH", None, bd_seq(6))
    assert (node.readings(), node.wants_birth) == ({"A": 1, "B": 2}, True)
    if lives:
        node.hear("DDATA", 2, metric(value=5, alias=1))
    node.expire(edge_node.ANSWER_SECONDS)
    assert bool(node.readings()) is lives


def test_an_old_value_that_is_not_marked_historical_is_no_reading(node):
    node.hear("DDATA", 2, metric(value=5, alias=1, timestamp=1_600_000_000_000))
    assert (node.readings(), node.wants_birth) == ({"B": 2}, True)


def stamped(node, stamps, rebirths):
    """Sends a value each second, stamped at so many seconds after the birth. Lists the readings."""
    born, found = 1_700_000_000_000, []
    for clock, stamp in enumerate(stamps):
        if clock == 0 or (rebirths and node.wants_birth):
            node.hear("NBIRTH", 0, bd_seq(7), clock=clock)
            present = metric("A", -1, alias=1, timestamp=born + 1000 * clock)
            node.hear("DBIRTH", 1, present, clock=clock)
            seq = 1
        data = metric(value=clock, alias=1, timestamp=born + round(1000 * stamp))
        node.hear("DDATA", seq := seq + 1, data, clock=clock)
        found.append(node.readings().get("A"))
    return found


@pytest.mark.parametrize("rebirths", [True, False])
@pytest.mark.parametrize("behind", [90, 7200, 10**9])
def test_a_device_whose_clock_is_behind_its_birth_is_read_once_the_lag_is_steady(
    node, behind, rebirths
):
    stamps = [clock - behind + clock % 3 * 0.4 for clock in range(20)]
    assert stamped(node, stamps, rebirths) == [None] * 3 + list(range(3, 20))
    notes = len(node.notes)
    assert stamped(node, stamps, rebirths) == list(range(20))  # a later birth changes nothing
    assert len(node.notes) == notes


@pytest.mark.parametrize("lags", [[0] * 5 + [3600] * 7, [0] * 4 + [-3600] + [0] * 7])
def test_a_clock_that_is_set_back_or_has_jumped_ahead_needs_no_rebirth(node, lags):
    stamps = [clock - lag for clock, lag in enumerate(lags)]
    assert stamped(node, stamps, False) == [0, 1, 2, 3, 4, None, None, None, 8, 9, 10, 11]


@pytest.mark.parametrize("speed", [0, 2, 60])
def test_a_replay_of_stored_values_is_not_taken_for_a_late_clock(node, speed):
    assert stamped(node, [speed * clock - 3600 for clock in range(30)], True) == [None] * 30


def test_a_name_that_the_birth_lacks_spoils_no_other_metric(node):
    node.hear("DDATA", 2, metric("new", 1), metric("A", 5))
    assert (node.readings(), node.wants_birth) == ({"A": 5, "B": 2}, True)


def test_an_alias_that_two_metrics_share_is_never_guessed(node):
    node.hear("DBIRTH", 2, metric("A", 1, alias=0), metric("B", 2, alias=0))
    node.hear("DDATA", 3, metric(value=5, alias=0))
    assert (node.readings(), node.wants_birth) == ({}, True)


UNUSABLE = {
    "not a Sparkplug B payload": lambda: b'{"A": 5}',
    "alias 9": lambda: payload(metric(value=5, alias=9), seq=2),
    "neither DEFLATE": lambda: packed(b"plain"),
    "cut short": lambda: packed(zlib.compress(payload(metric("A", 5), seq=2))[:-6]),
    "16 MiB": lambda: packed(zlib.compress(bytes(2 * MAX_BODY_BYTES), 1)),
    "5 metrics": lambda: payload(*[metric("A", 5)] * 6, seq=2),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_an_unusable_message_is_named_and_ends_the_readings(node, monkeypatch, cause):
    monkeypatch.setattr(messages, "MAX_METRICS", 5)
    node.take("DDATA", UNUSABLE[cause]())
    assert (node.readings(), node.wants_birth) == ({}, True)
    assert cause in node.notes[0]


def test_the_members_of_a_bad_template_count_towards_the_limit(node, monkeypatch):
    monkeypatch.setattr(messages, "MAX_METRICS", 5)
    node.hear("DBIRTH", 2, metric("P", alias=5, members=[metric("x", 1), metric("y", 2)]))
    node.hear("DDATA", 3, *[metric(alias=5, is_null=True, is_historical=True)] * 3)
    assert (node.past, "5 metrics" in node.notes[0]) == ([], True)


def mutated(place, byte):
    return TAHU_BIRTH[:place] + bytes([byte]) + TAHU_BIRTH[place + 1 :]


damaged = st.builds(mutated, st.integers(0, len(TAHU_BIRTH)), st.integers(0, 255))


@settings(max_examples=100)
@given(st.lists(st.tuples(st.sampled_from(KINDS), damaged | st.binary()), max_size=4))
def test_any_messages_leave_finite_readings_or_none(sent):
    node = Watched()
    for kind, content in sent:
        node.take(kind, content)
    assert all(map(math.isfinite, node.readings("").values()))


def test_requests_for_a_rebirth_back_off_and_recover():
    limit = RebirthLimit()
    assert [at for at in range(200) if limit.allows(at)] == [0, 5, 15, 35, 75, 135, 195]
    assert [at for at in range(400, 410) if limit.allows(at)] == [400, 405]
