"""The New sensor page, and an imported sensor's backtest, in a browser."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from nowlab.client import Client
from nowlab_storage.db.database import sqlite_url
from tests.connectors.polled import ONLY_READINGS, PlantDatabase, iso, minutes_ago
from tests.connectors.running import connectors, soon
from tests.support.process import SETTINGS, START, TAGS, at
from tests.support.setup_files import PROCESS, ROWS, history_csv, lab_csv, logged

pytestmark = pytest.mark.slow

FEBRUARY = START + timedelta(days=31)
LAB = "Lab file, if separate"


@pytest.fixture
def page(tab):
    tab.expected_errors = ["409", "422", "ERR_FAILED"]
    tab.sign_in()
    tab.page.get_by_role("link", name="New sensor").click()
    set_zone(tab.page, "UTC")
    return tab.page


def set_zone(page, zone):
    page.get_by_label("time zone").fill(zone)
    page.get_by_label("time zone").blur()


def choose(page, which, content, name=None):
    file = {"name": name or f"{which}.csv", "mimeType": "text/csv", "buffer": content.encode()}
    page.locator(f"[name={which}]").set_input_files(file)


def group(page, name):
    return page.get_by_role("group", name=name, exact=True)


def backtest(tab):
    tab.page.get_by_label("Lab delay", exact=True).fill("5min")
    tab.page.get_by_label("Method").select_option("lwpls")
    tab.press("Run backtest")


def test_each_file_has_its_own_options_and_a_wrong_one_can_be_removed(tab, page, server):
    choose(page, "history", history_csv(layout="%d/%m/%Y %H:%M", start=FEBRUARY))
    expect(tab.panel("1. History file")).to_contain_text('Set "Date order" to "Day, month, year"')
    group(page, "History file").get_by_label("Date order").select_option("dmy")
    choose(page, "lab", "nothing of use")
    expect(tab.panel("1. History file")).to_contain_text("In the lab file:")
    tab.press("Remove", group(page, LAB))
    expect(page.get_by_label("Lab column").locator("option")).to_have_text(["Choose…", *TAGS])

    choose(page, "lab", lab_csv(layout="%m/%d/%Y %H:%M", start=FEBRUARY))
    group(page, LAB).get_by_label("Date order").select_option("dmy")
    expect(group(page, LAB)).to_contain_text("from 2024-01-02")
    backtest(tab)
    expect(tab.panel("3. Backtest")).to_contain_text(
        "The samples run from 2024-02-01 00:00 to 2024-02-01 02:39, "
        "and the results from 2024-01-02 00:00 to 2024-01-02 02:30."
    )
    group(page, LAB).get_by_label("Date order").select_option("mdy")
    expect(group(page, LAB)).to_contain_text("from 2024-02-01")
    expect(group(page, "History file")).to_contain_text("from 2024-02-01")

    tab.press("Run backtest")
    with page.expect_response("**/sensors/history?*"):  # it has begun to answer
        tab.press("Go live")
    page.reload()
    page.get_by_role("heading", name="1. History file").wait_for()
    left = server.client.find_sensor("history")
    assert left is None or (left.counts.samples, left.counts.labels) == (ROWS, 16)


def test_a_columns_role_is_shown_and_chosen(tab, page, server):
    lines = PROCESS.csv(ROWS).splitlines()
    flags = ["Zq", *("x" if row == 7 else "" for row in range(ROWS))]
    choose(page, "history", "\n".join(map(",".join, zip(lines, flags, strict=True))), "flagged.csv")
    file = group(page, "History file")
    expect(file).to_contain_text("Zq (unused)")
    expect(file).to_contain_text("Not used: 'Zq'")
    file.get_by_text("Change a column's role").click()
    file.get_by_label("Role of Zq").select_option("time")
    expect(tab.panel("1. History file")).to_contain_text("'Zq' holds no dates")
    file.get_by_label("Role of Zq").select_option("quality")
    expect(file).to_contain_text("Zq (quality)")
    file.get_by_label("Role of PI103").select_option("unused")
    expect(file).to_contain_text("PI103 (unused)")
    expect(page.get_by_label("Use PI103")).to_have_count(0)

    page.get_by_label("Lab column").select_option("quality")
    backtest(tab)
    tab.press("Go live")
    tab.panel("flagged is set up").wait_for()
    assert server.client.sensor("flagged").counts.samples == ROWS - 1


def test_corrections_keep_what_they_should_and_a_delay_needs_its_unit(tab, page, server):
    choose(page, "history", PROCESS.csv(ROWS))
    page.get_by_label("Lab column").select_option("TI101")
    expect(page.get_by_label("Use TI101")).not_to_be_checked()
    page.get_by_label("Use PI103").uncheck()
    page.get_by_label("Lab column").select_option("quality")
    page.get_by_label("Unit", exact=True).fill("wt%")
    estimators = [one for one in server.client.methods() if one.task == "regression"]
    offered = [f"{one.name}: {one.title}" for one in estimators if not one.needs_source]
    expect(page.get_by_label("Method").locator("option")).to_have_text(offered)
    page.get_by_label("Method").select_option("lwpls")
    page.get_by_label("Lab delay", exact=True).fill("4")
    tab.press("Run backtest")
    expect(tab.panel("2. Target and inputs")).to_contain_text("needs a number and a unit")
    expect(tab.panel("3. Backtest")).to_have_count(0)
    page.get_by_label("Lab delay, measured in").select_option("h")

    set_zone(page, "Asia/Tokyo")
    expect(group(page, "History file")).to_contain_text("from 2024-01-01 09:00")
    kept = {"Unit": "wt%", "Lab delay": "4", "Lab delay, measured in": "h"}
    for label, value in kept.items():
        expect(page.get_by_label(label, exact=True)).to_have_value(value)
    expect(page.get_by_label("Method")).to_have_value("lwpls")
    assert [page.get_by_label(f"Use {tag}").is_checked() for tag in TAGS] == [True, True, False]


def test_a_copy_of_the_lab_value_starts_unticked_with_the_reason(tab, page):
    choose(page, "history", history_csv(LIMS=logged(25)))
    choose(page, "lab", lab_csv())
    expect(tab.row("2. Target and inputs", "LIMS")).to_contain_text(
        "It repeats the lab results of quality, about 25min later"
    )
    tab.press("Tick all")
    assert [page.get_by_label(f"Use {tag}").is_checked() for tag in ("TI101", "LIMS")] == [
        True,
        False,
    ]


def test_a_repeated_autumn_hour_raises_the_question_of_the_zone(tab, page):
    clock = [*range(0, 180, 10), *range(120, 300, 10)]
    rows = [f"2024-10-27 {at // 60:02}:{at % 60:02},{row * 1.5}" for row, at in enumerate(clock)]
    choose(page, "history", "\n".join(["time,flow", *rows]))
    expect(tab.panel("1. History file").get_by_role("alert")).to_contain_text("an hour comes twice")
    expect(page.get_by_label("time zone")).to_be_focused()
    set_zone(page, "Europe/Berlin")
    expect(group(page, "History file")).to_contain_text("36 rows")
    expect(tab.panel("1. History file").get_by_role("alert")).to_have_count(0)


def test_a_grade_a_formula_a_spec_and_composites_go_live(tab, page, server):
    grades = ["grade", *("AB"[row // 40 % 2] for row in range(ROWS))]
    lines = zip(history_csv().splitlines(), grades, strict=True)
    choose(page, "history", "\n".join(map(",".join, lines)), "graded.csv")
    results = [f"{at(row)},{at(row + 4)},{PROCESS.lab[row]}" for row in range(0, ROWS, 10)]
    choose(page, "lab", "\n".join(["time,shut,quality", *results]))
    group(page, LAB).get_by_text("Reading options").click()
    expect(group(page, LAB)).to_contain_text("16 rows")
    page.get_by_text("Calculated inputs, shutdowns and spec").click()
    tab.press("Add a calculated input")
    page.get_by_label("Calculated input").fill("ratio")
    page.get_by_label("Formula", exact=True).fill("FI102 /")
    page.get_by_label("Use PI103").uncheck()
    page.locator("[name=spec]").select_option("range")
    page.get_by_label("High spec").first.fill("25")
    group(page, LAB).get_by_label("End of a composite").fill("shut")
    group(page, LAB).get_by_label("End of a composite").blur()
    expect(page.get_by_label("Use grade")).to_be_checked()
    backtest(tab)
    expect(page.locator(".field .complaint")).to_contain_text("At character 8")
    page.get_by_label("Formula", exact=True).fill("FI102 / PI103")
    tab.press("Run backtest")
    expect(tab.panel("3. Backtest").locator(".legend")).to_contain_text("Spec")
    tab.press("Go live")
    expect(tab.panel("graded is set up").locator("pre")).to_contain_text('"PI103":null')
    made = server.client.sensor("graded")
    assert {tag.name for tag in made.input_tags} == {"TI101", "FI102", "grade", "ratio"}
    assert made.target.spec == (None, 25)
    assert server.client.labels("graded").labels[0].end == START + timedelta(minutes=4)
    assert server.client.samples("graded").samples[40].values["grade"] == "B"


def with_shutdown():
    """Rows 100 to 119 read zero, and so does the lab."""
    running = (np.arange(len(PROCESS.lab)) // 20 != 5).astype(float)
    history = history_csv(**dict(zip(TAGS, PROCESS.values.T * running, strict=True)))
    lab = lab_csv().splitlines()
    lab[11:13] = [f"{line.partition(',')[0]},0" for line in lab[11:13]]
    return history, "\n".join(lab)


def test_going_live_is_all_or_nothing_and_its_key_stays(tab, page, server, tmp_path):
    history, lab = with_shutdown()
    (tmp_path / "taken.csv").write_text(history)
    server.client.put_sensor("taken", SETTINGS | {"asset": "tower", "timezone": "Asia/Tokyo"})
    page.locator("[name=history]").set_input_files(tmp_path / "taken.csv")
    choose(page, "lab", lab)
    expect(group(page, LAB)).to_contain_text("16 rows")
    backtest(tab)
    parity = page.get_by_role("img", name="Estimates against lab results")
    expect(parity).to_be_visible()
    ticks = [
        float(text) for text in parity.locator("text").all_text_contents() if text[0].isdigit()
    ]
    assert min(ticks) > 10  # the shutdown's zeros lie off the scale

    step = tab.panel("4. Go live")
    tab.press("Go live")
    expect(step).to_contain_text("exists already")
    page.get_by_label("Sensor name").fill("free")
    page.get_by_label("Asset").fill("tower")
    tab.press("Go live")
    expect(step).to_contain_text("has the timezone Asia/Tokyo")
    server.client.put_asset("tower", {"timezone": "UTC"})
    server.client.create_key("narrow", "gateway", ["taken"])

    (tmp_path / "taken.csv").write_text("saved again, with other content")
    page.route("**/sensors/free?*", lambda route: route.abort(), times=1)
    tab.press("Go live")
    expect(step).to_contain_text("The connection was lost")
    assert server.client.find_sensor("free") is None

    server.client.put_sensor("free", SETTINGS)  # somebody else's
    tab.press("Go live")
    expect(step).to_contain_text("exists already")
    server.client.delete_sensor("free")

    tab.lose_next_answer("sensors/free")
    tab.press("Go live")
    expect(step).to_contain_text("The connection was lost")
    assert server.client.find_sensor("free")
    tab.press("Go live")
    expect(tab.panel("free is set up")).to_contain_text(f"{ROWS} samples and 16 lab results")
    expect(tab.panel("free is set up")).to_contain_text("The key 'narrow' does not cover")

    page.get_by_role("button", name="Make a gateway key").dblclick()
    key = page.locator("code").inner_text()
    set_zone(page, "Europe/Rome")
    expect(group(page, "History file")).to_contain_text(f"{ROWS} rows")  # of the file as it was
    page.get_by_label("Use PI103").uncheck()
    expect(page.locator("code")).to_have_text(key)
    with Client(server.url, key) as gateway:
        answers = gateway.predict_asset("tower", PROCESS.sample(ROWS)["values"]).predictions
    assert {one.sensor for one in answers} == {"free", "taken"}


def test_an_imported_sensor_shows_its_backtest_until_it_is_live(tab, server, tmp_path):
    (tmp_path / "unit.csv").write_text(history_csv(LIMS=logged(5)))
    (tmp_path / "lab.csv").write_text(lab_csv(layout="%m/%d/%Y %H:%M"))
    command = ["import", tmp_path / "unit.csv", "--labels", tmp_path / "lab.csv"]
    command += ["--target", "quality", "--method", "lwpls", "--lab-date-order", "mdy"]
    assert "4 needs a unit" in server.run(*command, "--lab-delay", "4").stderr
    assert "LIMS is left out" in server.run(*command, "--lab-delay", "4min").stderr

    server.client.exclude("unit", at(120), at(125))
    tab.open("unit", "trend", server.client.create_key("watcher", "viewer").key)
    shown = tab.panel("Backtest")
    expect(shown).to_contain_text("the best use of the lab alone")
    expect(shown).to_contain_text("Not live")
    expect(shown.locator(".legend")).to_contain_text("Excluded")
    scored = server.client.backtest("unit").findings.summary.scored
    for plot in ("Estimates against lab results", "Estimate minus lab result over time"):
        expect(shown.get_by_role("img", name=plot).locator("circle")).to_have_count(scored)
    assert server.client.estimates("unit").estimates == []

    server.client.predict("unit", PROCESS.sample(ROWS)["values"], datetime.now(UTC))
    with tab.page.expect_response("**/estimates?limit=1"):
        tab.page.reload()
    expect(tab.panel("Trend")).to_be_visible()
    expect(shown).to_have_count(0)
    tab.page.get_by_role("link", name="Backtest").click()
    expect(shown).to_contain_text("the best use of the lab alone")

    tab.page.get_by_label("Most inputs").fill("2")
    tab.page.get_by_label("Always choose").select_option("PI103")
    tab.page.get_by_label("Try fewer lab results").check()
    tab.press("Run backtest")
    expect(tab.row("Shortlist", "PI103")).to_contain_text("Forced")
    expect(tab.row("With fewer lab results", "1 in 8")).to_be_visible()
    asked = ["sensors", "backtest", "unit", "--select", "2", "--force", "PI103", "--lab-rates"]
    assert json.loads(server.run(*asked, "--json").stdout)["inputs"] == ["TI101", "PI103"]


def test_a_sensor_is_made_with_no_file_and_the_command_fetches_more(tab, server, tmp_path):
    plant, tags = PlantDatabase(f"sqlite:///{tmp_path}/plant.db"), ["<b>1", "LI2"]
    times = [minutes_ago(minutes) for minutes in range(3000, 0, -30)]
    plant.insert("history", [{"tag": t, "time": at, "value": 1} for at in times for t in tags])
    settings = f'[sql]\nurl = "{plant.url}"\ninterval = "300ms"\n{ONLY_READINGS}'
    site = SimpleNamespace(database=SimpleNamespace(url=sqlite_url(server.data_dir / "nowlab.db")))
    with connectors(site, tmp_path, settings):
        soon(server.client.sources)
        tab.sign_in()
        tab.page.get_by_role("link", name="New sensor").click()
        step = tab.panel("Or fetch the history from a connector")
        entries = {
            "First day": "last week",
            "New sensor's name": "fetched",
            "What the lab measures": "C4",
            "Time to a result": "2h",
            "Tags to read": "\n".join([*tags, "mistyped"]),
        }
        for label, text in entries.items():
            step.get_by_label(label, exact=True).fill(text)
        tab.press("Make it and fetch")
        expect(step).to_contain_text("Write the date as")
        step.get_by_label("First day", exact=True).fill(iso(times[60]))
        tab.press("Make it and fetch")
        expect(step).to_contain_text("Fetched 40 samples")
        expect(step).to_contain_text("No reading was found for mistyped")

        done = server.run("fetch", "fetched", "--start", "2020-01-01", "--end", iso(times[70]))
        assert "Stored 60 new samples" in done.stdout, done.stderr
        assert f"imports undo {server.client.imports(sensor='fetched')[0].id}" in done.stdout
        plant.insert("history", [{"tag": "LI2", "time": minutes_ago(0), "value": 2}])
        soon(lambda: server.client.sensor("fetched").counts.samples == 101)
