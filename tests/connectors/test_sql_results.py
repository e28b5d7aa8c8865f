"""A sensor's results follow the rows of a LIMS."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from nowlab.services.sources.contract import SourceError
from tests.connectors.polled import ONLY_RESULTS, RESULTS, iso, minutes_ago, stored_results

EVERY_POLL_READS_ALL = 'recheck = "0s"\n'


def labels(site):
    return {one["id"]: one for one in site.get("/sensors/s/labels")["labels"]}


def test_a_row_is_entered_corrected_back_and_forth_cancelled_and_restored(quick, plant, polled):
    lims = polled(ONLY_RESULTS)
    assert lims.poll() == 0  # the table is empty, so the form of its times is not known
    plant.result("A", minutes_ago(90), "<0.5")
    assert (lims.poll(), stored_results(quick)) == (1, {"A": "<0.5"})
    steps = [
        ({"value": "8"}, {"A": "8"}),
        ({"value": "< 0,5"}, {"A": "<0.5"}),
        ({"retracted": 1}, {}),
        ({"retracted": 0}, {"A": "<0.5"}),
        ({"value": None}, {}),
        ({"value": "7", "drawn": minutes_ago(80)}, {"A": "7"}),
        ({"value": "Not detected"}, {}),
    ]
    for cells, expected in steps:
        plant.change("A", **cells)
        lims.poll()
        assert stored_results(quick) == expected
        assert (lims.poll(), polled(EVERY_POLL_READS_ALL + ONLY_RESULTS).poll()) == (0, 0)
    assert labels(quick)["A"]["time"] == iso(minutes_ago(80))
    assert lims.bad_rows.total() == 1


@pytest.mark.parametrize("seed", range(3))
def test_after_any_edits_and_restarts_ours_equal_theirs(quick, plant, polled, seed):
    rng, theirs, lims = random.Random(seed), {"first": "1"}, polled(ONLY_RESULTS)
    plant.result("first", minutes_ago(900), "1")
    rows = {}
    for _ in range(40):
        name, value = f"S{rng.randrange(8)}", rng.choice(["1", "2", ">3", None])
        changed = minutes_ago(rng.choice([0, 0, 5]))  # many tie, and some commit late
        if name not in rows:
            plant.result(name, minutes_ago(rng.choice([60, 120])), value, changed)
            rows[name] = value, 0
        else:
            rows[name] = value, rng.randrange(2)
            plant.change(name, value=value, retracted=rows[name][1], changed=changed)
        if rng.random() < 0.5:
            lims = polled(ONLY_RESULTS) if rng.random() < 0.3 else lims
            lims.poll()
            live = {name: value for name, (value, gone) in rows.items() if value and not gone}
            assert stored_results(quick) == theirs | live
    assert not lims.bad_rows


def test_the_place_outlives_the_process_and_a_recheck_finds_what_it_missed(quick, plant, polled):
    for name, minutes in {"oldest": 500, "deleted": 400, "kept": 300}.items():
        plant.result(name, minutes_ago(minutes), "1", minutes_ago(minutes / 10))
    plant.result("from a fast clock", minutes_ago(200), "1", minutes_ago(-600))
    polled(ONLY_RESULTS).poll()
    quick.post("/labels", id="by hand", time=iso(minutes_ago(250)), value=1)
    plant.result("late", minutes_ago(100), "1", minutes_ago(39))
    plant.result("too late", minutes_ago(110), "1", minutes_ago(45))
    plant.run("delete from results where id in ('oldest', 'deleted')")
    plant.change("kept", drawn=minutes_ago(450), changed=minutes_ago(30))
    assert polled(ONLY_RESULTS).poll() == 2
    assert "too late" not in stored_results(quick)

    lims = polled(EVERY_POLL_READS_ALL + ONLY_RESULTS)
    lims.poll()
    stay = {"oldest", "kept", "from a fast clock", "by hand", "late", "too late"}
    assert stored_results(quick).keys() == stay
    plant.result("deleted", minutes_ago(400), "1", minutes_ago(40))
    lims.poll()
    plant.run("delete from results")  # as while a copy of the table is reloaded
    lims.poll()
    assert stored_results(quick).keys() == stay | {"deleted"}


def test_what_a_person_changed_stands_until_the_row_changes(quick, plant, polled):
    lims = polled(EVERY_POLL_READS_ALL + ONLY_RESULTS)
    for name in "AB":
        plant.result(name, minutes_ago(60), "42")
    lims.poll()
    quick.post("/labels", id="A", value=4.2)
    quick.post("/labels", id="B", action="retract")
    assert (lims.poll(), stored_results(quick)) == (0, {"A": "4.2"})
    for name in "AB":
        plant.change(name, value="4.3")
    lims.poll()
    assert stored_results(quick) == {"A": "4.3", "B": "4.3"}


def test_results_that_came_in_a_file_are_not_entered_twice(quick, plant, polled):
    times = [minutes_ago(100 * n) for n in range(1, 5)]
    export = "time,quality\n" + "".join(f"{iso(at)},{n + 1}.5\n" for n, at in enumerate(times))
    quick.http.post("/sensors/s/import", content=export)
    for name, at, value in zip("ABCD", times, ["1.5", "2.5", "9", "4.5"], strict=True):
        plant.result(name, at, value)
    plant.result("A again", times[0], "1.6")
    plant.change("D", retracted=1)
    lims = polled(EVERY_POLL_READS_ALL + ONLY_RESULTS)
    lims.poll()
    expected = {iso(times[0]): "1.5", "A again": "1.6", iso(times[1]): "2.5", "C": "9"}
    assert (stored_results(quick), lims.poll()) == (expected, 0)
    plant.change("B", value="2.6")
    lims.poll()
    assert sorted(stored_results(quick).values()) == ["1.5", "1.6", "2.6", "9"]


def imported(site, *rows):
    """Imports rows of id, time and value, and returns how many were stored."""
    lines = "".join(f"{name},{iso(drawn)},{value}\n" for name, drawn, value in rows)
    answer = site.http.post("/sensors/s/import", content=f"id,time,quality\n{lines}")
    return answer.raise_for_status().json()["labels"]


@pytest.mark.parametrize("file_first", [False, True])
@pytest.mark.parametrize(("prefix", "seconds"), [("X", 0), ("X", 1), ("X", -1), ("", 1)])
def test_an_export_with_other_ids_or_without_seconds_adds_no_second_result(
    quick, plant, polled, file_first, prefix, seconds
):
    rows = [(prefix and f"{prefix}{n}", minutes_ago(100 * n), f"{n}.5") for n in range(1, 5)]
    for n, (_, drawn, value) in enumerate(rows):
        plant.result(f"A{n}", drawn + timedelta(seconds=seconds * (5 + 7 * n)), value)
    lims = polled(EVERY_POLL_READS_ALL + ONLY_RESULTS)
    if file_first:
        assert imported(quick, *rows) == 4
    lims.poll()
    assert imported(quick, *rows) == 0
    assert sorted(stored_results(quick).values()) == ["1.5", "2.5", "3.5", "4.5"]
    plant.change("A0", value="1.6")
    lims.poll()
    assert imported(quick, *rows) == 0
    assert sorted(stored_results(quick).values()) == ["1.6", "2.5", "3.5", "4.5"]


def test_equal_replicates_and_quick_successions_are_not_taken_for_copies(quick, plant, polled):
    drawn, later, step = minutes_ago(200), minutes_ago(100), timedelta(seconds=20)
    for name, time in {"A": drawn, "B": later - 2 * step, "C": later - step}.items():
        plant.result(name, time, "1.5")
    polled(ONLY_RESULTS).poll()
    rows = [("X1", drawn, 1.5), ("X2", drawn, 1.5), ("X3", later, 1.5)]
    assert (imported(quick, *rows), imported(quick, *rows)) == (2, 0)
    assert stored_results(quick).keys() == {"A", "B", "C", "X2", "X3"}


@pytest.mark.parametrize("polled_before", [True, False])
def test_a_correction_replaces_a_result_that_a_file_gave_another_id(
    quick, plant, polled, polled_before
):
    drawn, old = minutes_ago(200), minutes_ago(100)
    export = f"id,time,quality\nX1,{iso(drawn)},1.5\nX2,{iso(drawn)},1.7\n"
    quick.http.post("/sensors/s/import", content=export).raise_for_status()
    quick.post("/labels", id="another lab's", time=iso(drawn), value=3)
    plant.result("A", drawn, "1.5", old)
    plant.result("B", drawn, "1.7", old)
    plant.result("later", minutes_ago(50), "9", minutes_ago(30))
    lims, others = polled(ONLY_RESULTS), {"another lab's": "3", "later": "9"}
    if polled_before:
        lims.poll()
        assert stored_results(quick) == {"X1": "1.5", "X2": "1.7"} | others
    plant.change("B", value="1.8")
    lims.poll()
    assert stored_results(quick) == {"X1": "1.5", "B": "1.8"} | others
    plant.result("replicate", drawn, "1.6")
    lims.poll()
    assert stored_results(quick) == {"X1": "1.5", "B": "1.8", "replicate": "1.6"} | others


@pytest.mark.parametrize("query", [RESULTS, f"{RESULTS} and 1 = 1"], ids=["same", "edited"])
def test_a_renamed_connector_follows_its_earlier_results(quick, plant, polled, query):
    plant.result("stranger", minutes_ago(250), "1")
    polled(f'name = "another"\n{ONLY_RESULTS}').poll()
    plant.run("delete from results")
    for name, minutes in {"kept": 300, "deleted": 200, "cancelled": 100}.items():
        plant.result(name, minutes_ago(minutes), "1")
    before = polled(f'name = "old"\n{ONLY_RESULTS}')
    before.poll()
    plant.change("cancelled", retracted=1)
    before.poll()
    plant.run("delete from results where id = 'deleted'")
    plant.change("cancelled", retracted=0)
    polled(f'name = "new"\n{ONLY_RESULTS.replace(RESULTS, query)}').poll()
    assert stored_results(quick).keys() == {"stranger", "kept", "cancelled"}


def test_queries_that_change_places_in_the_file_keep_their_results(quick, plant, polled):
    for at, name in enumerate(["A1", "B1", "C1", "A2", "B2", "C2"]):
        plant.result(name, minutes_ago(100 - at), "1")
    tables = {one: ONLY_RESULTS.replace(":since", f":since and id like '{one}%'") for one in "ABC"}
    for order, count in ("AB", 4), ("BA", 4), ("CBA", 6), ("A", 6):
        polled(EVERY_POLL_READS_ALL + "".join(map(tables.get, order))).poll()
        assert len(stored_results(quick)) == count
    plant.run("delete from results where id = 'A2'")
    polled(EVERY_POLL_READS_ALL + tables["A"]).poll()
    assert "A2" not in stored_results(quick)


def test_a_bad_row_is_named_once_and_blocks_no_other(quick, plant, polled):
    plant.result("good", minutes_ago(50), "1")
    plant.result("words", minutes_ago(40), "pending")
    plant.result("undated", "yesterday", "2")
    plant.result("ahead", minutes_ago(-120), "3")
    plant.result(None, minutes_ago(30), "4")
    plant.result("twice", minutes_ago(20), "5", minutes_ago(0))
    plant.result("twice", minutes_ago(20), "6", minutes_ago(0))
    plant.result("audited", minutes_ago(10), "8", minutes_ago(0))
    plant.result("audited", minutes_ago(10), "7", minutes_ago(1))
    plant.result("not measured yet", None, None)
    lims = polled(ONLY_RESULTS)
    lims.poll()
    lims.poll()
    assert stored_results(quick) == {"good": "1", "audited": "8"}
    said = " ".join(lims.bad_rows)
    causes = "finite number", "ISO 8601", "in the future", "no usable id", "Rows that differ"
    assert [cause for cause in causes if cause not in said] == []
    assert lims.bad_rows.total() == 5


@pytest.mark.parametrize(
    "changed",
    [
        lambda step: step + 1,
        lambda step: 1_700_000_000_000 + 60_000 * step,
        lambda step: iso(minutes_ago(9 - step)),
        lambda step: minutes_ago(9 - step).astimezone().replace(tzinfo=None).isoformat(),
        lambda step: minutes_ago(9 - step - 300).isoformat()[:19] + "+05:00",
    ],
    ids=["counter", "milliseconds", "UTC", "local", "offset"],
)
def test_changed_may_be_written_in_any_form(quick, plant, polled, changed):
    plant.run("drop table results")
    plant.run("create table results (id, drawn, value, changed, retracted)")
    lims = polled(ONLY_RESULTS)
    for step in range(3):
        plant.result(step, 1_700_000_000 + step, step + 0.5, changed(step))
        assert lims.poll() == 1
    assert stored_results(quick) == {"0": "0.5", "1": "1.5", "2": "2.5"}


def test_local_times_optional_columns_and_parameters(quick, plant, polled):
    quick.put(timezone="Europe/Berlin")
    plant.run('create table lab (id, test, time, value, "end", source, batch)')
    rows = [
        ("spot", "C4", "2024-07-01 08:00", 1, None, "Lab", "B7"),
        ("composite", "C4", "2024-01-01 08:00", 2, "2024-01-01 16:00", None, None),
        ("analyser", "C4", "2024-10-27 02:30", 3, None, "AI101", None),
        ("no such time", "C4", "2024-03-31 02:30", 4, None, None, None),
        ("other test", "C4' or 1", "2024-07-01 09:00", 5, None, None, None),
    ]
    names = "id", "test", "time", "value", "e", "source", "batch"
    add = f"insert into lab values ({', '.join(':' + name for name in names)})"
    plant.run(add, *(dict(zip(names, row, strict=True)) for row in rows))
    query = 'query = "select * from lab where test = :test;"\nparams = {test = "C4"}'
    lims = polled(f'[[sql.results]]\nsensor = "s"\n{query}')
    lims.poll()
    fields = "time", "end", "source", "batch"
    assert {name: [one[key] for key in fields] for name, one in labels(quick).items()} == {
        "spot": ["2024-07-01T06:00:00Z", None, "lab", "B7"],
        "composite": ["2024-01-01T07:00:00Z", "2024-01-01T15:00:00Z", "lab", ""],
        "analyser": ["2024-10-27T00:30:00Z", None, "AI101", ""],
    }
    assert "does not exist in Europe/Berlin" in " ".join(lims.bad_rows)
    plant.run('update lab set "end" = null, source = null, batch = null')
    assert (lims.poll(), lims.poll()) == (3, 0)
    assert {(one["end"], one["source"], one["batch"]) for one in labels(quick).values()} == {
        (None, "lab", "")
    }


def test_a_sensor_that_is_made_again_gets_all_results_again(quick, plant, polled):
    plant.result("old", minutes_ago(900), "1", datetime.now(UTC) - timedelta(days=9))
    plant.result("new", minutes_ago(100), "2")
    lims = polled(ONLY_RESULTS)
    lims.poll()
    quick.call("DELETE", "/sensors/s")
    quick.put()
    assert lims.poll() == 2


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (RESULTS.replace("drawn as time", "drawn"), "no column time, only id, drawn"),
        (RESULTS.replace("changed, ", ""), "no column changed"),
        (RESULTS.replace("from results", "from absent"), "no such table"),
        ("delete from results where changed >= :since returning *", "readonly"),
        ("drop table results", "readonly"),
        (
            "with recursive n(i) as (select 1 union all select i + 1 from n) select max(i) from n",
            "took more than 0.2s",
        ),
    ],
    ids=lambda one: one[:20],
)
def test_a_query_that_is_wrong_writes_or_hangs_is_named(plant, polled, query, cause):
    plant.result("A", minutes_ago(60), "1")
    with pytest.raises(SourceError, match=cause):
        polled(f'timeout = "200ms"\n{ONLY_RESULTS.replace(RESULTS, query)}').poll()
    assert len(plant.run("select * from results")) == 1


@pytest.mark.parametrize(
    "stray", ["n/a", iso(minutes_ago(1, datetime.now(UTC)))], ids=["no time", "text"]
)
def test_one_odd_changed_among_seconds_hides_no_other_row(quick, plant, polled, stray):
    plant.run("drop table results")
    plant.run("create table results (id, drawn, value, changed integer, retracted)")
    plant.result("odd", minutes_ago(90), 1, stray)
    for name in "AB":
        plant.result(name, minutes_ago(60), 2, int(minutes_ago(2).timestamp()))
    polled(ONLY_RESULTS).poll()
    assert stored_results(quick) == {"odd": "1", "A": "2", "B": "2"}


def test_a_purge_that_leaves_unfinished_samples_retracts_nothing(quick, plant, polled):
    plant.result("never measured", minutes_ago(900), None)
    plant.result("purged", minutes_ago(800), "1")
    plant.result("new", minutes_ago(100), "2")
    lims = polled(EVERY_POLL_READS_ALL + ONLY_RESULTS)
    lims.poll()
    plant.run("delete from results where id = 'purged'")
    lims.poll()
    assert stored_results(quick) == {"purged": "1", "new": "2"}


def test_a_purge_that_leaves_a_mistyped_date_retracts_nothing(quick, plant, polled):
    plant.result("mistyped", minutes_ago(9000), "1")
    for number in range(14):
        plant.result(f"R{number:02}", minutes_ago(800 - number), "1")
    lims = polled(EVERY_POLL_READS_ALL + ONLY_RESULTS)
    lims.poll()
    plant.run("delete from results where id between 'R00' and 'R11'")
    lims.poll()
    assert list(stored_results(quick).values()) == ["1"] * 15
