"""Settings, assets, keys and the report in Chromium, against a real server."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.process import SETTINGS, TAGS, Process

pytestmark = pytest.mark.slow

PROCESS = Process()
MARKUP = "<img src=x onerror=alert(1)> #?%&"
DECLARED = {"name": "TI101", "gain": [0, 2], "lag": "90s", "critical": True}
UNSHOWN = {"heading": True, "adapt": "bias", "bias": {"max_step": 0.5}}


@pytest.fixture
def sensor(server):
    """With settings that the form does not show."""
    client = server.client
    own = {"inputs": [DECLARED, *TAGS[1:]], "method": "linear", "timezone": "Asia/Tokyo"}
    client.put_sensor(MARKUP, SETTINGS | own | UNSHOWN)
    client.store_samples(MARKUP, PROCESS.samples(0, 150))
    yield MARKUP
    for view in client.sensors():
        client.delete_sensor(view.name)


def stored(server, name=MARKUP):
    return server.client.sensor(name).settings().model_dump(mode="json", exclude_defaults=True)


def dialog(tab):
    return tab.page.get_by_role("dialog").last


def edit_tag(tab, panel, name, **fields):
    tab.press("Edit", tab.row(panel, name))
    for label, text in fields.items():
        dialog(tab).get_by_label(label, exact=True).fill(text)
    tab.confirm("OK")


def apply(tab, *shown):
    tab.press("Review changes…")
    for text in shown:
        expect(dialog(tab)).to_contain_text(text)
    tab.confirm("Apply")


def test_a_change_is_shown_first_and_drops_nothing(tab, server, sensor):
    client, page = server.client, tab.page
    client.label_batch(sensor, PROCESS.labels(0, 150))
    client.wait_for_jobs(sensor)
    client.approve(sensor, client.gains(sensor).model.version)
    before = stored(server)
    tab.open(sensor, "settings")
    tab.press("Review changes…")
    expect(page.get_by_text("Nothing would change.")).to_be_visible()

    edit_tag(tab, "Inputs", "TI101", Name="TI101A", Unit="K", Highest="400")
    tab.press("Remove", tab.row("Inputs", "PI103"))
    tab.panel("Target").get_by_label("Name").fill("butane")
    page.get_by_label("It is the same quality").check()
    page.get_by_label("Lab delay", exact=True).fill("4")
    page.get_by_label("The plant runs").select_option("tag")
    tab.panel("Running").get_by_label("Tag", exact=True).fill("FI102")
    page.get_by_label("Above").fill("5")
    page.get_by_label("Method").select_option("lwpls")
    tab.press("Review changes…")
    expect(tab.panel("Lab")).to_contain_text("needs a number and a unit")
    page.get_by_label("Lab delay, measured in").select_option("min")
    tab.press("Review changes…")
    expect(dialog(tab)).to_contain_text("The approval of version")
    tab.confirm("Cancel")
    assert stored(server) == before

    apply(tab, "lab_delay0s4min")
    assert stored(server) == before | {
        "inputs": [DECLARED | {"name": "TI101A", "unit": "K", "limits": [None, 400]}, "FI102"],
        "target": "butane",
        "lab_delay": "4min",
        "running": {"tag": "FI102", "above": 5},
        "method": "lwpls",
    }
    assert client.sensor(sensor).counts.labels == 15
    assert client.samples(sensor, limit=1).samples[0].values["TI101A"] == PROCESS.values[0, 0]


def add_tag(tab, button, name, kind=None):
    tab.press(button)
    dialog(tab).get_by_label("Name").fill(name)
    if kind:
        dialog(tab).get_by_role("combobox", name="It is").select_option(kind)


def test_formulas_grades_specs_analysers_and_a_schedule(tab, server, sensor):
    page, before = tab.page, stored(server)
    tab.expected_errors.append("422")
    server.client.put_sensor(sensor, before | {"bias": None})
    tab.open(sensor, "settings")
    add_tag(tab, "Add an input…", "ratio", "formula")
    formula = dialog(tab).get_by_role("textbox", name="Formula")
    for text, place in [("FI102 / cube(2)", 8), ("PI103 * FI10", 8), ("2 * quality", 4)]:
        formula.fill(text)
        tab.press("OK")
        expect(dialog(tab).get_by_role("alert")).to_contain_text(f"At character {place + 1} ")
        assert formula.evaluate("box => [box.selectionStart, box.matches(':focus')]") == [
            place,
            True,
        ]
    formula.fill("FI102 / PI103")
    tab.confirm("OK")
    add_tag(tab, "Add an input…", "grade", "category")
    tab.confirm("OK")
    edit_tag(tab, "Inputs", "PI103Edit", Name="P")
    add_tag(tab, "Add an analyser…", "AI1")
    dialog(tab).get_by_label("Delay", exact=True).fill("20min")
    tab.confirm("OK")
    page.get_by_role("combobox", name="Spec").select_option("grades")
    tab.panel("Target").get_by_label("Grade", exact=True).fill("SUMMER")
    tab.panel("Target").get_by_role("textbox", name="High spec").fill("60")
    page.get_by_label("A result is due every", exact=True).fill("8h")
    page.get_by_label("Mon", exact=True).check()
    page.get_by_label("The plant runs").select_option("formula")
    page.get_by_role("textbox", name="Condition").fill("FI102 > 1 and")
    tab.press("Review changes…")
    expect(tab.panel("Running").get_by_role("alert")).to_contain_text("At character")
    page.get_by_role("textbox", name="Condition").fill("FI102 > 1")
    apply(tab, "No history: grade, AI1.")
    added = [{"name": "ratio", "formula": "FI102 / P"}, {"name": "grade", "kind": "category"}]
    wanted = {
        "inputs": [DECLARED, "FI102", "P", *added],
        "target": {"name": "quality", "spec": {"SUMMER": [None, 60]}},
        "running": "FI102 > 1",
        "analysers": [{"name": "AI1", "delay": "20min"}],
        "lab_schedule": {"every": "8h", "weekdays": ["mon"]},
    }
    assert wanted.items() <= stored(server).items()
    page.get_by_label("Interval coverage").fill("80")
    apply(tab)
    assert wanted.items() <= stored(server).items()


def test_another_persons_change_is_kept_or_named(tab, server, sensor):
    def meanwhile(**changes):
        server.client.put_sensor(sensor, stored(server) | changes)

    tab.expected_errors.append("412")
    coverage = tab.page.get_by_label("Interval coverage")
    tab.open(sensor, "settings")
    coverage.fill("80")
    meanwhile(scan="2s")
    tab.press("Review changes…")
    dialog(tab).wait_for()
    meanwhile(hold="1h")
    tab.press("Apply")
    expect(dialog(tab)).to_contain_text("was changed since")
    tab.confirm("Cancel")
    apply(tab)
    assert {"coverage": 0.8, "scan": "2s", "hold": "1h"}.items() <= stored(server).items()

    coverage.fill("70")
    meanwhile(coverage=0.95)
    tab.press("Review changes…")
    expect(tab.page.get_by_text("Someone else has changed coverage")).to_be_visible()
    tab.press("Discard")
    expect(coverage).to_have_value("95")


def test_copy_file_rename_and_delete(tab, server, sensor, tmp_path):
    page, before = tab.page, stored(server)
    server.client.put_sensor("taken", SETTINGS)
    server.client.put_sensor("fed", SETTINGS | {"asset": "tower"})
    server.client.create_key("tower-gateway", "gateway", ["fed"])
    tab.open(sensor, "settings")
    with page.expect_download() as download:
        tab.press("Save as a file")
    tab.press("Copy…")
    dialog(tab).get_by_label("Name of the copy").fill("taken")
    tab.press("Review changes…", dialog(tab))
    expect(dialog(tab)).to_contain_text("exists already")
    dialog(tab).get_by_label("Name of the copy").fill("copy")
    dialog(tab).get_by_label("Asset").fill("tower")
    tab.press("Review changes…", dialog(tab))
    expect(dialog(tab)).to_contain_text("The key 'tower-gateway' does not cover this sensor")
    expect(page.get_by_role("dialog")).to_have_count(1)
    tab.confirm("Cancel")
    tab.press("Copy…")
    dialog(tab).get_by_label("Name of the copy").fill("copy")
    tab.press("Review changes…", dialog(tab))
    tab.confirm("Apply")
    page.get_by_role("heading", name="copy", exact=True).wait_for()
    assert stored(server, "copy") == before

    tab.open("taken", "settings")
    page.get_by_role("heading", name="taken", exact=True).wait_for()
    tab.press("Load a file…")
    page.get_by_label("Settings file").set_input_files(download.value.path())
    tab.press("Review changes…", dialog(tab))
    tab.confirm("Apply")
    assert stored(server, "taken") == before
    assert "counts" not in json.loads(download.value.path().read_text())

    tab.press("Rename…")
    page.get_by_label("New name").fill("renamed")
    tab.confirm("Rename")
    page.get_by_role("heading", name="renamed", exact=True).wait_for()
    tab.press("Delete…")
    page.get_by_label("Type renamed to confirm").fill("renamed")
    tab.confirm("Delete")
    assert {one.name for one in server.client.sensors()} == {sensor, "copy", "fed"}


def test_an_asset_from_nothing_to_history_and_back(tab, server, tmp_path):
    page, file = tab.page, tmp_path / "history.csv"
    tab.expected_errors.append("422")
    file.write_text("time,TI101,FI102\n01/02/2024 08:00,1,2\n01/02/2024 08:01,3,4\n")
    tab.sign_in()
    page.get_by_role("link", name="Assets").click()
    tab.press("New asset…")
    page.get_by_label("Name").fill(MARKUP)
    page.get_by_label("Time zone").fill("Asia/Tokyo")
    tab.confirm("Make")
    tab.press("Import history…")
    dialog(tab).locator("[type=file]").set_input_files(file)
    page.get_by_label("Date order").select_option("dmy")
    expect(dialog(tab)).to_contain_text("would store 2 new samples")
    expect(dialog(tab)).to_contain_text("from 2024-02-01 08:00:00")
    assert server.client.asset(MARKUP).counts.samples == 0
    tab.press("Import")
    tab.confirm("Close")

    edit_tag(tab, "Tags", "TI101", Name="top", Unit="K")
    apply(tab, "tags.top")
    assert server.client.asset_samples(MARKUP).samples[0].values == {"top": 1, "FI102": 2}
    tab.press("Delete the asset…")
    page.get_by_label("to confirm").fill(MARKUP)
    tab.confirm("Delete")
    assert MARKUP not in [one.name for one in server.client.assets()]


def test_a_key_is_made_shown_and_revoked(tab, server, sensor):
    page = tab.page
    tab.sign_in()
    page.get_by_role("link", name="Keys").click()
    for name in ("first", "second"):
        tab.press("New key…")
        page.get_by_label("Name").fill(name)
        page.get_by_label("Good for").select_option("some")
        page.get_by_label(sensor).check()
        tab.confirm("Make")
    first, second = page.locator("code").all_inner_texts()
    identity = server.http.get("/me", headers={"Authorization": f"Bearer {first}"}).json()
    assert identity == {"name": "first", "role": "viewer", "sensors": [sensor]}
    tab.press("Revoke…", tab.row("All keys", "first"))
    tab.confirm("Revoke")
    assert server.http.get("/me", headers={"Authorization": f"Bearer {first}"}).status_code == 401

    tab.press("Sign out")
    page.goto("about:blank")
    tab.open(sensor, "settings", second)
    expect(page.get_by_label("Interval coverage")).to_be_disabled()
    assert set(page.get_by_role("button").all_inner_texts()) - {"Newer", "Older"} == {"Sign out"}
    assert page.get_by_role("link", name="Keys").count() == 0


def test_the_report_tab_shows_and_saves_the_services_page(tab, server, sensor):
    page = tab.page
    server.client.predict_batch(sensor, PROCESS.samples(150, 160))
    tab.open(sensor, "report")
    report = page.frame_locator("iframe")
    expect(report.get_by_role("heading", level=1)).to_have_text(f"Report on {sensor}")
    expect(report.locator(".verdict")).to_have_css("font-size", "18px")  # the policy allows it
    page.get_by_label("From").fill("2024-01-01 11:32")
    page.get_by_label("To", exact=True).fill("2024-01-01 11:36")
    tab.press("Show")
    expect(report.locator("body")).to_contain_text("warming up: 4 min")
    with page.expect_download() as download:
        tab.press("Save")
    same = server.client.report(sensor, "2024-01-01 11:32", "2024-01-01 11:36")
    assert download.value.path().read_text() == same


def test_a_limited_key_is_offered_only_what_works_and_is_told_why(tab, server):
    client, page = server.client, tab.page
    tab.expected_errors.append("409")  # it has no gains yet; a 403 would fail the test
    for name in ("mine", "theirs"):
        client.put_sensor(name, SETTINGS | {"asset": "shared"})
    tab.open("mine", "settings", client.create_key("unit", "admin", ["mine"]).key)

    expect(page.get_by_text("takes a key for all the sensors on its asset")).to_be_visible()
    expect(page.get_by_text("Asset shared")).to_be_visible()
    assert set(page.get_by_role("button").all_inner_texts()) - {"Newer", "Older"} == {"Sign out"}
    links = page.get_by_role("link").all_inner_texts()
    assert not {"shared", "New sensor", "Keys"} & set(links)
    page.get_by_role("link", name="Control").first.click()
    expect(tab.panel("Gains")).to_be_visible()
    expect(page.get_by_role("button", name="Declare…")).to_have_count(0)
    page.get_by_role("link", name="Models").click()
    tab.press("Train…")
    expect(dialog(tab).get_by_label("Method")).to_contain_text("linear")
    expect(dialog(tab).get_by_label("Method")).not_to_contain_text("lle-gfk")
    tab.confirm("Cancel")
    page.get_by_role("link", name="Assets").click()
    expect(page.get_by_text("This key opens no asset.")).to_be_visible()

    tab.press("Sign out")
    tab.sign_in(client.create_key("future", "admin", ["planned"]).key)
    expect(page.get_by_text("None of this key's sensors exists yet.")).to_be_visible()
    expect(page.get_by_role("link", name="New sensor")).to_be_visible()
    for name in ("mine", "theirs"):
        client.delete_sensor(name)
    client.delete_asset("shared")


def test_misdated_readings_are_shown_and_restored(tab, server, sensor):
    server.client.store_samples(sensor, [PROCESS.sample(149) | {"values": {"TI101": 7.5}}])
    tab.open(sensor, "settings")
    expect(tab.row("Misdated readings", "TI101 7.5")).to_contain_text("Another reading")

    tab.press("Restore…")
    dialog(tab).get_by_label("Add to their stamps").fill("1min")
    tab.confirm("Restore")

    expect(tab.panel("Misdated readings")).to_contain_text("Restored 1 reading.")
    assert server.client.samples(sensor).samples[150].values["TI101"] == 7.5
    assert server.client.misdated(sensor).misdated == []


def test_an_input_becomes_another_sensors_estimate(tab, server):
    client, shared = server.client, {"asset": "unit", "method": "linear"}
    client.put_sensor(MARKUP, SETTINGS | shared)
    client.put_sensor("heavy", shared | {"inputs": TAGS[:1], "target": "t95"})
    tab.open("heavy", "settings")
    tab.press("Add an input…")
    dialog(tab).get_by_label("Name", exact=True).fill("light")
    dialog(tab).get_by_role("combobox", name="It is").select_option("sensor")
    dialog(tab).get_by_role("textbox", name="Sensor").fill(MARKUP)
    tab.confirm("OK")
    apply(tab, "light")
    tab.open("heavy", "trend")
    link = tab.row("Inputs", "light").get_by_role("link", name=MARKUP)
    expect(link).to_be_visible()
    assert client.sensor("heavy").upstream == {"light": MARKUP}
    for name in ("heavy", MARKUP):
        client.delete_sensor(name)
    client.delete_asset("unit")
