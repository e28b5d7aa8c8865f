"""What connectors write out, with senders whose clocks are wrong."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from nowlab.services.serving.outputs import current_outputs
from nowlab_storage import clock
from tests.connectors.test_gateways import kepware
from tests.service.test_stored_readings import scan
from tests.support.process import START, TAGS, at
from tests.support.site import codes


class Plant:
    """A trained sensor, a gateway, and a server whose clock the test sets."""

    def __init__(self, site, way):
        self.site, self.way, self.minute = site, way, 300
        self.headers = site.key("gateway")

    def time_ns(self):
        """It creeps on, so that answers have an order."""
        self.minute += 1e-7
        return int((START.timestamp() + 60 * self.minute) * 1e9)

    def send(self, row, stamped=None, now=None):
        stamped = row if stamped is None else stamped
        self.minute = max(self.minute, row if now is None else now)
        if self.way == "events":
            return kepware(self.site, *scan(self.site, row, stamped))["predictions"][0]
        return self.predict(self.site.process.sample(row) | {"time": at(stamped)})

    def predict(self, sample):
        body = {"sensor": "s", **sample}
        return self.site.http.post("/predict", json=body, headers=self.headers).json()

    def output(self):
        found = current_outputs(self.site.service.context, ["s"], timedelta(minutes=3))
        return found["s"].model_dump(mode="json")


@pytest.fixture(params=["predict", "events"])
def plant(request, site, monkeypatch):
    site.trained()
    plant = Plant(site, request.param)
    monkeypatch.setattr(clock, "time", SimpleNamespace(time_ns=plant.time_ns))
    return plant


def test_a_fast_clock_is_named_and_its_estimates_never_come_round(plant):
    plant.send(300)
    answers = [plant.send(row, row + 5) for row in (301, 302)]
    assert all(one["status"] != "good" and "clock_ahead" in codes(one) for one in answers)
    assert (plant.output()["status"], plant.output()["time"]) == ("uncertain", at(300))

    for row in range(303, 309):
        plant.send(row, row + 5)
    for plant.minute in (308, 313):
        output = plant.output()
        assert (output["status"], output["value"]) == ("bad", None)
        assert "5min ahead of the server's clock" in output["reasons"][0]["message"]


@pytest.mark.parametrize("stamped", [305, 305.5])
def test_one_sample_from_the_future_displaces_nothing(plant, stamped):
    site = plant.site
    wanted = site.post("/predict", samples=site.process.samples(300, 312), store=False)
    live = plant.send(300)
    plant.send(900, stamped, now=300)

    [glance] = site.get("/overview")["sensors"]
    assert site.counts()["samples"] == 302
    assert glance["estimate"]["time"] == site.get("/sensors/s")["last_sample"] == at(300)
    assert glance["clock_ahead"] > 240
    assert plant.output()["value"] == live["value"]

    answers = [live, *(plant.send(row) for row in range(301, 312))]
    for answer, expected in zip(answers, wanted["predictions"], strict=True):
        assert answer["value"] == pytest.approx(expected["value"])
        assert codes(answer) == codes(expected) - {"clock_ahead"}
    assert site.rows(start=at(300)) == site.process.values[300:312].tolist()
    assert site.counts()["samples"] == 312
    assert site.audited("samples.clock_ahead")
    assert site.audited("samples.displaced")


def test_samples_stay_when_it_was_the_servers_clock_that_was_slow(plant):
    for row in range(305, 310):
        plant.send(row, now=row - 5)
    plant.send(310)
    assert plant.site.rows(start=at(300)) == plant.site.process.values[305:311].tolist()
    assert plant.site.get("/sensors/s")["last_sample"] == at(310)


def test_a_retry_from_a_fast_clock_removes_nothing(plant):
    for row in range(302, 312):
        plant.send(row, now=row - 2)
    plant.send(309, now=309)
    assert plant.site.rows(start=at(300)) == plant.site.process.values[302:312].tolist()


def test_a_clock_that_was_a_little_fast_costs_few_samples_when_it_is_put_right(plant):
    for row in range(300, 340):
        plant.send(row, row + 3)
    plant.send(340)
    assert plant.site.counts()["samples"] == 336


def test_a_small_lead_is_good_at_once_and_ages_from_when_it_was_served(plant):
    answer = plant.send(300, 300.5)
    assert (plant.output()["value"], plant.output()["status"]) == (answer["value"], "good")
    plant.minute = 303.2
    assert codes(plant.output()) == {"stale"}


def test_a_slow_clock_is_named(plant):
    plant.send(300, now=420)
    [reason] = plant.output()["reasons"]
    assert reason["code"] == "stale"
    assert "2h after its time: the sender's clock" in reason["message"]


def test_an_older_sample_does_not_displace_a_newer_one(plant):
    plant.send(300)
    newest = plant.send(302)
    plant.send(300)
    assert plant.output()["value"] == newest["value"]
    plant.send(301)
    assert plant.output()["time"] == at(302)


def test_the_estimate_of_a_removed_sample_is_no_output(plant):
    plant.send(300)
    plant.send(301)
    plant.site.call("DELETE", "/sensors/s/samples", start=at(301), end=at(301))
    assert plant.output()["time"] == at(300)


def test_the_output_is_the_latest_answer_for_its_time(plant):
    def send(good):
        if plant.way == "events":
            kepware(plant.site, *(one | {"q": good} for one in scan(plant.site, 300, 300)))
        else:
            blank = {} if good else {"values": dict.fromkeys(TAGS)}
            plant.predict(plant.site.process.sample(300) | blank)
        return plant.output()["status"]

    assert [send(good) for good in (False, True, False)] == ["bad", "good", "bad"]
    assert plant.site.get("/overview")["sensors"][0]["estimate"]["status"] == "bad"


def test_a_change_of_reasons_alone_is_a_new_answer(site):
    site.put()
    for value in (1, 2):
        site.predict(0, values={"TI101": value})
    first, second = site.get("/sensors/s/estimates")["estimates"]
    assert codes(second) - codes(first) == {"clock_conflict"}


def test_an_admins_estimate_is_shown_but_is_no_output(plant):
    site = plant.site
    site.predict(300)
    assert "gateway key" in plant.output()["reasons"][0]["message"]
    live = plant.send(300)
    site.predict(300)
    trial = site.predict(310, time=at(300.1))
    assert site.get("/overview")["sensors"][0]["estimate"]["value"] == trial["value"]
    assert plant.output()["value"] == live["value"] != trial["value"]
