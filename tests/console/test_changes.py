"""Two people at once, and what the console promises and offers, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.browsing import BEYOND_THE_SCREEN
from tests.support.process import SETTINGS, TAGS, Process, at

pytestmark = pytest.mark.slow

PROCESS = Process()
LINEAR = SETTINGS | {"method": "linear"}
TABLET = {"width": 768, "height": 1024}


def trained(server, name, **settings):
    """It has two versions, and has served minutes 120 to 149."""
    client = server.client
    client.put_sensor(name, LINEAR | settings)
    client.store_samples(name, PROCESS.samples(0, 120))
    client.label_batch(name, PROCESS.labels(0, 120, every=6))
    client.wait_for_jobs(name)
    client.predict_batch(name, PROCESS.samples(120, 150))
    client.label_batch(name, PROCESS.labels(120, 140))
    client.wait_for_jobs(name)


def change(server, name, **settings):
    """As somebody else."""
    server.client.put_sensor(name, server.client.sensor(name).model_dump(mode="json") | settings)


def dialog(tab):
    return tab.page.get_by_role("dialog").last


def refused(tab, verb, why):
    tab.press(verb, dialog(tab))
    expect(dialog(tab)).to_contain_text(why)
    tab.press("Cancel", dialog(tab))


def fill(within, **fields):
    for name, text in fields.items():
        within.locator(f"[name={name}]").fill(text)


def test_two_admins_declare_and_neither_loses(tab, server):
    def bounded(low, high):
        return [{"name": "TI101", "gain": [low, high]}, *TAGS[1:]]

    page = tab.page
    server.client.put_sensor("shared", LINEAR | {"adapt": "bias"})
    tab.expected_errors = ["409"]
    tab.open("shared", "control")
    tab.press("Declare…")
    change(server, "shared", bias={"max_step": 0.5}, inputs=bounded(0, None))
    page.get_by_label("Bias ramp").fill("30min")
    page.get_by_label("Highest gain of TI101").fill("2")
    tab.confirm("Save")
    stored = server.client.sensor("shared").model_dump(mode="json", exclude_defaults=True)
    assert (stored["bias"], stored["inputs"]) == ({"max_step": 0.5, "ramp": "30min"}, bounded(0, 2))

    tab.press("Declare…")
    change(server, "shared", inputs=bounded(0, 3))
    page.get_by_label("Highest gain of TI101").fill("4")
    refused(tab, "Save", "Someone else has changed inputs.TI101.gain")

    # The settings form merges in the same way, and asks before it drops what was typed.
    tab.open("shared", "settings")
    page.get_by_label("Highest possible").fill("100")
    tab.press("Edit", tab.row("Inputs", "FI102"))
    dialog(tab).get_by_label("Name").fill("FI102A")
    tab.agrees(lambda: page.keyboard.press("Escape"), False)
    tab.confirm("OK")
    tab.agrees(page.get_by_role("link", name="Lab", exact=True).click, False)
    expect(page).to_have_url(re.compile("/settings$"))
    change(server, "shared", target={"name": "quality", "limits": [0, None]}, inputs=bounded(1, 3))
    tab.press("Review changes…")
    expect(dialog(tab).locator("tbody tr")).to_have_text(
        ["inputs.FI102A.nameFI102FI102A", "target.limits[0, –][0, 100]"]  # noqa: RUF001
    )
    tab.confirm("Apply")
    assert server.client.sensor("shared").input_tags[0].gain == (1, 3)
    page.get_by_label("Interval coverage").fill("8")
    tab.agrees(page.get_by_role("link", name="Lab", exact=True).click, True)
    tab.panel("Lab results").wait_for()


def test_a_misspelt_grade_is_refused_beside_its_field(tab, server):
    page, grade = tab.page, {"name": "grade", "kind": "category"}
    server.client.put_sensor("graded", LINEAR | {"inputs": ["TI101", grade]})
    server.client.store_samples("graded", [{"time": at(0), "values": {"grade": "WINTER"}}])
    tab.open("graded", "settings")
    page.get_by_role("combobox", name="Spec").select_option("grades")
    tab.panel("Target").get_by_label("Grade", exact=True).fill("WINTR")
    tab.press("Review changes…")
    expect(tab.panel("Target")).to_contain_text(re.compile("never read 'WINTR'.*no spec: WINTER"))


def test_a_version_changes_only_as_it_was_shown(tab, server):
    page, client, name = tab.page, server.client, "versions"
    trained(server, name)
    client.train(name, "lwpls")
    client.wait_for_jobs(name)
    tab.expected_errors = ["412", "ERR_FAILED"]
    tab.open(name, "models")
    own, rival = tab.row("Serving", "linear").first, tab.row("Serving", "lwpls")
    tab.press("Pin", own)
    client.move("rollback", name)
    refused(tab, "Pin", re.compile("by admin at .*: model rolled back"))
    expect(own).to_contain_text("Pinned")

    page.set_viewport_size(TABLET)
    assert page.evaluate(BEYOND_THE_SCREEN) == []
    tab.cut_next("**/gains?*")
    tab.press("Switch to…", rival)
    expect(dialog(tab)).to_contain_text("cannot be approved without its gains")
    expect(dialog(tab).get_by_role("button", name="Switch")).to_be_disabled()
    expect(dialog(tab)).to_contain_text("no longer pinned to version 1 of linear")
    tab.confirm("Cancel")
    tab.press("Unpin", own)
    tab.confirm("Unpin")
    tab.press("Drop…", rival)
    fill(dialog(tab), confirmed="lwpls")
    tab.confirm("Drop")
    assert {one.method for one in client.models(name) if not one.member_of} == {"linear"}

    tab.press("Roll back", own)
    change(server, name, adapt="bias")  # which would make an approval of it
    refused(tab, "Roll back", "sensor changed")
    assert client.gains(name).approved is None

    client.approve(name, client.gains(name).model.version)
    tab.open(name, "control")
    outlook = tab.panel("What if")
    expect(outlook).to_contain_text("Delayed")
    expect(outlook.locator(".untrusted")).to_have_count(2)
    tab.press("Reset bias…")
    fill(dialog(tab), note="late")
    client.reset_bias(name, 0.25)
    refused(tab, "Reset bias", "bias reset")
    tab.press("Declare…")
    page.get_by_label("Lowest gain of TI101").fill("0")
    tab.press("Save")
    expect(dialog(tab)).to_contain_text("The approval of version")
    tab.press("Apply")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(tab.row("Approval", "cannot serve")).to_have_count(2)
    tab.row("Approval", "Serving").get_by_role("button", name="Approve…").wait_for()
    assert page.get_by_role("button", name="Go back…").count() == 0
    change(server, name, adapt="all")
    tab.open(name, "models")
    expect(tab.row("Other versions", "cannot serve")).to_have_count(2)
    assert page.get_by_role("button", name=re.compile("Roll back|Promote")).count() == 0


def test_the_lab_is_told_what_becomes_of_a_result_and_can_mend_any_field(tab, server):
    def enter(**fields):
        fill(entry, **fields)
        tab.press("Enter result")

    def stored(name, id):
        return next(one for one in client.labels(name).labels if one.id == id)

    page, client, name = tab.page, server.client, "bench"
    entry, tab.expected_errors = page.locator("form.inline"), ["409", "412", "422"]
    trained(server, name, target={"name": "quality", "unit": "wt%", "limits": [0, 100]})
    client.exclude(name, at(141), at(142))
    client.label(name, id="left-out", time=at(141), value=2000)
    client.label(name, id="LIMS-2024-000123", time=at(143), value=20, note="Taken from the bypass")
    client.label(name, id="LIMS-2024-000123", action="retract")
    client.label(name, time=at(5), end=at(9), fault="leek")
    client.label(name, time=at(145), value=21, source="GC")
    page.set_viewport_size(TABLET)
    tab.open(name, "lab")
    expect(tab.panel("Now")).to_contain_text(re.compile(r"Delayed.*drawn [\d.]+\sy ago"))
    assert "Confirm" not in tab.row("Lab results", "left-out").inner_text()

    enter(time="2023-01-01 08:00", value="20")
    expect(entry.get_by_role("status")).to_contain_text("not used for now. There is no sample")
    expect(page.locator(".advice")).to_contain_text("Not used 20")
    enter(time=at(143), end=at(142), value="20", id="LIMS-2024-000123")
    refused(tab, "Restore", "before the time when the composite began")
    assert stored(name, "LIMS-2024-000123").state == "retracted"
    enter(end=at(147), value="2000")
    tab.confirm("Restore")
    assert stored(name, "LIMS-2024-000123").end.minute == 27
    row = tab.row("Lab results", "LIMS")
    expect(row).to_contain_text("Suspect")
    for width in (1120, 1280, 768):
        page.set_viewport_size(TABLET | {"width": width})
        assert page.evaluate(BEYOND_THE_SCREEN) == []
    tab.press("Correct", row)
    fill(dialog(tab), end="")
    tab.confirm("Save")
    assert stored(name, "LIMS-2024-000123").end is None

    tab.press("Correct", tab.panel("Fault labels"))
    fill(dialog(tab), fault="leak", end=at(8))
    tab.confirm("Save")
    assert [(one.fault, one.end.minute) for one in client.faults(name).faults] == [("leak", 8)]
    tab.press("Exclude a period")
    fill(dialog(tab), start=at(1), end=at(2))
    client.exclude(name, at(1), at(3))
    refused(tab, "Exclude", "exclusion added")

    page.reload()  # or the page might do so itself, just as the result is typed
    expect(tab.panel("Fault labels")).to_contain_text("leak")
    fill(entry, time=at(148), value="20")
    change(server, name, timezone="Asia/Tokyo")
    tab.press("Enter result")
    expect(entry).to_contain_text("has changed the sensor's settings")
    client.put_sensor("mixer", LINEAR | {"batch": {}})
    client.store_samples("mixer", [PROCESS.sample(n) | {"batch": f"B{n // 5}"} for n in range(15)])
    client.label("mixer", id="M", time=at(14), batch="B0", value=1)
    client.label("mixer", id="M", action="retract")
    tab.agrees(lambda: tab.open("mixer", "lab"), True)
    enter(time=at(14), value="1", id="N", batch="B9")
    expect(entry.get_by_role("status")).to_contain_text("no sample of the batch 'B9'")
    enter(time=at(14), value="1", id="M", batch="B2")
    tab.confirm("Restore")
    tab.press("Correct", tab.row("Lab results", "M, batch B2"))
    fill(dialog(tab), batch="B1", time="")
    tab.confirm("Save")
    assert (stored("mixer", "M").batch, stored("mixer", "M").time.minute) == ("B1", 9)


def test_an_asset_gets_a_sensor_from_a_lab_file_over_a_bad_line(tab, server):
    page, client = tab.page, server.client
    client.put_asset("tower", {"tags": TAGS, "timezone": "Asia/Tokyo"})
    client.store_asset_samples("tower", PROCESS.samples(0, 60))
    lab = "time,rvp\n" + "".join(f"2024-01-01 09:{n}0,{PROCESS.lab[n]}\n" for n in range(6))
    tab.expected_errors = ["409", "ERR_FAILED"]
    tab.sign_in()
    page.get_by_role("link", name="Assets").click()
    page.get_by_role("link", name="tower").click()
    tab.press("Add a sensor…")
    file = {"name": "lab.csv", "mimeType": "text/csv", "buffer": lab.encode()}
    page.locator("[name=lab]").set_input_files(file)
    expect(page.get_by_label("Lab column")).to_have_value("rvp")
    page.get_by_label("Lab delay", exact=True).fill("5min")
    page.get_by_label("Sensor name").fill("taken")
    dialog(tab).get_by_label("PI103").uncheck()

    tab.cut_next("**/sensors/taken?*")
    client.put_sensor("taken", LINEAR)
    for why in ("does not answer", "exists already"):
        tab.press("Add")
        expect(dialog(tab)).to_contain_text(why)
    page.get_by_label("Sensor name").fill("rvp")
    tab.lose_next_answer("sensors/rvp")
    tab.press("Add")
    expect(dialog(tab)).to_contain_text("does not answer")
    assert client.find_sensor("rvp")
    tab.confirm("Add")
    expect(tab.panel("rvp is set up")).to_contain_text("60 samples and 6 lab results")
    assert client.sensor("rvp").inputs == TAGS[:2]
    assert client.labels("rvp").labels[0].time.hour == 0
