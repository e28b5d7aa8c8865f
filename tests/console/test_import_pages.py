"""Imports that would replace something, and their undo, in Chromium against a real server."""

import pytest
from playwright.sync_api import expect

from tests.console.test_new_sensor_page import choose, set_zone
from tests.support.history_files import history_file
from tests.support.process import SETTINGS, TAGS, Process, at

pytestmark = pytest.mark.slow

PROCESS, SISTER = Process(), Process(seed=1)
MARKUP = "<img src=x onerror=alert(1)>.csv"


def dialog(tab):
    return tab.page.get_by_role("dialog").last


def undo(tab, what):
    tab.press("Undo…", tab.row("Imports", what))
    tab.confirm("Undo")
    expect(tab.row("Imports", what)).to_contain_text("Undone by admin")


def test_the_same_history_in_another_zone_is_asked_about_moved_and_undone(tab, server):
    client, content = server.client, history_file(PROCESS, range(100), local=True)
    tab.expected_errors = ["409"]
    client.put_sensor("zoned", SETTINGS | {"method": "linear", "timezone": "Asia/Tokyo"})
    client.import_file("zoned", content.encode(), timezone="UTC")
    before = client.samples("zoned").samples
    tab.open("zoned", "settings")
    tab.press("Import history…")
    choose(tab.page, "file", content, MARKUP)
    expect(dialog(tab)).to_contain_text("same history as the stored one, shifted 9h earlier")
    tab.press("Import")
    expect(dialog(tab)).to_contain_text("Answer the question first")
    assert client.samples("zoned").samples == before

    with tab.page.expect_response("**/import?*replace=true*"):
        dialog(tab).get_by_label("The file's times are right").check()
    expect(dialog(tab)).to_contain_text("It would replace 10 lab results")
    tab.press("Import")
    expect(dialog(tab)).to_contain_text("It replaced 300 stored readings")
    tab.confirm("Close")
    assert client.sensor("zoned").counts.samples == 100
    undo(tab, MARKUP)
    assert client.samples("zoned").samples == before

    tab.panel("Target").get_by_label("Name").fill("rvp")
    tab.press("Review changes…")
    expect(dialog(tab)).to_contain_text("Its 10 lab results stay with the old target")
    tab.confirm("Cancel")
    tab.page.get_by_label("It is the same quality").check()
    tab.press("Review changes…")
    expect(dialog(tab)).to_contain_text("10 lab results of 'quality' become results of 'rvp'")


def test_a_sisters_file_and_a_lab_workbook_on_an_asset(tab, server):
    client, page = server.client, tab.page
    tab.expected_errors = ["409"]
    client.put_sensor("first", SETTINGS | {"method": "linear", "asset": "column"})
    client.import_file("first", history_file(PROCESS, range(160)).encode())
    before = client.asset_samples("column").samples
    tab.sign_in()
    page.get_by_role("link", name="New sensor").click()
    set_zone(page, "UTC")
    choose(page, "history", history_file(SISTER, range(160)))
    page.get_by_label("Lab column").select_option("quality")
    page.get_by_label("Lab delay", exact=True).fill("5min")
    page.get_by_label("Method").select_option("linear")
    tab.press("Run backtest")
    page.get_by_label("Asset", exact=True).fill("column")
    tab.press("Go live")
    expect(tab.panel("4. Go live")).to_contain_text("This would replace 480 stored readings")
    assert (client.asset_samples("column").samples, client.find_sensor("history")) == (before, None)
    page.get_by_label("The file is right").check()
    tab.press("Go live")
    tab.panel("history is set up").wait_for()
    assert client.asset_samples("column").samples != before

    page.goto(f"{server.url}/#/assets/column")
    undo(tab, "history.csv")
    tab.press("Import history…")
    choose(page, "file", f"time,Result\n{at(5)},0.4\n{at(7.5)},0.5\n", "lab.csv")
    expect(dialog(tab)).to_contain_text("these become process tags: Result")
    tab.press("Import")
    tab.confirm("Close")
    tab.row("Tags", "Result").wait_for()
    undo(tab, "lab.csv")
    expect(tab.row("Tags", "Result")).to_have_count(0)
    assert (client.asset_samples("column").samples, client.asset("column").tags) == (before, TAGS)
