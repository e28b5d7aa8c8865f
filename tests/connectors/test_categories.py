"""Text and states through gateways. They are reported by exception, and may stand for weeks."""

from datetime import timedelta

import pytest

from nowlab.services.gateways import alignment, storing
from nowlab.services.ingest.retention import Retention
from tests.connectors.test_gateways import event, kepware, metric, telegraf
from tests.support.process import TAGS
from tests.support.site import Site, codes

GRADE = {"name": "grade", "kind": "category"}
GRADED = {"inputs": ["TI101", GRADE]}
DAY = 86400


def column(site, tag="grade", path="/sensors/s"):
    return [one["values"][tag] for one in site.get(f"{path}/samples")["samples"]]


def test_text_is_a_reading_only_for_a_category_and_only_if_it_is_good(site):
    site.put(**GRADED)
    site.put("other", inputs=["grade"])
    kepware(site, event("grade", " Summer "), event("TI101", "Shutdown"))
    telegraf(
        site,
        metric("grade", "WINTER", 1),
        metric("grade", "WINTER", 2, "Bad (0x80000000)"),
        node := metric("grade", "summer", 3),
    )
    assert telegraf(site, node)["outcomes"] == {"unchanged": 1}
    sent = ["2", "I/O Timeout", "x" * 101, 1e300, ["A"], "a\0b"]
    kepware(site, *(event("grade", one, 7200 + at) for at, one in enumerate(sent)))
    kepware(site, event("grade", "SPRING", 7300, q=False))

    assert column(site) == ["Summer", "WINTER", None, "Summer", 2, *[None] * 6]
    assert column(site, path="/sensors/other")[:5] == [None, None, None, None, 2]
    assert set(column(site, "TI101")) == {None}


def test_a_backfill_in_pieces_keeps_its_texts(quick, monkeypatch):
    monkeypatch.setattr(storing, "CELLS_A_COMMIT", 10)
    quick.put(**GRADED)
    names = [f"lot {number}" for number in range(12)]
    kepware(quick, *(event("grade", name, at) for at, name in enumerate(names)))
    assert column(quick) == names


def test_a_grade_outlives_the_general_hold_a_restart_and_retention(database_url):
    with Site(database_url) as site:
        site.put(**GRADED, hold="5min")
        kepware(site, event("grade", "SUMMER"), *(event("TI101", 1, 600 * at) for at in range(9)))
        kepware(site, *(event("TI101", 1, 30 * DAY + at) for at in range(2)))
        Retention(site.database, timedelta(seconds=0.5)).sweep()
    with Site(database_url) as site:
        kepware(site, event("TI101", 1, 60 * DAY))
        assert set(column(site)) == {"SUMMER"}


@pytest.mark.parametrize(
    ("settings", "stands"),
    [
        ({"running": "X == 1"}, True),
        ({"running": "X != 'STOP'"}, True),
        ({"analysers": ["X"]}, True),
        ({"target": {"name": "y", "grade": "X", "spec": {"1": [0, 1]}}}, True),
        ({"inputs": [{"name": "f", "formula": "TI101 if X == 1 else 0"}]}, True),
        ({"inputs": [{"name": "f", "formula": "TI101 / X"}], "running": "X != 0"}, False),
        ({"running": "X > 0"}, False),
        ({"running": {"tag": "X", "above": 0}}, False),
        ({"inputs": ["TI101", "X"], "running": "X == 1"}, False),
        ({"inputs": ["TI101", {"name": "X", "kind": "category", "hold": "1d"}]}, False),
        ({"analysers": [{"name": "X", "hold": "1d"}]}, False),
    ],
)
def test_states_and_analysers_stand_and_measurements_expire(quick, settings, stands):
    quick.put(**settings, hold="5min")
    kepware(quick, event("X", 1), event("TI101", 1, 299), event("TI101", 1, 2 * DAY))
    assert column(quick, "X") == [1, 1, 1 if stands else None]


@pytest.mark.parametrize("meanwhile", [["TI101"], ["TI101", GRADE | {"hold": "1h"}]])
def test_a_grade_stops_standing_when_it_is_dropped_or_given_a_hold(quick, meanwhile):
    quick.put(**GRADED)
    kepware(quick, event("grade", "SUMMER"))
    quick.put(inputs=meanwhile)
    kepware(quick, event("TI101", 1, DAY))
    quick.put(**GRADED)
    kepware(quick, event("TI101", 1, 2 * DAY))
    assert column(quick) == ["SUMMER", None, None]


@pytest.mark.parametrize("live", [[], [event("TI101", 1, 100)]])
def test_a_grade_stamped_long_ago_reaches_the_present_in_bounded_work(quick, monkeypatch, live):
    monkeypatch.setattr(alignment, "MAX_CARRIED", 3)
    quick.put(**GRADED)
    kepware(quick, *(event("TI101", 1, at) for at in range(100)))
    kepware(quick, event("grade", "SUMMER", 0), *live)
    kepware(quick, event("TI101", 1, 101))
    assert column(quick) == ["SUMMER"] * 4 + [None] * 95 + ["SUMMER"] * (2 + len(live))


def test_a_clash_of_two_grades_ends(quick):
    quick.put(**GRADED)
    for at, unit in enumerate("ABA"):
        kepware(quick, event(f"{unit}.grade", unit, 10 * at), prefix=["A.", "B."])
    kepware(quick, event("A.grade", "A", DAY), prefix="A.")
    assert column(quick)[-2:] == [None, "A"]


def test_a_standing_grade_keeps_no_dead_feed_alive(quick):
    settings = {"inputs": [*TAGS, GRADE], "running": "pump == 1", "method": "linear"}
    quick.put(**settings)
    states = {"grade": "SUMMER", "pump": 1}
    samples = [one | {"values": one["values"] | states} for one in quick.process.samples(0, 300)]
    quick.post("/samples", samples=samples)
    quick.post("/labels", labels=quick.process.labels(0, 300))
    quick.finish_jobs()
    values = quick.process.sample(300)["values"] | states
    (live,) = kepware(quick, *(event(tag, values[tag], 18000) for tag in values))["predictions"]

    (dead,) = kepware(quick, event("grade", "SUMMER", 18000 + 3601))["predictions"]

    assert live["status"] == "good"
    assert (dead["status"], dead["value"]) == ("bad", None), codes(dead)


def test_removing_a_grades_report_does_not_bring_the_one_before_back(quick):
    quick.put(**GRADED)
    kepware(quick, event("grade", "SUMMER"), event("TI101", 1), event("grade", "WINTER", 60))
    changed = quick.get("/sensors/s/samples")["samples"][-1]["time"]
    quick.call("DELETE", "/sensors/s/samples", start=changed, end=changed)
    kepware(quick, event("TI101", 2, 120))
    assert column(quick) == ["SUMMER", None]
