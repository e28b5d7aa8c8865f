"""Readings from SQL: live, after an outage, and fetched on request."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from nowlab.services.sources import fetching, polling
from nowlab.services.sources.contract import SourceError
from tests.connectors.polled import (
    LONG,
    ONLY_READINGS,
    ONLY_RESULTS,
    WIDE,
    iso,
    minutes_ago,
    reading,
    rows_of,
    stored_rows,
)
from tests.connectors.running import audited, connectors, soon
from tests.support.process import TAGS

BERLIN = ZoneInfo("Europe/Berlin")


def days():
    return [minutes_ago(minutes) for minutes in range(5 * 1440, 0, -30)]


def no_backfill():
    return f"start = {iso(minutes_ago(10))}\n"


def span(first, last=0):
    return [minutes_ago(minutes) for minutes in range(first, last, -1)]


def imports(site):
    return site.get("/imports", sensor="s")["imports"]


def ask(site, start, **more):
    return site.post("/fetches", start=iso(start), **more)["fetches"]


def fetched(site):
    return site.get("/fetches", sensor="s")["fetches"][-1]


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(polling, "LIVE_READINGS", 100)
    monkeypatch.setattr(fetching, "PIECE_READINGS", 100)


def test_late_rows_are_taken_and_repeats_are_not_estimated_again(quick, plant, polled):
    plant.readings(span(30, 5))
    plant.readings(span(5), TAGS[:2])
    plant.readings([minutes_ago(-600)], TAGS[:1])  # a stray time must not move the place
    historian = polled(ONLY_READINGS)
    assert historian.poll() == 25 * 3 + 5 * 2 + 1
    assert historian.poll() == 0
    plant.readings(span(5), TAGS[2:])
    assert historian.poll() == 5
    assert polled(ONLY_READINGS).poll() == 11 * 3 + 1  # a new process repeats only the overlap
    assert rows_of(span(30)).items() <= stored_rows(quick).items()
    assert not imports(quick)
    assert not quick.audited("samples.conflict")


def test_bad_rows_are_counted_once_and_the_rest_is_stored(quick, plant, polled):
    quick.put(inputs=[*TAGS[:2], {"name": "grade", "address": "U3.GRADE", "kind": "category"}])
    plant.run("create table log (Tag, Time, Value, Quality)")
    first, second, third = span(3)
    rows = [
        ("ti101 ", first, "1.5", "Good"),
        ("FI102", first, 2, 192),
        ("u3.grade", first, "007", None),
        ("TI101", second, "I/O Timeout", "Good"),
        ("FI102", second, 3, 0),
        ("TI101", third, 4, "Good"),
        ("TI101", third, 5, "Good"),
        ("FI102", third, 6, "so-so"),
        (None, third, 7, "Good"),
        ("TI101", "soon", 8, "Good"),
        ("unread", third, "words", "so-so"),
    ]
    plant.insert(
        "log", [dict(zip(("tag", "time", "value", "quality"), one, strict=True)) for one in rows]
    )
    query = 'query = "select * from log where time >= :since"\nquality_codes = "opcda"'
    historian = polled(f"[[sql.readings]]\n{query}")
    historian.poll()
    historian.poll()
    stored = list(stored_rows(quick).values())
    assert stored == [[1.5, 2, "007"], [None, None, "007"], [4, None, "007"]]
    said = " ".join(historian.bad_rows)
    causes = "text in place", "two values", "quality is not understood", "no tag", "unreadable"
    assert [cause for cause in causes if cause not in said] == []
    assert historian.bad_rows.total() == 5


def test_a_first_row_with_an_odd_time_is_the_only_bad_one(quick, plant, polled):
    plant.readings(span(4, 3), TAGS[:1])
    plant.readings([at.replace(tzinfo=None) for at in span(2)])
    historian = polled(ONLY_READINGS)
    historian.poll()
    assert (stored_rows(quick), historian.bad_rows.total()) == (rows_of(span(2)), 1)


@pytest.mark.parametrize("pieces", [False, True], ids=["live", "fetched"])
def test_both_passes_of_the_repeated_hour_are_kept(quick, plant, polled, request, pieces):
    quick.put(timezone=BERLIN.key)
    start = datetime(2024, 10, 26, 23, tzinfo=UTC)
    times = [start + timedelta(minutes=5 * step) for step in range(48)]
    rows = [
        {"time": at.astimezone(BERLIN).replace(tzinfo=None)}
        | {tag: reading(tag, at) for tag in TAGS}
        for at in times
    ]
    historian = polled(f'[[sql.readings]]\nquery = "{WIDE}"')
    if pieces:
        request.getfixturevalue("monkeypatch").setattr(polling, "LIVE_READINGS", 10)
        request.getfixturevalue("monkeypatch").setattr(fetching, "PIECE_READINGS", 30)
    for some in [rows] if pieces else (rows[at : at + 3] for at in range(0, 48, 3)):
        plant.insert("wide", some)
        historian.catch_up()
    assert stored_rows(quick) == rows_of(times)
    assert (len(imports(quick)), historian.bad_rows) == (pieces, {})


def test_sensors_in_two_zones_each_read_local_times_in_their_own(quick, plant, polled):
    quick.put("t", timezone="Asia/Tokyo")
    plant.readings([datetime(2024, 7, 1, 12)])  # noqa: DTZ001
    polled(ONLY_READINGS).poll()
    times = [*stored_rows(quick), *stored_rows(quick, "t")]
    quick.call("DELETE", "/sensors/t")
    assert times == ["2024-07-01T12:00:00Z", "2024-07-01T03:00:00Z"]


@pytest.mark.usefixtures("small_pieces")
def test_a_large_gap_is_imported_and_live_samples_hold_what_changed_in_it(quick, plant, polled):
    quick.put(inputs=[*TAGS, {"name": "grade", "kind": "category"}])
    plant.readings(days()[:4])
    plant.insert("history", [{"tag": "grade", "time": days()[0], "value": "WINTER"}])
    polled(ONLY_READINGS).poll()
    times = [*days(), *span(15)]
    plant.readings(times[4:])
    plant.insert("history", [{"tag": "grade", "time": days()[100], "value": "SUMMER"}])
    polled(ONLY_READINGS).poll()
    assert (fetched(quick)["actor"], fetched(quick)["state"]) == (None, "running")
    while polled(ONLY_READINGS).fetch_piece():  # each piece by a new process
        pass
    polled(ONLY_READINGS).poll()
    expected = {
        at: [*row, "WINTER" if step < 100 else "SUMMER"]
        for step, (at, row) in enumerate(rows_of(times).items())
    }
    assert stored_rows(quick) == expected
    assert (len(imports(quick)), quick.get("/fetches", sensor="s")) == (1, {"fetches": []})
    estimated = {one["time"] for one in quick.get("/sensors/s/estimates")["estimates"]}
    assert iso(times[-1]) in estimated
    assert not quick.audited("samples.conflict")


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("query", [LONG + " -- all", LONG + " and time < :until"])
def test_a_fetch_is_resumed_listed_once_and_undone_whole(quick, plant, polled, query):
    plant.readings([*days(), *span(15)])
    settings = no_backfill() + ONLY_READINGS.replace(LONG, query)
    historian = polled(settings)
    historian.poll()
    live, begun = stored_rows(quick), ask(quick, days()[10])
    assert historian.fetch_piece()
    assert 0 < fetched(quick)["share_done"] < 1
    assert [one["id"] for one in ask(quick, days()[10])] == [begun[0]["id"]]

    plant.run("alter table history rename to away")
    with pytest.raises(SourceError):
        historian.fetch_piece()
    assert "no such table" in fetched(quick)["error"]
    plant.run("alter table away rename to history")
    polled(settings).catch_up()
    assert stored_rows(quick) == rows_of([*days()[10:], *span(15)])
    view, (record,) = fetched(quick), imports(quick)
    assert (view["state"], view["error"], view["missing_tags"]) == ("done", None, [])
    assert view["samples"] == record["samples"] == len(stored_rows(quick)) - len(live)
    assert (record["id"], record["first_time"]) == (view["import_id"], iso(days()[10]))

    assert quick.call("DELETE", f"/imports/{record['id']}")["state"] == "undone"
    assert stored_rows(quick) == live


@pytest.mark.usefixtures("small_pieces")
def test_a_fetch_ends_when_it_is_cancelled_or_undone(quick, plant, polled):
    plant.readings(days())
    historian = polled(no_backfill() + ONLY_READINGS)
    historian.poll()
    for path, key, left in (("imports", "import_id", 0), ("fetches", "id", 48)):
        ask(quick, days()[0])
        historian = polled(no_backfill() + ONLY_READINGS)
        historian.fetch_piece()
        quick.call("DELETE", f"/{path}/{fetched(quick)[key]}")
        assert not historian.fetch_piece()
        assert (fetched(quick)["state"], len(stored_rows(quick))) == ("cancelled", left)


@pytest.mark.usefixtures("small_pieces")
def test_a_new_sensor_gets_only_the_range_that_is_asked_for(quick, plant, polled):
    quick.call("DELETE", "/sensors/s")
    plant.readings([*days(), *span(3)])
    historian = polled(ONLY_READINGS)
    historian.poll()
    quick.put()
    ask(quick, days()[0], end=iso(days()[100]))
    historian.fetch_piece()
    quick.put(hold="2h")  # a change of its settings must not disturb it
    historian.catch_up()
    assert (stored_rows(quick), len(imports(quick))) == (rows_of([*days()[:100], *span(3)]), 1)


def test_a_running_connector_shows_its_counts_and_a_bad_query_blocks_no_other(
    lite, plant, tmp_path
):
    plant.readings(span(2))
    plant.result("A", minutes_ago(9), "pending")
    plant.result("B", minutes_ago(8), "1")
    broken = ONLY_READINGS.replace("history", "absent")
    settings = (
        f'[sql]\nurl = "{plant.url}"\ninterval = "500ms"\n{broken}{ONLY_READINGS}{ONLY_RESULTS}'
    )
    with connectors(lite, tmp_path, settings):
        soon(lambda: audited(lite, "connector.refused") and stored_rows(lite) == rows_of(span(2)))
        soon(lambda: [one["state"] for one in lite.get("/connectors")["connectors"]] == ["failing"])
    (listed,) = lite.get("/connectors")["connectors"]
    assert listed["counts"] == {"readings": 6, "results": 1, "bad rows": 1}
    assert "no such table: absent" in listed["last_error"]


def test_a_fetch_fills_blanks_and_replaces_only_if_told_to(quick, plant, polled):
    times = days()[:4]
    quick.post("/samples", samples=[{"time": iso(times[1]), "values": {TAGS[0]: -1}}])
    plant.readings(times)
    historian = polled(ONLY_READINGS)
    ask(quick, times[0], end=iso(times[3]))
    historian.fetch_piece()
    expected = rows_of(times[:3])
    assert stored_rows(quick) == expected | {iso(times[1]): [-1, *expected[iso(times[1])][1:]]}
    assert (fetched(quick)["state"], fetched(quick)["kept_readings"]) == ("done", 1)
    ask(quick, times[0], end=iso(times[3]), replace=True)
    historian.fetch_piece()
    assert stored_rows(quick) == expected


def test_a_fetch_gives_the_samples_that_an_export_would(quick, plant, polled):
    """Each tag has its own second in the minute, and one is slow."""
    rows = [
        {"tag": tag, "time": at + timedelta(seconds=7 * n), "value": reading(tag, at)}
        for step, at in enumerate(span(200, 100))
        for n, tag in enumerate(TAGS)
        if n < 2 or step % 7 == 0
    ]
    plant.insert("history", rows)
    historian = polled(ONLY_READINGS)
    ask(quick, minutes_ago(300))
    historian.fetch_piece()
    quick.put("t")
    export = "".join(f"{one['tag']},{iso(one['time'])},{one['value']}\n" for one in rows)
    quick.http.post("/sensors/t/import", content=f"tag,time,value\n{export}")
    from_file = stored_rows(quick, "t")
    quick.call("DELETE", "/sensors/t")
    assert (stored_rows(quick), len(from_file)) == (from_file, 100)


def test_the_tags_of_two_queries_share_their_samples(quick, plant, polled):
    times = span(100, 90)
    plant.readings(times, TAGS[:2])
    plant.insert("wide", [{"time": times[0] - timedelta(seconds=20), TAGS[2]: 7}])
    slow = f'[[sql.readings]]\nquery = "{WIDE.replace("*", f"time, {TAGS[2]}")}"'
    historian = polled(ONLY_READINGS + slow)
    assert len(ask(quick, minutes_ago(200))) == 2
    while historian.fetch_piece():
        pass
    expected = {at: [*row[:2], 7] for at, row in rows_of(times).items()}
    assert expected.items() <= stored_rows(quick).items()


def test_a_request_names_a_running_source_and_never_a_query(quick, polled):
    def refusal(**body):
        answer = quick.http.post("/fetches", json={"sensor": "s", "start": "2024-01-01"} | body)
        return answer.status_code, answer.json()["field"]

    polled(ONLY_READINGS)
    assert refusal(query="select 1") == (422, "query")
    assert refusal(source="sqlite:///other.db") == (422, "source")
    assert refusal(end="2023-01-01") == refusal(start="2200-01-01") == (422, "start")
    assert refusal(sensor="absent") == (404, "sensor")
