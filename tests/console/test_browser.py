"""The console in Chromium, against a real server."""

import csv
import json
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import psutil
import pytest
from playwright.sync_api import expect

from nowlab.messages.sensors import SensorSettings
from tests.support.process import SETTINGS, START, TAGS, Process, at
from tests.support.server import ADMIN_KEY, wait_until

PROCESS = Process()
MARKUP = "<img src=x onerror=alert(1)> #?%&"


@pytest.fixture
def sensor(server, request):
    """A trained sensor that has served estimates. Its plant is nine hours ahead of UTC."""
    name, client = request.node.name[:90], server.client
    target = {"name": "quality", "unit": "wt%", "limits": [0, 100]}
    client.put_sensor(name, SETTINGS | {"target": target, "timezone": "Asia/Tokyo"})
    client.store_samples(name, PROCESS.samples(0, 200))
    client.label_batch(name, PROCESS.labels(0, 200))
    client.wait_for_jobs(name)
    client.predict_batch(name, PROCESS.samples(200, 300))
    client.label_batch(name, PROCESS.labels(200, 290))
    client.wait_for_jobs(name)
    yield name
    client.delete_sensor(name)


def serving(server, name):
    return next(model for model in server.client.models(name) if model.state == "serving")


def test_from_sign_in_to_a_rolled_back_model(tab, server, tmp_path):
    page = tab.page
    (tmp_path / "unit 3.csv").write_text(PROCESS.csv(220))
    tab.sign_in()
    page.get_by_role("link", name="New sensor").click()
    page.get_by_label("time zone").fill("Asia/Tokyo")
    page.locator("[name=history]").set_input_files(tmp_path / "unit 3.csv")
    expect(page.get_by_label("Lab column")).to_have_value("quality")
    page.get_by_label("Use PI103").uncheck()
    page.get_by_label("Unit", exact=True).fill("wt%")
    page.get_by_label("Lab delay", exact=True).fill("5min")
    page.get_by_label("Method").select_option("lwpls")
    tab.press("Run backtest")
    expect(tab.panel("3. Backtest")).to_contain_text("the best use of the lab alone")
    with page.expect_download() as download:
        tab.press("Save report")
    assert "Backtest of quality" in download.value.path().read_text()

    tab.press("Go live")
    tab.press("Make a gateway key")
    gateway = {"Authorization": f"Bearer {page.locator('code').inner_text()}"}
    made = server.client.wait_for_jobs("unit 3")
    assert [tag.name for tag in made.input_tags] == TAGS[:2]
    assert (made.counts.samples, made.counts.labels) == (220, 22)
    assert (made.lab_delay, made.timezone) == (timedelta(minutes=5), "Asia/Tokyo")
    first = serving(server, "unit 3").version
    body = {"sensor": "unit 3", "samples": PROCESS.samples(220, 240)}
    assert server.http.post("/predict", json=body, headers=gateway).is_success

    page.get_by_role("link", name="Open the sensor").click()
    expect(tab.panel("Why this estimate")).to_contain_text("TI101")
    page.get_by_role("link", name="Lab", exact=True).click()
    page.get_by_label("Sample drawn").fill("2024-01-01 12:50")
    page.get_by_label("Result (wt%)").fill(f"{PROCESS.lab[230]:.2f}")
    tab.press("Enter result")
    expect(tab.row("Lab results", "2024-01-01 12:50:00")).to_contain_text("Accepted")
    assert server.client.labels("unit 3").labels[-1].time == START + timedelta(minutes=230)
    server.client.wait_for_jobs("unit 3")
    assert serving(server, "unit 3").version > first

    page.get_by_role("link", name="Models").click()
    tab.press("Roll back", tab.panel("Serving"))
    tab.confirm("Roll back")
    expect(tab.panel("Now")).to_contain_text("Pinned")
    expect(tab.panel("Audit log")).to_contain_text("Model rolled back")
    rolled_back = serving(server, "unit 3")
    assert (rolled_back.version, rolled_back.pinned) == (first, True)


def test_the_lab_confirms_corrects_retracts_and_marks_a_fault(tab, server, sensor):
    def stored():
        return server.client.labels(sensor, start=at(295)).labels[0]

    page = tab.page
    server.client.label(sensor, id="odd", time=at(295), value=2000)
    tab.open(sensor, "lab", server.client.create_key("bench", "lab").key)
    row = tab.row("Lab results", "odd")
    expect(row).to_contain_text("Suspect")
    tab.press("Confirm", row)
    tab.confirm("Confirm")
    assert stored().state == "confirmed"
    tab.press("Correct", row)
    page.get_by_role("dialog").get_by_label("Result").fill("20,5")
    tab.confirm("Save")
    expect(row).to_contain_text("was 2000")
    assert (stored().value, stored().time) == (20.5, START + timedelta(minutes=295))
    tab.press("Retract", row)
    tab.confirm("Retract")
    expect(row).to_contain_text("Retracted")
    tab.expected_errors.append("409")
    tab.press("Restore", row)
    server.client.label(sensor, id="odd", note="wrong bottle", action="correct")
    tab.press("Restore", page.get_by_role("dialog"))
    expect(page.get_by_role("dialog")).to_contain_text("Meanwhile, admin corrected it at 20")
    expect(page.get_by_role("dialog")).not_to_contain_text("revision")
    tab.press("Cancel", page.get_by_role("dialog"))
    assert stored().state == "retracted"
    tab.press("History", row)
    expect(page.get_by_role("dialog")).to_contain_text("wrong bottle")
    tab.confirm("Close")

    tab.press("1 h")  # minutes 239 to 299
    expect(tab.panel("Trend")).to_contain_text("60\u00a0min to")
    tab.drag_over_trend(0.25, 0.5)
    page.get_by_role("dialog").get_by_label("Fault").fill("leak")
    tab.confirm("Save label")
    expect(tab.panel("Fault labels")).to_contain_text("leak")
    (mark,) = server.client.faults(sensor).faults
    minutes = [(time - START) / timedelta(minutes=1) for time in (mark.time, mark.end)]
    assert minutes == pytest.approx([254, 269], abs=0.3)


def test_an_admin_trains_pins_and_promotes(tab, server, sensor):
    tab.open(sensor, "models")
    newest = serving(server, sensor).version
    tab.press("Pin", tab.panel("Serving"))
    tab.confirm("Pin")
    assert serving(server, sensor).pinned
    tab.press("Promote", tab.panel("Other versions"))
    tab.expected_errors.append("409")
    tab.press("Promote", tab.page.get_by_role("dialog"))
    expect(tab.page.get_by_role("dialog", name="Promote anyway?")).to_contain_text("ends the pin")
    tab.confirm("Promote anyway")
    promoted = server.client.audit(sensor)[0]
    assert (promoted.action, promoted.detail["was"]) == ("model.promote", newest)
    assert promoted.detail["version"] < newest
    tab.press("Train…")
    expect(tab.page.get_by_label("Method")).to_have_value("lwpls")
    tab.page.get_by_label("Method").select_option("lle-gfk")
    expect(tab.page.get_by_label("Source sensor")).to_be_visible()
    tab.page.get_by_label("Method").select_option("htsvr")
    expect(tab.page.get_by_label("Source sensor")).to_be_hidden()
    tab.confirm("Train")
    expect(tab.row("Serving", "htsvr").first).to_contain_text("On request")
    helped = re.compile(r"Help-training of htsvr last ran at [\d-]+ [\d:]+\. It has made \d")
    expect(tab.panel("Serving")).to_contain_text(helped)


def test_a_classifiers_estimate_is_its_fault(tab, server):
    server.client.put_sensor("watchman", {"inputs": TAGS, "method": "ddlp-sfda"})
    fault = server.client.diagnose("watchman", **PROCESS.sample(0)).fault
    tab.open("watchman", "models")
    expect(tab.panel("Now").locator(".value")).to_have_text(fault)
    tab.open("watchman", "control")
    expect(tab.panel("Gains")).to_contain_text("has no gains")


def test_a_drag_zooms_and_the_panels_follow(tab, sensor):
    tab.open(sensor, "trend")
    dots = tab.panel("Parity").locator("circle, .suspect")
    expect(dots).to_have_count(9)
    tab.press("1 h")
    expect(dots).to_have_count(5)
    tab.drag_over_trend(0.1, 0.45)  # minutes 245 to 266
    expect(tab.panel("Trend")).to_contain_text(
        re.compile(r"Paused: 21\smin to 2024-01-01 13:2[56]")
    )
    expect(dots).to_have_count(2)
    tab.press("Draw PI103")
    expect(tab.panel("Trend").locator("figcaption").last).to_contain_text("PI103")
    expect(tab.panel("Trend")).not_to_contain_text("sampled")

    def as_sampled(route):
        trend = route.fetch().json()
        trend["inputs"]["PI103"]["sampled"] = True
        route.fulfill(json=trend)

    tab.page.route("**/trend?*", as_sampled, times=1)
    tab.press("1 h")
    expect(tab.panel("Trend")).to_contain_text("spikes may be missing")


def test_an_engineer_bounds_approves_and_resets_a_sensor(tab, server):
    page, client, name = tab.page, server.client, "splitter"
    inputs = [{"name": "TI101", "unit": MARKUP, "limits": [0, 400], "hold": "2h"}, *TAGS[1:]]
    more = {"inputs": inputs, "method": "linear", "timezone": "Asia/Tokyo", "lab_delay": "5min"}
    client.put_sensor(name, SETTINGS | more)
    tab.expected_errors = ["409"]
    tab.open(name, "control")
    expect(tab.panel("Gains")).to_contain_text("Warming up")

    tab.press("Declare…")
    meanwhile = client.put_sensor(name, SETTINGS | more | {"coverage": 0.8}).settings()
    page.get_by_label("A lab result may change").select_option("bias")
    page.get_by_label("Largest bias step").fill("0.5")
    page.get_by_label("Lowest gain of TI101").fill("0")
    page.get_by_label("Critical of FI102").check()
    page.get_by_label("Handle of FI102").check()
    page.get_by_label("Also serve where it is heading").check()
    page.get_by_label("Dead time of TI101").fill("3")
    tab.press("Save")
    expect(page.get_by_role("dialog")).to_contain_text("needs a number and a unit")
    page.get_by_label("Dead time of TI101").fill("3min")
    tab.confirm("Save")
    first = inputs[0] | {"gain": [0, None], "dead_time": "3min"}
    declared = {"adapt": "bias", "bias": {"max_step": 0.5}}
    declared["inputs"] = [first, {"name": "FI102", "critical": True, "handle": True}, "PI103"]
    declared["heading"] = True
    assert client.sensor(name).settings() == SensorSettings(**meanwhile.model_dump() | declared)

    client.store_samples(name, PROCESS.samples(0, 300))
    client.label_batch(name, PROCESS.labels(0, 300))
    client.wait_for_jobs(name)
    held = serving(server, name).version
    client.predict_batch(name, PROCESS.samples(300, 340))
    client.label_batch(name, PROCESS.labels(300, 330))
    client.wait_for_jobs(name)
    tab.page.reload()
    expect(tab.row("Gains", "TI101")).to_contain_text(re.compile(r"0\.[45]\d\d.*Yes.*≥ 0"))
    page.get_by_label("Step", exact=True).fill("2")
    tab.press("Show response")
    expect(tab.panel("What if")).to_contain_text(re.compile(r"\+(0\.9|1\.0)"))
    expect(tab.panel("What if")).to_contain_text(f"TI101 by 2 {MARKUP}")
    expect(page.locator(".plot .response")).to_have_count(1)

    expect(tab.row("Approval", "In shadow")).to_contain_text(re.compile(r"against [\d.]+live, 3 "))
    tab.press("Approve…", tab.row("Approval", "In shadow"))
    expect(page.get_by_role("dialog")).to_contain_text("Against serving")
    tab.confirm("Approve")
    assert serving(server, name).version > held
    tab.press("Go back…")
    tab.confirm("Go back")
    assert serving(server, name).version == held

    tab.press("Reset bias…")
    page.get_by_label("New bias").fill("0.25")
    page.get_by_label("Reason").fill(MARKUP)
    tab.confirm("Reset bias")
    assert client.predict(name, **PROCESS.sample(340)).bias == pytest.approx(0.25)
    tab.press("Equation…")
    with page.expect_download() as download:
        tab.confirm("Save")
    assert "FUNCTION_BLOCK" in download.value.path().read_text()
    page.get_by_role("link", name="Models").click()
    expect(tab.row("Audit log", "Bias reset")).to_contain_text(MARKUP)
    expect(tab.panel("Audit log")).to_contain_text(f"Version {held} of linear, in place of")
    client.delete_sensor(name)


def test_a_viewer_is_offered_no_change(tab, server, sensor):
    key = server.client.create_key("watcher", "viewer", [sensor]).key
    looking = {"Sign out", "Newer", "Older", "CSV", "Draw"}
    for name, loaded in [("trend", "Inputs"), ("lab", "Lab results"), ("models", "Other versions")]:
        tab.open(sensor, name, key)
        tab.panel(loaded).get_by_role("row").first.wait_for()
        offered = tab.page.locator("button:not([aria-label=Trend] *)").all_inner_texts()
        assert set(offered) <= looking
        assert tab.page.locator("form").count() == 0
    tab.open(sensor, "control", key)
    tab.press("Gains…")
    expect(tab.page.get_by_role("dialog")).to_contain_text("TI101")
    offered = tab.page.locator("button:not([aria-label=Trend] *, [aria-label='What if'] *)")
    assert set(offered.all_inner_texts()) == {
        "Sign out",
        "Equation…",
        "All versions",
        "Gains…",
        "Close",
    }
    tab.page.goto(f"{server.url}/#/new")
    expect(tab.page.locator("tbody").get_by_role("link")).to_have_text([sensor])
    assert tab.page.get_by_role("link", name="New sensor").count() == 0

    tab.expected_errors = ["401"]
    server.client.revoke_key("watcher")
    expect(tab.panel("Sign in")).to_contain_text("unknown or revoked")


def test_users_text_stays_text(tab, server):
    client, formula = server.client, f"=1+1 {MARKUP}"
    tag = {"name": MARKUP, "unit": MARKUP}
    target = tag | {"name": f"y {MARKUP}"}
    client.put_sensor(MARKUP, {"inputs": [tag], "target": target, "asset": MARKUP})
    client.predict(MARKUP, {MARKUP: 1.0}, at(0))
    client.label(MARKUP, id=formula, time=at(0), value=1, note=formula)
    client.label(MARKUP, time=at(0), fault=MARKUP, note=MARKUP)
    tab.sign_in()
    tab.page.get_by_role("link", name=MARKUP).click()
    expect(tab.page.locator(".title")).to_contain_text(f"Asset {MARKUP}")
    for name, panel in [("Trend", "Inputs"), ("Models", "Audit log"), ("Lab", "Fault labels")]:
        tab.page.get_by_role("link", name=name, exact=True).click()
        expect(tab.panel(panel)).to_contain_text(MARKUP)
        assert tab.page.locator("img").count() == 0
    with tab.page.expect_download() as download:
        tab.press("CSV", tab.panel("Lab results"))
    (saved,) = csv.DictReader(download.value.path().read_text().splitlines())
    assert (saved["id"], saved["note"]) == (f"'{formula}", f"'{formula}")
    client.delete_sensor(MARKUP)


def test_a_number_that_is_not_current_does_not_look_it(tab, server, sensor):
    page, tab.expected_errors = tab.page, ["net::ERR"]
    tab.sign_in()
    row = page.get_by_role("row").filter(has_text=sensor)
    struck = row.locator(".value.untrusted")
    expect(row).to_contain_text("Delayed")  # just served, but for samples of 2024
    expect(struck).to_have_count(1)
    server.client.predict(sensor, PROCESS.sample(300)["values"], datetime.now(UTC))
    expect(row).not_to_contain_text("Delayed")
    expect(struck).to_have_count(0)

    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("No contact with the service")
    expect(row).to_contain_text("No contact")
    expect(struck).to_have_count(1)
    page.context.set_offline(False)
    expect(page.locator("#connection")).to_be_empty()
    expect(struck).to_have_count(0)


def test_an_absent_worker_is_announced_until_one_is_back(tab, server):
    wait_until(lambda: server.http.get("/health/workers").is_success)
    absent = server.http.get("/overview").json() | {"workers": 0}
    tab.page.route(re.compile(r"/overview(\?|$)"), lambda route: route.fulfill(json=absent))
    warning = tab.page.get_by_text("No job worker is running")
    tab.sign_in()
    expect(warning).to_be_visible()
    tab.page.unroute_all()
    expect(warning).to_have_count(0)


def test_a_service_that_hangs_is_lost_too(tab, sensor):
    tab.page.clock.install()
    tab.open(sensor, "models")
    expect(tab.panel("Now")).to_contain_text("Delayed")
    unanswered = []
    tab.page.route("**/overview?*", lambda route: unanswered.append(route))
    tab.page.clock.run_for(10_000)
    expect(tab.panel("Now")).to_contain_text("No contact")
    for route in unanswered:
        route.abort()
    tab.expected_errors = ["net::ERR"]


def test_sign_in_refuses_and_a_link_leaves_no_key_behind(tab, server):
    page, tab.expected_errors = tab.page, ["401"]
    tab.sign_in("wrong-key")
    expect(tab.panel("Sign in")).to_contain_text("unknown or revoked")
    tab.sign_in(server.client.create_key("plc", "gateway").key)
    expect(tab.panel("Sign in")).to_contain_text("This key is a gateway's")
    page.goto(f"{server.url}/#key={ADMIN_KEY}")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert ADMIN_KEY not in page.url
    page.reload()
    tab.press("Sign out")
    expect(tab.panel("Sign in")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_backtests_are_limited_and_end_with_their_request(server):
    def backtests():
        return [one for one in server.children() if "nowlab.backtest.child" in command_of(one)]

    def start():
        query = {"target": "quality", "method": "lwpls"}
        return server.http.stream("POST", "/files/backtest", params=query, content=long_file)

    long_file = Process(20_000).csv(20_000)
    with start() as first, start() as second, start() as third:
        assert [one.status_code for one in (first, second, third)] == [200, 200, 503]
        assert len(backtests()) == 2
    wait_until(lambda: not backtests(), 20, "the backtests to end")
    wait_until(lambda: not list((server.folder / "tmp").glob("nowlab-*")), 20, "their files to go")

    with start() as again:
        (child,) = backtests()
        child.kill()
        last = json.loads(list(again.iter_lines())[-1])
    assert last["event"] == "problem"


def command_of(process):
    with suppress(psutil.Error):
        return process.cmdline()
    return []
