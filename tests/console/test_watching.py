"""What operators and lab staff see while they watch a sensor, in Chromium."""

import csv
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from playwright.sync_api import expect

from nowlab_storage.admin import connector_states
from nowlab_storage.admin.connector_states import ConnectorState
from nowlab_storage.clock import SECOND, now
from nowlab_storage.db.database import Database, sqlite_url
from tests.console.browsing import BEYOND_THE_SCREEN
from tests.support.process import SETTINGS, TAGS, Process, at

pytestmark = pytest.mark.slow

PROCESS = Process()
PHONE = {"width": 390, "height": 800}
BERLIN = SETTINGS | {"timezone": "Europe/Berlin", "method": "linear"}


def trained(server, name):
    """It has served minutes 200 to 299 of 2024, when Berlin is an hour ahead of UTC."""
    client = server.client
    client.put_sensor(name, BERLIN)
    client.store_samples(name, PROCESS.samples(0, 200))
    client.label_batch(name, PROCESS.labels(0, 200))
    client.wait_for_jobs(name)
    served = client.predict_batch(name, PROCESS.samples(200, 300)).predictions
    client.label_batch(name, PROCESS.labels(200, 290))
    client.wait_for_jobs(name)
    return served


@pytest.fixture(scope="module")
def served(server):
    """The estimates of the sensor "column", which no test adds to."""
    answers = trained(server, "column")
    server.client.train("column", "lwpls")
    server.client.wait_for_jobs("column")
    server.client.predict("column", method="lwpls", **PROCESS.sample(250))
    server.client.predict("column", dict.fromkeys(TAGS[:2], 9000.0), at(300))
    return answers


def ago(minutes):
    return (datetime.now(UTC) - timedelta(minutes=minutes)).isoformat()


def backdate(server, name, served_at):
    """Say when a sensor's estimates were served, in place of waiting."""
    with closing(sqlite3.connect(server.data_dir / "nowlab.db", timeout=60)) as database, database:
        own = "sensor_id = (SELECT id FROM sensors WHERE name = ?)"
        database.execute(f"UPDATE estimates SET served_at = {served_at} WHERE {own}", [name])


def point_at(tab, share):
    plot = tab.panel("Trend").locator(".u-over").first
    plot.scroll_into_view_if_needed()
    box = plot.bounding_box()
    tab.page.mouse.move(box["x"] + share * box["width"], box["y"] + box["height"] / 2)
    return tab.panel("Trend").locator(".readout").first


def saved_rows(tab, panel):
    with tab.page.expect_download() as download:
        tab.press("CSV", tab.panel(panel))
    return list(csv.DictReader(download.value.path().read_text().splitlines()))


def test_a_backlog_leaves_a_sensor_live_and_a_long_gap_does_not_excuse_silence(tab, server):
    client, values = server.client, PROCESS.sample(0)["values"]
    for name, minutes in [("backlog", range(8, 0, -1)), ("silent", [600, 10])]:
        client.put_sensor(name, BERLIN)
        for minute in minutes:
            client.predict(name, values, ago(minute))
    backdate(server, "backlog", "served_at - 40000000")
    backdate(server, "silent", "time")
    tab.sign_in()
    expect(tab.page.get_by_role("row").filter(has_text="silent")).to_contain_text("Stale")
    expect(tab.page.get_by_role("row").filter(has_text="backlog")).to_contain_text("Warming up")


def test_a_clock_that_is_ahead_is_flagged_and_not_followed(tab, server):
    client, values = server.client, PROCESS.sample(0)["values"]
    client.put_sensor("hasty", BERLIN)
    live = client.predict("hasty", values, ago(0.1)).time
    client.predict("hasty", values, ago(-60))
    client.label("hasty", time=ago(-4), value=20)  # near enough to be taken
    tab.expected_errors = ["422"]
    with tab.page.expect_response("**/sensors/hasty/trend*") as trend:
        tab.open("hasty", "lab")
    assert datetime.fromisoformat(trend.value.json()["end"]) == live
    expect(tab.panel("Now")).to_contain_text("Clock ahead")
    expect(tab.panel("Now")).to_contain_text(re.compile(r"stamped 60\smin ahead"))
    expect(tab.panel("Now")).not_to_contain_text("Stale")
    tab.page.get_by_label("Sample drawn").fill(ago(-60))
    tab.page.get_by_label("Result", exact=True).fill("20")
    tab.press("Enter result")
    drawn = tab.page.locator(".field").filter(has_text="Sample drawn")
    expect(drawn).to_contain_text("This is in the future")


def test_a_range_is_typed_and_kept_and_its_readout_and_csv_match_the_screen(tab, served):
    page, tab.expected_errors = tab.page, ["422"]
    tab.open("column", "trend")
    tab.press("Range…")
    page.get_by_label("From").fill("2024-01-01 05:00")
    page.get_by_label("To", exact=True).fill("2024-01-01 04:00")
    tab.press("Show")
    expect(page.locator(".field").filter(has_text="From")).to_contain_text("range is empty")
    page.get_by_label("To", exact=True).fill("2024-01-01 05:20")
    tab.confirm("Show")
    page.reload()
    expect(tab.panel("Trend")).to_contain_text("Paused: 20\u00a0min to 2024-01-01 05:20:00")

    rows = saved_rows(tab, "Trend")
    assert [row["time"] for row in rows] == [f"2024-01-01T05:{n:02}:00+01:00" for n in range(21)]
    assert [float(row["estimate"]) for row in rows] == [one.value for one in served[40:61]]
    assert [float(row["lab"]) for row in rows if row["lab"]] == list(PROCESS.lab[240:261:10])
    assert float(rows[0]["TI101"]) == PROCESS.values[240, 0]

    # Over ten days, a lab dot shares its pixels with the estimates of many moments.
    page.goto(f"{tab.url}/#/sensors/column/trend?start={at(280 - 7200)}&end={at(280 + 7200)}")
    expect(tab.panel("Trend")).to_contain_text("Paused: 10\u00a0d")
    readout = point_at(tab, 0.501)
    expect(readout).to_contain_text(re.compile(r"05:40:00 · lab .* · estimate \d"))
    shown = re.search(r"estimate ([\d.]+)", readout.inner_text())[1]
    assert float(shown) == pytest.approx(served[80].value, abs=0.006)

    page.get_by_role("link", name="Lab", exact=True).click()
    assert saved_rows(tab, "Lab results")[0]["time"] == "2024-01-01T01:00:00+01:00"


def test_a_phone_shows_every_reason_and_cuts_nothing_off(tab, server, served):
    page, name = tab.page, "overhead-butane-of-the-second-debutanizer-in-the-north-train"
    server.client.put_sensor(name, BERLIN)
    page.set_viewport_size(PHONE)
    tab.sign_in()
    row = page.get_by_role("row").filter(has_text="column")
    further = row.locator("details p").last
    expect(further).to_be_hidden()
    row.get_by_text("more reason").click()
    server.client.predict(name, PROCESS.sample(0)["values"])
    expect(page.get_by_role("row").filter(has_text=name)).to_contain_text("Warming up")
    expect(further).to_be_visible()  # although the page has updated
    assert page.evaluate(BEYOND_THE_SCREEN) == []
    for where, panel in [("models", "Serving"), ("lab", "Lab results"), ("trend", "Inputs")]:
        tab.open("column", where)
        tab.panel(panel).get_by_role("row").last.wait_for()
        if where == "trend":
            expect(point_at(tab, 0.98)).to_contain_text("interval")
        assert page.evaluate(BEYOND_THE_SCREEN) == []


def test_one_model_serves_and_the_page_switches_it(tab, server):
    client = server.client
    trained(server, "rivals")
    client.train("rivals", "lwpls")
    client.wait_for_jobs("rivals")
    tab.open("rivals", "models")
    rival, serving = tab.row("Serving", "lwpls"), tab.row("Serving", "Serving")
    tab.press("Pin", rival)
    expect(tab.page.get_by_role("dialog")).to_contain_text("still comes from linear")
    tab.confirm("Pin")
    expect(rival).to_contain_text(re.compile("On request.*Pinned"))
    expect(serving).to_have_text([re.compile("^linear")])
    tab.press("Switch to…", rival)
    tab.confirm("Switch")
    expect(serving).to_have_text([re.compile("^lwpls")])
    assert client.predict("rivals", **PROCESS.sample(300)).model.method == "lwpls"


def test_a_typo_is_called_suspect_and_a_retracted_result_is_offered_back(tab, server):
    def enter(time, value):
        page.get_by_label("Sample drawn").fill(f"2024-01-01 {time}")
        page.get_by_label("Result", exact=True).fill(value)
        tab.press("Enter result")

    def stored():
        [result] = server.client.labels("typos", start=at(310)).labels
        return result.value, result.state

    page, tab.expected_errors = tab.page, ["409"]
    trained(server, "typos")
    tab.open("typos", "lab")
    enter("06:10", "2000")  # its sample has not come, so nothing speaks against it yet
    expect(page.get_by_role("status")).to_contain_text(re.compile("Stored.*waits for its sample"))
    server.client.predict_batch("typos", PROCESS.samples(300, 315))
    warning = page.locator(".advice")
    expect(warning).to_contain_text(re.compile("Suspect 2000, drawn 2024-01-01 06:10"))
    tab.press("Retract", warning)
    tab.confirm("Retract")
    expect(warning).to_have_count(0)

    enter("06:10", "2000")
    expect(page.get_by_role("dialog")).to_contain_text("has a retracted result: 2000")
    tab.confirm("Cancel")
    assert stored() == (2000, "retracted")
    enter("06:10", f"{PROCESS.lab[310]:.2f}")
    tab.confirm("Restore")
    server.client.wait_for_jobs("typos")
    assert stored() == (round(PROCESS.lab[310], 2), "accepted")
    enter("06:10", "21")
    expect(page.locator(".complaint")).to_contain_text("Nothing was stored. This sample has")


def test_every_fault_label_is_reached_and_none_contradicts_in_silence(tab, server):
    def label(fault):
        tab.press("Label a range")
        for name, text in [("Fault", fault), ("From", at(1)), ("To", at(3))]:
            page.get_by_role("dialog").get_by_label(name, exact=True).fill(text)
        tab.press("Save label")

    def newest():
        [mark] = server.client.faults("marked", start=at(1), end=at(1)).faults
        return mark.fault, mark.retracted

    page, tab.expected_errors = tab.page, ["409", "422"]
    server.client.put_sensor("marked", BERLIN)
    ranges = [{"time": at(5 * n), "end": at(5 * n + 5), "fault": "normal"} for n in range(35)]
    ranges[1]["fault"] = "touching"
    assert not any(one.warning for one in server.client.label_batch("marked", ranges).labels)
    tab.open("marked", "lab")
    label("leak")
    expect(page.get_by_role("dialog", name="Two labels disagree")).to_contain_text("label normal")
    tab.confirm("Retract this one")
    assert newest() == ("leak", True)
    for fault in ("leak", "fouling"):
        label(fault)
        tab.press("Restore", page.get_by_role("dialog", name="Restore this label?"))
        expect(page.get_by_role("dialog")).to_have_attribute("aria-label", "Two labels disagree")
        assert newest() == (fault, False)
        tab.confirm("Retract this one" if fault == "leak" else "Keep both")
    for first_row in ("02:35", "01:20"):
        tab.press("Older", tab.panel("Fault labels"))
        expect(tab.row("Fault labels", first_row)).to_have_count(1)
    expect(tab.row("Fault labels", "Contradicts")).to_have_count(2)


def test_batches_are_named_and_kept_apart_and_one_that_finished_is_not_stale(tab, server):
    client, rng = server.client, np.random.default_rng(0)
    start = datetime.now(UTC) - timedelta(minutes=400)

    def batch(name, first, level, length=10):
        return [
            {
                "time": (start + timedelta(minutes=first + row)).isoformat(),
                "batch": name,
                "values": {"power": level + row + rng.normal(0, 0.1)},
            }
            for row in range(length)
        ]

    client.put_sensor("mixer", BERLIN | {"inputs": ["power"], "batch": {}})
    levels = {f"H{n}": 10 + n * 7 % 12 for n in range(12)}
    history = [batch(name, 15 * n, level) for n, (name, level) in enumerate(levels.items())]
    client.store_samples("mixer", [sample for one in history for sample in one])
    client.label_batch("mixer", [{"batch": name, "value": 2 * x} for name, x in levels.items()])
    client.wait_for_jobs("mixer")
    client.predict_batch("mixer", batch("B-1", 300, 15))
    backdate(server, "mixer", "time")
    tab.open("mixer", "trend")
    expect(tab.panel("Now")).to_contain_text(re.compile("Batch B-1.*Finished"))
    expect(tab.panel("Now").locator(".untrusted")).to_have_count(0)
    expect(tab.panel("Now")).to_contain_text("if it still runs, check the gateway")

    client.predict_batch("mixer", batch("B-2", 395, 11, 5) + batch("B-3", 395, 20, 5))
    strips = tab.panel("Now").locator(".headline")
    expect(strips).to_have_text([re.compile("Batch B-2"), re.compile("Batch B-3")])
    expect(tab.panel("Why this estimate")).to_contain_text(re.compile("batch B-[23]"))
    with tab.page.expect_response("**/trend?span=600s*") as answer:
        tab.press("10 min")
    for drawn in (answer.value.json()["estimates"], answer.value.json()["inputs"]["power"]):
        assert (sorted(drawn["batch"]), drawn["low"]) == (["B-2"] * 5 + ["B-3"] * 5, drawn["high"])
    expect(tab.panel("Trend")).to_contain_text(re.compile(r"10\smin"))
    expect(point_at(tab, 0.9)).to_contain_text(re.compile("batch B-2.*batch B-3"))
    tab.page.get_by_role("link", name="Overview").click()
    expect(tab.page.get_by_role("row").filter(has_text="mixer")).to_have_count(2)

    # Two days on, only the lab can tell the end of a batch from that of its gateway.
    start -= timedelta(days=2)
    client.put_sensor("cut-off", BERLIN | {"inputs": ["power"], "batch": {}})
    history = [batch(name, 15 * n, level) for n, (name, level) in enumerate(levels.items())]
    client.store_samples("cut-off", [sample for one in history for sample in one])
    client.label_batch("cut-off", [{"batch": name, "value": 2 * x} for name, x in levels.items()])
    client.wait_for_jobs("cut-off")
    assert client.predict_batch("cut-off", batch("B-1", 300, 15)).predictions[-1].value
    backdate(server, "cut-off", "time")
    expect(tab.page.get_by_role("row").filter(has_text="cut-off")).to_contain_text("Stale")
    client.label_batch("cut-off", [{"batch": "B-1", "value": 30}])
    expect(tab.page.get_by_role("row").filter(has_text="cut-off")).to_contain_text("Finished")


def test_grades_specs_composites_analysers_and_exclusions_have_their_places(tab, server):
    def samples(start, end):
        made = PROCESS.samples(start, end)
        for row, sample in enumerate(made, start):
            sample["values"]["grade"] = "WINTER" if row // 50 % 2 else "SUMMER"
        return made

    def enter(**fields):
        for name, text in fields.items():
            page.locator(f"form.inline [name={name}]").fill(text)
        tab.press("Enter result")
        expect(page.locator("form.inline [name=time]")).to_be_empty()

    page, client = tab.page, server.client
    ratio, grade = (
        {"name": "ratio", "formula": "FI102 / PI103"},
        {"name": "grade", "kind": "category"},
    )
    target = {"name": "rvp", "spec": {"SUMMER": [None, 60], "WINTER": [60, 90]}}
    client.put_sensor("graded", BERLIN | {"inputs": ["TI101", ratio, grade], "target": target})
    client.store_samples("graded", samples(0, 200))
    client.label_batch("graded", PROCESS.labels(0, 200))
    client.label("graded", time=at(205), value=21.5, source="GC")
    client.wait_for_jobs("graded")
    client.predict_batch("graded", samples(200, 301))

    tab.open("graded", "lab?span=6000")  # minutes 200 to 300
    expect(tab.panel("Now")).not_to_contain_text("off spec")  # the number is not current
    enter(time=at(260), end=at(280), value="20.5")
    expect(tab.row("Lab results", "composite of 20")).to_contain_text("lab")
    enter(time=at(210), source="gc", value="22.5")
    page.get_by_label("Show results of").select_option("GC")
    expect(tab.row("Lab results", "GC")).to_have_count(2)
    tab.drag_over_trend(0.2, 0.3)
    tab.press("Exclude instead…")
    page.get_by_label("Only this tag").fill("TI101")
    tab.confirm("Exclude")
    for share, text in [
        (0.1, "<1% off spec.*spec ≤ 60 · GC 22.5"),
        (0.25, "TI101 excluded"),
        (0.7, r"05:20:00 to .*05:40:00 · composite 20.5 · estimate \d"),
        (0.9, ">99% off spec.*spec 60 to 90"),
    ]:
        expect(point_at(tab, share)).to_contain_text(re.compile(text))
    tab.press("Undo")
    tab.confirm("Undo")
    expect(tab.panel("Excluded periods")).to_contain_text("None.")

    tab.open("graded", "trend?span=6000")
    expect(tab.row("Analysers", "GC")).to_contain_text("Calibrating")
    expect(tab.row("Inputs", "grade")).to_contain_text("SUMMER")
    calculated = PROCESS.values[:, 1] / PROCESS.values[:, 2]
    expect(tab.row("Inputs", "ratio")).to_contain_text(f"= FI102 / PI103{calculated[300]:.3f}")
    if page.get_by_label("Draw ratio").get_attribute("aria-pressed") == "false":
        tab.press("Draw ratio")
    bands = tab.panel("Trend").locator("figure").filter(has_text="grade")
    bands.locator(".u-over").click(position={"x": 20, "y": 10})
    expect(bands).to_contain_text("SUMMER")
    first = saved_rows(tab, "Trend")[0]
    assert (first["grade"], float(first["ratio"])) == ("SUMMER", calculated[200])

    tab.open("graded", "control")
    expect(tab.panel("Gains")).to_contain_text("grade = ")
    choices = tab.panel("What if").locator("option")
    expect(choices).to_have_count(4)
    assert set(choices.all_inner_texts()) == {"TI101", "ratio", "FI102", "PI103"}
    client.predict("graded", samples(250, 251)[0]["values"])
    expect(tab.panel("Now")).to_contain_text("% off spec")


def test_messages_speak_to_people(tab, server, served):
    page, tab.expected_errors = tab.page, ["422"]
    years_later = server.client.predict("column", PROCESS.sample(0)["values"], store=False)
    assert re.search(r"\d years", " ".join(one.message for one in years_later.reasons))
    tab.open("column", "models")
    tab.press("Train…")
    page.get_by_label("Method").select_option("ddlp-sfda")
    tab.press("Train", page.get_by_role("dialog"))
    expect(page.get_by_role("dialog")).to_contain_text('Label a stretch of "normal" running')
    tab.confirm("Cancel")
    tab.press("Name")
    page.get_by_label("Name", exact=True).fill("x" * 300)
    tab.press("Save")
    expect(page.locator(".field .complaint")).to_have_text("Use at most 256 characters.")


def test_connectors_show_their_state_and_error_and_a_dead_one_is_forgotten(tab, server):
    page, dead, error = tab.page, "opc.tcp://dcs.example:4840/a?b", "<b>Refused</b>: no route"
    reports = {"lims": now() + 3600 * SECOND, dead: now() - 60 * SECOND}
    with closing(Database(sqlite_url(server.data_dir / "nowlab.db"))) as database:
        for name, time in reports.items():
            fields = "opcua", "", "host-1", "running", time, time, error, time, {"readings": 12345}
            with database.write() as connection:
                connector_states.report(connection, ConnectorState(name, *fields))
    printed = server.run("connectors", "list").stdout
    assert re.search(r"lims +opcua +running .* readings 12345", printed) and error in printed

    tab.sign_in()
    page.get_by_role("link", name="Connectors").click()
    live, gone = (tab.row("Connectors and receivers", name) for name in reports)
    expect(live).to_contain_text(re.compile(f"Running.*readings:.12.345.*{error}"))
    expect(live.get_by_role("button")).to_have_count(0)
    expect(gone).to_contain_text("Gone")
    page.set_viewport_size(PHONE)
    assert page.evaluate(BEYOND_THE_SCREEN) == []
    tab.press("Forget…", gone)
    tab.confirm("Forget")
    expect(gone).to_have_count(0)
    assert [one.name for one in server.client.list_connectors()] == ["lims"]


def test_the_overview_turns_pages_and_searches_all_of_them(tab, server):
    names = [f"paged {number:02}" for number in range(55)]
    for name in names:
        server.client.put_sensor(name, SETTINGS)
    page, links = tab.page, tab.page.locator(".overview td.name a")
    tab.sign_in()
    page.get_by_label("Filter").fill("PAGED")
    expect(links).to_have_text(names[:50])
    tab.press("Next")
    expect(links).to_have_text(names[50:])
    expect(page.get_by_text("51 to 55 of 55")).to_be_visible()
    page.get_by_label("Filter").fill("paged 07")
    expect(links).to_have_text(["paged 07"])
    page.get_by_label("Filter").fill("no such")
    expect(page.get_by_text("No sensor matches the filter.")).to_be_visible()
    shown = server.run("overview", "paged", "--limit", "2", "--offset", "52").stdout
    assert re.findall(r"paged \d+|--offset \d+", shown) == ["paged 52", "paged 53", "--offset 54"]
    for name in names:
        server.client.delete_sensor(name)
