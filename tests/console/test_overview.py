from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import event

from nowlab.services.monitoring import overview, ranking
from nowlab.services.monitoring.freshness import HABIT, freshness, least_stale_after, patience
from nowlab.services.monitoring.ranking import SiteRanking
from nowlab_storage.clock import SECOND, now, to_iso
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
    def order():
        return [(one["name"], one["freshness"]) for one in site.get("/overview")["sensors"]]

    site.trained("a replayed")
    site.predict(300, "a replayed")
    site.put("b idle")
    site.put("c warming up")
    site.predict(0, "c warming up", time=None)
    assert order() == [("c warming up", "live"), ("a replayed", "delayed"), ("b idle", "none")]
    warming = site.get("/overview", sensor="c warming up")["sensors"][0]
    assert (warming["estimate"]["status"], warming["recent"]) == ("bad", [None])
    later = now() + 3600 * SECOND
    monkeypatch.setattr(overview, "now", lambda: later)
    assert order()[1] == ("a replayed", "stale")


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


def test_the_overview_reads_a_few_indexed_rows_and_only_for_its_page(site):
    def statements_for_a_page():
        statements.clear()
        assert len(site.get("/overview", limit=2)["sensors"]) == 2
        assert all("LIMIT" in one for one in statements if "estimates" in one or "results" in one)
        return len(statements)

    statements, counts = [], []
    event.listen(
        site.database.engine, "before_cursor_execute", lambda *sent: statements.append(sent[2])
    )
    for number in range(10):
        site.put(f"s{number}")
        site.predict(0, f"s{number}", time=None)
        counts += [statements_for_a_page()] if number else []
    assert max(counts) <= counts[0] + 1  # one more if a sensor's rhythm is in doubt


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


def test_pages_and_search_cover_the_site_in_the_order_of_attention(site):
    for number in range(7):
        site.put(f"s{number}", asset=f"Unit {number % 2}", target=f"flash{number}")
    site.call("POST", "/predict", {"asset": "Unit 1", "values": {"TI101": 1.0}})
    first = site.get("/overview", limit=4)
    second = site.get("/overview", limit=4, offset=first["next"])
    names = [one["name"] for page in (first, second) for one in page["sensors"]]
    assert names == ["s1", "s3", "s5", "s0", "s2", "s4", "s6"]
    assert (second["total"], second["need_attention"], second["next"]) == (7, 7, None)
    found = site.get("/overview", search="FLASH5  unit")
    assert ([one["name"] for one in found["sensors"]], found["total"]) == (["s5"], 1)
    assert site.get("/overview", offset=9)["sensors"] == []
    assert site.http.get("/overview?limit=0").status_code == 422
    limited = site.key("viewer", ["s2", "s3"])
    page = site.http.get("/overview?limit=1", headers=limited).json()
    assert (page["sensors"][0]["name"], page["total"]) == ("s3", 2)
    assert site.http.get("/overview/names", headers=limited).json() == {"names": ["s2", "s3"]}


@given(st.lists(st.sampled_from([0, 1, 20, 60, 3600, 2 * DAY]), min_size=1, max_size=12))
def test_the_last_few_outputs_never_promise_more_patience_than_all(gaps):
    served = outputs(list(accumulate(gaps)))
    assert least_stale_after(served[-HABIT - 1 :]) <= patience(served)


def test_the_ranking_agrees_with_each_overview_as_the_site_changes(site, monkeypatch):
    context, began = site.service.context, now()

    def ranked(seconds_later=0):
        monkeypatch.setattr(overview, "now", lambda: began + seconds_later * SECOND)
        with context.database.read() as connection:
            found = context.of_site(connection, SiteRanking).read(connection, overview.now(), None)
        shown = site.get("/overview")["sensors"]
        assert [one[:2] for one in found] == [(one["attention"], one["name"]) for one in shown]
        return {one.name: one.attention for one in found}

    def send(name, *seconds_ago):
        for row, ago in enumerate(seconds_ago, 300):
            site.predict(row, name, time=to_iso(began - ago * SECOND))

    site.trained("a")
    site.put("b")
    assert ranked() == {"a": 1, "b": 1}
    site.post("/labels", "a", time=at(285), value=2000)
    assert ranked()["a"] == 3
    site.post("/labels", "a", labels=site.process.labels(286, 297, every=1))
    site.finish_jobs("a")
    assert ranked()["a"] == 1
    send("a", *range(600, 59, -60), 2, 1)  # its last gaps are shorter than its usual one
    send("b", 1)
    assert ranked(100)["a"] < 7
    assert ranked(400) == {"b": 8, "a": 7}
    site.call("DELETE", "/sensors/b")
    assert ranked(400) == {"a": 7}


def test_a_large_site_is_ranked_now_and_then_but_its_rows_are_current(site, monkeypatch):
    monkeypatch.setattr(ranking, "LARGE_SITE", 1)
    monkeypatch.setattr(ranking, "KEPT_SECONDS", 1e6)
    for name in "abc":
        site.put(name)
    site.get("/overview")
    site.call("DELETE", "/sensors/a")
    site.predict(0, "c")
    shown = site.get("/overview")
    assert [(one["name"], one["attention"]) for one in shown["sensors"]] == [("c", 8), ("b", 1)]
    assert shown["total"] == 3
    monkeypatch.setattr(ranking, "KEPT_SECONDS", 0)
    assert site.get("/overview")["total"] == 2
