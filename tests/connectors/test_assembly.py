"""Whatever the order and the repeats, samples are those that a plain reading of events gives."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nowlab.messages.events import Delivery, TagEvent
from nowlab.services.gateways import alignment
from nowlab.services.gateways.events import EventIngest
from nowlab_storage.clock import EARLIEST, LATEST, SECOND, to_micros
from nowlab_storage.db.database import sqlite_url
from tests.support.process import START, TAGS
from tests.support.site import Site

T0 = to_micros(START)
HOLD = 6
values = st.sampled_from([1.0, 2.0, 3.0, math.nan])
names = (f"s{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    url = sqlite_url(tmp_path_factory.mktemp("assembly") / "nowlab.db")
    with Site(url) as site, pytest.MonkeyPatch.context() as patch:
        patch.setattr(alignment, "PAGE", 2)  # so that few events cross pages
        yield site, EventIngest(site.service.context)


def send(desk, name, requests):
    """Returns the stored samples, and whether any event was news."""
    site, events_desk = desk
    news = False
    for request in requests:
        events = [
            TagEvent(index, (tag,), T0 + time, value, sensor=name)
            for index, ((tag, time), value) in enumerate(request)
        ]
        report = events_desk.take("test", None, Delivery(len(events), events, []))
        news |= any(item.outcome == "stored" for item in report.items)
    with site.database.read() as connection:
        reader = site.service.context.sensor(connection, name).reader(connection)
        return reader.first(EARLIEST, LATEST, 1000), news


def in_requests(events, size):
    return [events[start : start + size] for start in range(0, len(events), size)]


def held(reports, tag, time):
    recent = [at for name, at in reports if name == tag and time - HOLD * SECOND <= at <= time]
    return reports[tag, max(recent)] if recent else math.nan


@given(
    st.dictionaries(
        st.tuples(st.sampled_from(TAGS), st.integers(0, 20).map(SECOND.__mul__)),
        values,
        min_size=8,
        max_size=25,
    ),
    st.integers(1, 6),
)
def test_order_does_not_matter(desk, reports, size):
    desk[0].put(name := next(names), hold=HOLD)
    stored, _ = send(desk, name, in_requests(list(reports.items()), size))

    times = sorted({time for _, time in reports})
    assert (stored.times - T0).tolist() == times
    wanted = [[held(reports, tag, time) for tag in TAGS] for time in times]
    np.testing.assert_array_equal(stored.values, wanted)


@given(
    st.lists(
        st.tuples(
            st.tuples(st.sampled_from(TAGS), st.integers(0, 15).map((SECOND // 5).__mul__)), values
        ),
        min_size=6,
        max_size=15,
    ),
    st.integers(1, 4),
)
def test_sending_again_changes_nothing(desk, events, size):
    desk[0].put(name := next(names), hold=1)
    first, _ = send(desk, name, in_requests(events, size))
    second, news = send(desk, name, in_requests(events[::-1], 3))

    assert not news
    np.testing.assert_array_equal(first.times, second.times)
    np.testing.assert_array_equal(first.values, second.values)
