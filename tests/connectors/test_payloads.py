import math
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nowlab.connectors.payloads import read_kepware, read_telegraf
from nowlab.connectors.quality import is_good
from nowlab.conversion.times import OLDEST
from nowlab.errors import InvalidError
from nowlab.messages.events import GatewayOptions

PLAIN = GatewayOptions()
SECONDS = 1_700_000_000

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12)
anything = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)
times = anything | st.sampled_from(
    [SECONDS, SECONDS * 1000, 10**400, "0001-01-01T00:00+14:00", "²"]
)
qualities = anything | st.sampled_from(["OK (0x0)", "0x40", "-1", "Good", 10**400])
kepware_items = st.fixed_dictionaries(
    {"id": st.just("Ch.A") | anything}, optional={"v": anything, "q": qualities, "t": times}
)
fields = st.fixed_dictionaries({}, optional={"A": anything, "id": anything, "Quality": qualities})
metrics = st.fixed_dictionaries(
    {"fields": fields | anything, "timestamp": times},
    optional={"name": anything, "tags": fields | anything},
)


@pytest.mark.parametrize(
    ("quality", "codes", "good"),
    [
        (True, None, True),
        ("false", None, False),
        ("Good_LocalOverride", None, True),
        ("OK (0x0)", None, True),
        ("The operation succeeded. StatusGood (0x0)", None, True),
        ("Good data is not to be had. StatusBadNoData (0x809B0000)", None, False),
        ("UncertainLastUsableValue", None, False),
        (0, "opcua", True),
        ("0x40900000", "opcua", False),
        (-2147483648, "opcua", False),
        (0, "opcda", False),
        (64, "opcda", False),
        ("192", "opcda", True),
        (0x01D9, "opcda", True),  # a local override at its low limit, with a vendor's byte
        (500, "opcda", False),
        (1000, "opcda", False),
        (192, "sparkplug", True),
        (500, "sparkplug", False),
        (0, "sparkplug", False),
        (-2147483456, "sparkplug", False),
        ("STALE", None, False),
    ],
)
def test_quality(quality, codes, good):
    assert is_good(quality, codes) is good


@pytest.mark.parametrize("quality", [0, 1, 192, 192.0, "0", "0x0", None, "", "not good", [True]])
def test_quality_is_never_guessed(quality):
    with pytest.raises(InvalidError):
        is_good(quality, None)


@pytest.mark.parametrize(
    "stamp", [SECONDS, SECONDS * 10**3, SECONDS * 10**6, SECONDS * 10**9, "2023-11-14T22:13:20Z"]
)
def test_telegraf_times_in_every_unit(stamp):
    (event,) = read_telegraf({"fields": {"A": 1}, "timestamp": stamp}, PLAIN).events
    assert event.time == SECONDS * 10**6


def test_a_time_without_offset_is_rejected():
    delivery = read_telegraf({"fields": {"A": 1}, "timestamp": "2023-11-14T22:13:20"}, PLAIN)
    assert (delivery.events, delivery.rejected[0].field) == ([], "timestamp")


def test_kepware_falls_back_on_the_time_of_the_message():
    body = {"timestamp": SECONDS * 1000, "values": [{"id": "A", "v": "1.5"}]}
    (event,) = read_kepware(body, PLAIN).events
    assert (event.time, event.value) == (SECONDS * 10**6, 1.5)


def test_a_field_called_value_goes_by_its_measurement():
    body = {"name": "TI101", "fields": {"value": 1}, "timestamp": SECONDS}
    assert "TI101" in read_telegraf(body, PLAIN).events[0].names


@pytest.mark.parametrize(
    ("read", "key", "items"),
    [(read_kepware, "values", kepware_items), (read_telegraf, "metrics", metrics)],
)
@settings(max_examples=80)
@given(data=st.data())
def test_any_item_is_read_or_rejected(read, key, items, data):
    sent = data.draw(st.lists(items | anything, max_size=3))
    delivery = read({key: sent}, GatewayOptions(prefix=["Ch."]))

    assert delivery.size == len(sent)
    assert not {one.index for one in delivery.events} & {one.index for one in delivery.rejected}
    for event in delivery.events:
        assert event.names and event.time >= OLDEST and not math.isinf(event.value)


@given(anything)
def test_any_body_is_read_or_refused(body):
    for read in (read_kepware, read_telegraf):
        with suppress(InvalidError):
            assert read(body, PLAIN).size >= 0
