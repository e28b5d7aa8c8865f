"""Readings with a wrong time are set aside tag by tag, and can be seen and restored."""

from types import SimpleNamespace

import pytest

from nowlab_storage import clock
from nowlab_storage.historian import expiry, misdated
from tests.connectors.test_gateways import event, kepware
from tests.support.process import SETTINGS, START, at
from tests.support.site import codes

LEAD = 70 / 60  # minutes


class Gateways:
    """Senders to the asset `column`, and a server whose clock the test sets."""

    def __init__(self, site, way):
        self.site, self.way, self.minute = site, way, 0

    def time_ns(self):
        return round((START.timestamp() + 60 * self.minute) * 1e6) * 1000

    def send(self, minute, lead=0, **values):
        """Returns the estimate of the sensor `s`."""
        self.minute, stamp = minute, minute + lead
        if self.way == "events":
            answer = kepware(self.site, *(event(*one, 60 * stamp) for one in values.items()))
        else:
            body = {"asset": "column", "time": at(stamp), "values": values}
            answer = self.site.call("POST", "/predict", body)
        return next(one for one in answer["predictions"] if one["sensor"] == "s")

    def history(self, tag):
        """Each value, with the time at which it first stands."""
        samples = self.site.get("/assets/column/samples")["samples"][::-1]
        found = {one["values"][tag]: one["time"] for one in samples}
        return {value: time for value, time in found.items() if value is not None}

    def aside(self, path="/assets/column", **query):
        listed = self.site.get(f"{path}/misdated", **query)["misdated"]
        return [{k: v for k, v in one["values"].items() if v is not None} for one in listed]

    def restore(self, shift, **query):
        return self.site.call("POST", "/assets/column/misdated/restore", shift=shift, **query)


@pytest.fixture(params=["predict", "events"])
def plant(request, site, monkeypatch):
    site.put(asset="column", inputs=["A", "B"])
    site.put("other", asset="column", inputs=["A"])
    plant = Gateways(site, request.param)
    monkeypatch.setattr(clock, "time", SimpleNamespace(time_ns=plant.time_ns))
    return plant


def run_both(plant, minutes, lead):
    for minute in minutes:
        answer = plant.send(minute, A=minute)
        plant.send(minute, lead, B=minute)
    return answer


@pytest.mark.parametrize("lead", [LEAD, 3])
def test_one_gateway_does_not_displace_the_tags_of_a_fast_one(plant, lead):
    answer = run_both(plant, range(8), lead)

    assert plant.history("A") == {minute: at(minute) for minute in range(8)}
    assert plant.history("B") == {minute: at(minute + lead) for minute in range(8)}
    assert plant.aside() == []
    [reason] = [one for one in answer["reasons"] if one["code"] == "clock_ahead"]
    assert reason["message"].startswith("B is stamped")
    [*_, neighbour] = plant.site.get("/sensors/other/estimates", end=at(7))["estimates"]
    assert "clock_ahead" not in codes(neighbour)


def test_a_clock_that_is_put_right_sets_only_its_own_tags_aside_and_they_can_be_restored(plant):
    run_both(plant, range(3), 0)
    run_both(plant, range(3, 7), 3)
    answer = run_both(plant, range(7, 10), 0)

    assert plant.history("A") == {minute: at(minute) for minute in range(10)}
    assert plant.history("B") == {minute: at(minute) for minute in (0, 1, 2, 7, 8, 9)}
    assert plant.aside() == [{"B": minute} for minute in range(3, 7)]
    assert plant.aside("/sensors/other") == []
    assert "clock_ahead" not in codes(answer)
    assert plant.site.counts()["samples"] == 10
    assert plant.site.get("/overview")["sensors"][0]["clock_ahead"] is None

    assert plant.restore("-3min") == {"restored": 4, "left": 0}
    assert plant.history("B") == {minute: at(minute) for minute in range(10)}
    assert plant.aside() == []
    assert plant.restore("-3min")["restored"] == 0
    assert plant.site.audited("samples.restored")[0]["detail"]["shift"] == "-3min"


def test_a_live_reading_is_not_merged_away_by_a_misdated_one_of_its_scan(plant):
    plant.send(0, 2.005, B=1)
    plant.send(2, B=2)
    assert (plant.history("B"), plant.aside()) == ({2: at(2)}, [{"B": 1}])


def test_the_readings_of_a_stuck_clock_are_kept_once_and_restored_to_when_they_came(plant):
    for minute in (0, 1, 2, 2, 3):
        plant.send(minute, -minute, A=minute, B=7)

    assert plant.aside() == [{"A": 1}, {"A": 2}, {"A": 3}]
    assert plant.aside(start=at(2), limit=1) == [{"A": 2}]
    assert plant.site.get("/assets/column/misdated", limit=2)["next"] == at(3)
    lines = plant.site.http.get("/sensors/s/misdated?format=csv&limit=1").text.splitlines()
    assert (lines[0], len(lines)) == ("time,arrived,cause,batch,A,B", 4)
    assert plant.restore("0") == plant.restore("1d") == {"restored": 0, "left": 3}
    for none in ({"tag": "B"}, {"cause": "ahead"}):
        assert plant.restore("arrival", **none) == {"restored": 0, "left": 0}

    assert plant.restore("arrival", end=at(2)) == {"restored": 2, "left": 0}
    assert plant.history("A") == {minute: at(minute) for minute in range(3)}
    assert plant.aside() == [{"A": 3}]


def test_setting_aside_that_is_cut_off_loses_nothing_and_is_completed(plant, monkeypatch):
    for minute in range(6):
        plant.send(minute, 60, B=minute)
    monkeypatch.setattr(expiry, "ROWS_A_TRANSACTION", 2)
    add = misdated.add

    def cut_off(connection, asset, samples):
        add(connection, asset, samples)
        assert samples[0].readings != {1: 2}

    with monkeypatch.context() as patch:
        patch.setattr(misdated, "add", cut_off)
        with pytest.raises(AssertionError):
            plant.send(6, B=6)
    assert (len(plant.aside()), len(plant.history("B"))) == (2, 4)

    plant.send(6, B=6)
    assert plant.aside() == [{"B": minute} for minute in range(6)]
    assert plant.history("B") == {6: at(6)}


def test_an_import_that_reaches_into_the_future_gives_way_tag_by_tag(plant):
    content = "time,A,B\n" + "".join(f"{at(minute)},{minute},{minute}\n" for minute in (5, 6))
    plant.site.http.post("/assets/column/import", content=content).raise_for_status()
    plant.send(1, A=1)
    assert plant.aside() == [{"A": 5}, {"A": 6}]
    assert plant.history("B") == {5: at(5), 6: at(6)}


def test_the_events_of_an_unset_clock_are_kept_and_restored_with_their_spacing(site, monkeypatch):
    site.put(asset="column", inputs=["A", {"name": "grade", "kind": "category"}])
    plant = Gateways(site, "events")
    monkeypatch.setattr(clock, "time", SimpleNamespace(time_ns=plant.time_ns))
    items = [event("A", 1, t=60_000), event("A", 2, t=120_000), event("grade", "W", t=120_000)]

    for plant.minute in (5, 6):
        assert kepware(site, *items, event("A", 3, t="soon"))["outcomes"] == {"rejected": 4}

    assert plant.aside() == [{"A": 1}, {"A": 2, "grade": "W"}]
    assert plant.restore("arrival") == {"restored": 3, "left": 0}
    assert plant.history("A") == {1: at(4), 2: at(5)}


def test_misdated_readings_go_with_a_sensor_that_moves(site):
    site.call("PUT", "/assets/column", {"tags": ["other", "FI102"]})
    site.put()
    for value in (1, 2):
        site.post("/samples", samples=[{"time": at(0), "values": {"TI101": value}}])

    site.call("PUT", "/sensors/s", SETTINGS | {"asset": "column"})

    [kept] = site.get("/assets/column/misdated")["misdated"]
    assert kept["values"] == {"other": None, "FI102": None, "TI101": 2, "PI103": None}


@pytest.mark.parametrize(
    ("query", "field"),
    [({}, "shift"), ({"shift": "70"}, "shift"), ({"shift": 0, "tag": "x"}, "tag")],
)
def test_an_unclear_restore_is_refused(site, query, field):
    site.put()
    response = site.http.post("/sensors/s/misdated/restore", params=query)
    assert (response.status_code, response.json()["field"]) == (422, field)
