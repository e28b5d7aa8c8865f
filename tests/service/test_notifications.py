"""What is told, and when, by a clock that the test moves."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from sqlalchemy import update

from nowlab.services.context import ServiceContext
from nowlab.services.monitoring import overview
from nowlab.services.notifications.conditions import SiteSurvey, Trouble, survey
from nowlab.services.notifications.episodes import Subscription, advance
from nowlab.services.notifications.outbox import Outbox
from nowlab_storage.admin import episodes
from nowlab_storage.admin.episodes import Wording
from nowlab_storage.clock import SECOND, now
from nowlab_storage.db import tables, workers
from nowlab_storage.db.database import StorageUnavailableError, sqlite_url
from tests.support.process import TAGS, at
from tests.support.site import Site

CONSOLE = "http://plant.example/"
ROWS = 150


class Inbox:
    """One receiver, whose every look is ten seconds after the last."""

    def __init__(self, site, after=0, clear_after=0, **filters):
        self.database, self.context = site.database, ServiceContext(site.database)
        self.wanted = Subscription("r", after, clear_after, **filters)
        self.outbox = Outbox(site.database, "r", "replica", CONSOLE)

    def look(self, found=None):
        with self.database.write() as connection:
            workers.beat(connection, "worker")
        advance(self.database, self.wanted, found or survey(self.context), 10)

    def letters(self, found=None):
        self.look(found)
        self.outbox.deliver((got := []).append)
        return got

    def titles(self, found=None):
        return [one.title.removeprefix("[nowlab] ") for one in self.letters(found)]


@pytest.fixture
def site(tmp_path):
    with Site(sqlite_url(tmp_path / "nowlab.db")) as opened:
        yield opened


def with_tag(site, row, **values):
    return site.predict(row, values=site.process.sample(row)["values"] | values)


def silence(monkeypatch):
    monkeypatch.setattr(overview, "now", lambda: now() + 3600 * SECOND)


def bad(*numbers, quiet=0.0):
    troubles = [
        Trouble("bad", str(n), Wording("bad", "", "trend", n, f"s{n}"), quiet) for n in numbers
    ]
    return SiteSurvey(troubles, set(), {n: f"s{n}" for n in range(1, 1001)})


def test_a_stopped_plant_is_no_trouble_but_silence_and_lost_inputs_are(site, monkeypatch):
    site.trained(rows=ROWS, method="linear", running="FI102 > 5", timezone="Asia/Tokyo")
    inbox = Inbox(site)
    assert inbox.titles() == []  # nobody has asked for an estimate
    assert with_tag(site, ROWS, FI102=0)["status"] == "bad"
    assert inbox.titles() == []
    silence(monkeypatch)
    [letter] = inbox.letters()
    assert letter.title == "[nowlab] s: stale"
    assert "The plant was stopped" in letter.body and " JST." in letter.body
    monkeypatch.undo()
    site.predict(ROWS + 30, values=dict.fromkeys(TAGS))
    assert inbox.titles() == []  # it is the same episode
    site.predict(ROWS + 31)
    assert inbox.titles() == ["Over: s: stale"]


def test_off_spec_is_not_over_because_the_sensor_fell_silent_or_went_bad(site, monkeypatch):
    site.trained(rows=ROWS, method="linear", target={"name": "quality", "spec": [None, -50]})
    inbox = Inbox(site, kinds=["off_spec"])
    site.predict(ROWS)
    [letter] = inbox.letters()
    assert letter.title == "[nowlab] s: probably off spec" and "over 99%" in letter.body
    silence(monkeypatch)
    assert inbox.titles() == []
    monkeypatch.undo()
    site.predict(ROWS + 30, values=dict.fromkeys(TAGS))
    assert inbox.titles() == []
    site.put(method="linear", target={"name": "quality", "spec": [None, 100]})
    site.finish_jobs()
    site.predict(ROWS + 31)
    assert inbox.titles() == ["Over: s: probably off spec"]


def test_each_suspect_result_is_told_also_behind_a_sound_one(site):
    site.trained(rows=ROWS, method="linear")
    site.post("/samples", samples=site.process.samples(ROWS, ROWS + 30))
    inbox, typo = Inbox(site), site.process.label(ROWS) | {"value": 2000}
    site.post("/labels", labels=[typo, site.process.label(ROWS + 10)])
    [letter] = inbox.letters()
    assert letter.title == "[nowlab] s: suspect lab result"
    assert "2000, drawn at 2024-01-01 02:30:00 UTC" in letter.body
    assert letter.body.endswith(f"{CONSOLE}#/sensors/s/lab")
    site.post("/labels", id=typo["id"], action="retract")
    site.finish_jobs()
    assert inbox.titles() == ["Over: s: suspect lab result"]


def test_a_diagnosed_fault_is_told_with_its_name(site):
    rng = np.random.default_rng(0)

    def sample(row, faulty):
        values = rng.normal(size=3) + faulty * np.array([8, 0, 0])
        return {"time": at(row), "values": dict(zip(TAGS, values.tolist(), strict=True))}

    site.call("PUT", "/sensors/s", {"inputs": TAGS, "method": "ddlp-sfda"})
    site.post("/samples", samples=[sample(row, 100 <= row < 160) for row in range(240)])
    site.post("/labels", time=at(0), end=at(80), fault="normal")
    site.post("/labels", time=at(110), end=at(150), fault="sticky valve")
    site.finish_jobs()
    inbox = Inbox(site)
    site.post("/diagnose", samples=[sample(row, True) for row in range(240, 260)])
    [letter] = inbox.letters()
    assert letter.title == "[nowlab] s: fault diagnosed" and "sticky valve" in letter.body
    site.post("/diagnose", samples=[sample(row, False) for row in range(260, 300)])
    assert inbox.titles() == ["Over: s: fault diagnosed"]


@pytest.mark.slow
def test_a_shadow_is_told_once_it_is_clearly_better_and_approval_ends_that(site):
    site.trained(rows=ROWS, method="linear", adapt="bias")
    inbox, process = Inbox(site, kinds=["shadow"]), site.process
    process.lab[ROWS:] += 0.6 * (process.values[ROWS:, 1] - 40)  # a gain has changed
    for start in range(ROWS, 900, 250):
        assert start > ROWS or inbox.titles() == []
        site.post("/predict", samples=process.samples(start, start + 250))
        site.post("/labels", labels=process.labels(start, start + 250))
        site.finish_jobs()
    [letter] = inbox.letters()
    [shadow] = site.models(shadow=True)
    assert f"RMSE of version {shadow['version']} is" in letter.body
    site.post("/models/approve", version=shadow["version"])
    assert inbox.titles() == ["Over: s: the shadow is clearly better"]


def test_an_episode_follows_its_sensor_through_a_rename_and_ends_with_its_deletion(site):
    site.put(method="linear")
    site.predict(0)
    inbox, odd = Inbox(site, clear_after=3600, sensors=["s"]), "<!here> [a](b) #1\u2028x"
    assert inbox.titles() == ["s: bad"]
    site.call("POST", "/sensors/s/rename", {"name": "t"})
    site.put("s", method="linear")
    assert inbox.titles() == []
    site.call("POST", "/sensors/t/rename", {"name": odd})
    inbox.look()
    site.call("DELETE", "/sensors/%3C!here%3E%20%5Ba%5D(b)%20%231%E2%80%A8x")
    [letter] = inbox.letters()
    assert letter.title == "[nowlab] Over: !here a (b) #1 x: bad"
    assert letter.body.startswith("Over: <!here> [a](b) #1 x: bad\n")
    assert "when the sensor was deleted.\nAt its start: " in letter.body
    assert letter.body.endswith(f"\n{CONSOLE}")


@pytest.mark.parametrize("seed", range(2))
def test_messages_match_a_plain_model_of_the_hysteresis(site, seed):
    rng = np.random.default_rng(seed)
    pattern = np.repeat([1, 0] * 12, rng.choice([1, 2, 3, 5, 9], 24)).tolist()
    inbox = Inbox(site, after=40, clear_after=50)
    got = [
        (step, title) for step, on in enumerate(pattern) for title in inbox.titles(bad(*[1] * on))
    ]
    sightings, wanted = np.flatnonzero(pattern), []
    for spell in np.split(sightings, np.flatnonzero(np.diff(sightings) > 5) + 1):
        if len(spell) > 4:
            wanted += [(spell[4], "s1: bad"), (spell[-1] + 5, "Over: s1: bad")]
    assert got == [one for one in wanted if one[0] < len(pattern)] != []


def test_a_slow_sensor_must_stay_sound_for_several_of_its_samples(site):
    site.put(method="linear")
    site.post("/predict", samples=site.process.samples(0, 5))
    with site.database.write() as connection:  # as if one had come every 15 minutes
        times, last = tables.estimates.c.time, site.get("/overview")["sensors"][0]["estimate"]
        ago = datetime.fromisoformat(last["time"]) - datetime.fromtimestamp(0, UTC)
        served = now() - 15 * (ago // timedelta(microseconds=1) - times)
        connection.execute(update(tables.estimates).values(served_at=served))
    inbox = Inbox(site, clear_after=10)
    assert [one.quiet_needed for one in survey(inbox.context).troubles if one.kind == "bad"] == [
        2700
    ]
    assert inbox.titles(bad(1, quiet=30)) == ["s1: bad"]
    assert [inbox.titles(bad()) for _ in range(3)] == [[], [], ["Over: s1: bad"]]


def test_a_storm_is_one_short_message_with_its_cause_first(site):
    inbox, storm = Inbox(site), bad(*range(1, 1001))
    storm.troubles.append(Trouble("connector", "plc", Wording("The connector plc is gone", "")))
    [letter] = inbox.letters(storm)
    assert letter.title == "[nowlab] The connector plc is gone (in all, 1001 new)"
    assert "And 990 more" in letter.body and len(letter.body) < 2000
    assert inbox.letters(storm) == []
    [letter] = inbox.letters(bad())
    assert letter.all_clear and "1001 over" in letter.title
    with site.database.read() as connection:
        assert episodes.list_due(connection, "r") == episodes.list_current(connection, "r") == []


def test_what_ended_while_a_receiver_was_down_is_told_as_over(site):
    inbox = Inbox(site)
    for found in (bad(1, 2), bad(), bad(2)):
        inbox.look(found)
        with pytest.raises(ZeroDivisionError):
            inbox.outbox.deliver(lambda _: 1 / 0)
    [letter] = inbox.letters(bad(2))
    assert (letter.title, letter.all_clear) == ("[nowlab] s2: bad (in all, 1 new, 2 over)", False)


def test_a_message_is_not_repeated_because_the_database_went_away_as_it_was_sent(site, monkeypatch):
    def away():
        raise StorageUnavailableError

    inbox = Inbox(site)
    inbox.look(bad(1))
    with pytest.raises(StorageUnavailableError):
        inbox.outbox.deliver(lambda _: monkeypatch.setattr(site.database, "write", away))
    monkeypatch.undo()
    assert inbox.titles(bad(1)) == []
