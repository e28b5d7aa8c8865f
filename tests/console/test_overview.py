from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event

from nowlab.services.monitoring import overview
from nowlab.services.monitoring.freshness import freshness
from nowlab_storage.clock import SECOND, now
from nowlab_storage.estimates.latest import Output
from tests.support.process import at

DAY = 86_400


def outputs(times, served=None):
    return [
        Output(time * SECOND, served_at * SECOND, 1.0, 0.0, 2.0, "good")
        for time, served_at in zip(times, served or times, strict=True)
    ]


MINUTES = list(range(0, 601, 60))


@pytest.mark.parametrize(
    ("served", "present", "expected"),
    [
        ([], 0, "none"),
        (outputs(MINUTES), 600 + 170, "live"),
        (outputs(MINUTES), 600 + 190, "stale"),
        (outputs(range(60)), 59 + 10, "live"),
        (outputs(range(60)), 59 + 20, "stale"),
        (outputs([0]), 200, "stale"),
        # Ten samples sent together every ten seconds.
        (outputs(range(60), [n // 10 * 10 + 10 for n in range(60)]), 60 + 25, "live"),
        # A backlog sent one by one, and then one sample a minute.
        (outputs(range(0, 3600, 60), [*range(3420, 3478), 3480, 3540]), 3540 + 55, "live"),
        # The pace slows from one a second to one a minute.
        (outputs([*range(50), 110, 170, 230]), 230 + 55, "live"),
        (outputs([0, 3600]), 3600 + 200, "stale"),
        (outputs(range(0, 300 * DAY, 30 * DAY)), 270 * DAY + 200, "stale"),
        (outputs(range(0, 5 * 3600, 3600)), 5 * 3600, "live"),
        # A backlog of yesterday, sent just now.
        (outputs(MINUTES, [DAY] * 11), DAY + 1, "delayed"),
        # One sending a day ago must not pass for a daily rhythm.
        (outputs([*MINUTES, DAY], [600] * 11 + [DAY]), DAY + 3600, "stale"),
    ],
)
def test_freshness_follows_the_wall_clock(served, present, expected):
    assert freshness(served, present * SECOND) == expected


def test_those_that_need_attention_come_first(site, monkeypatch):
    def ranking():
        return [(one["name"], one["freshness"]) for one in site.get("/overview")["sensors"]]

    site.trained("a replayed")
    site.predict(300, "a replayed")
    site.put("b idle")
    site.put("c warming up")
    site.predict(0, "c warming up", time=None)
    assert ranking() == [("c warming up", "live"), ("a replayed", "delayed"), ("b idle", "none")]
    warming = site.get("/overview", sensor="c warming up")["sensors"][0]
    assert (warming["estimate"]["status"], warming["recent"]) == ("bad", [None])
    later = now() + 3600 * SECOND
    monkeypatch.setattr(overview, "now", lambda: later)
    assert ranking()[1] == ("a replayed", "stale")


def test_a_glance_holds_what_was_served_and_what_the_lab_said(site):
    site.trained(target={"name": "quality", "unit": "wt%", "limits": [0, 100]})
    answers = site.post("/predict", samples=site.process.samples(300, 400))["predictions"]
    site.post("/labels", labels=site.process.labels(300, 400))
    site.finish_jobs()
    (glance,) = site.get("/overview")["sensors"]
    assert glance["estimate"]["value"] == answers[-1]["value"]
    assert glance["recent"] == pytest.approx([answer["value"] for answer in answers[-60:]])
    assert (glance["unit"], glance["lab"]["time"], glance["lab"]["age"]) == ("wt%", at(390), 540)
    assert glance["score"]["rmse"] == site.models(state="serving")[0]["metrics"]["live"]["rmse"]

    site.post("/labels", time=at(385), value=2000)
    assert site.get("/overview")["sensors"][0]["lab"]["recent_suspects"] == 1
    newest = site.get("/sensors/s/comparisons", limit=3)
    assert [one["time"] for one in newest["labels"]] == [at(390), at(385), at(380)]
    assert newest["labels"][0]["estimate"]["value"] == answers[90]["value"]
    assert newest["more"]


def test_the_overview_reads_a_few_indexed_rows_for_each_sensor(site):
    for number in range(10):
        site.put(f"s{number}")
        site.predict(0, f"s{number}", time=(datetime.now(UTC) - timedelta(seconds=1)).isoformat())
    statements = []
    event.listen(
        site.database.engine, "before_cursor_execute", lambda *sent: statements.append(sent[2])
    )
    assert len(site.get("/overview")["sensors"]) == 10
    assert len(statements) <= 3 * 10 + 4
    assert all("LIMIT" in one for one in statements if "estimates" in one or "results" in one)


def test_the_explanation_adds_up_and_stores_nothing(site):
    site.put()
    assert site.get("/sensors/s/explanation")["prediction"] is None
    site.trained()
    served = site.predict(300, values=site.process.sample(300)["values"] | {"PI103": None})
    explained = site.get("/sensors/s/explanation")
    parts = explained["prediction"]["explanation"]
    total = parts["baseline"] + sum(parts["contributions"].values()) + parts["lab_correction"]
    assert total + parts["smoothing"] == pytest.approx(served["value"])
    assert (explained["served"], explained["readings"]["PI103"]) == (served["value"], None)
    assert len(site.get("/sensors/s/estimates")["estimates"]) == 1
