"""The main flow as a site runs it: PostgreSQL, two replicas and nginx, under a sub-path."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from nowlab.client import Client
from tests.console.browsing import Tab
from tests.support.nginx import nginx
from tests.support.process import TAGS, Process
from tests.support.server import ADMIN_KEY, Server

pytestmark = pytest.mark.slow

PROCESS = Process()
NAME = "unit 3 #top"
PERIOD = timedelta(minutes=10)  # so that the newest sample is still live on a slow machine
PAST, LIVE = 200, 206  # the rows at which the files end, and the present is reached


def write_files(folder, time_of):
    def write(name, header, rows):
        lines = [",".join(map(str, row)) for row in (header, *rows)]
        (folder / name).write_text("\n".join(lines))
        return folder / name

    def history(name, rows):
        return write(name, ["time", *TAGS], ([time_of(row), *PROCESS.values[row]] for row in rows))

    results = ([time_of(row), round(PROCESS.lab[row], 2)] for row in range(20, PAST, 10))
    lab = write("lab.csv", ["time", "butane"], results)
    return history("history.csv", range(20, PAST)), lab, history("older.csv", range(20))


def go_live(tab, history, lab):
    """Returns the gateway's key."""
    page = tab.page
    page.get_by_role("link", name="New sensor").click()
    page.locator("[name=history]").set_input_files(history)
    page.locator("[name=lab]").set_input_files(lab)
    expect(page.get_by_label("Lab column")).to_have_value("butane")
    page.get_by_label("Lab delay", exact=True).fill("5min")
    page.get_by_label("Method").select_option("linear")
    tab.press("Run backtest")
    page.get_by_label("Sensor name").fill(NAME)
    tab.press("Go live")
    tab.press("Make a gateway key")
    key = page.locator("code").inner_text()
    page.get_by_role("link", name="Open the sensor").click()
    return key


def approve(tab):
    tab.page.get_by_role("link", name="Control", exact=True).first.click()
    tab.press("Declare…")
    tab.page.get_by_label("A lab result may change").select_option("bias")
    tab.confirm("Save")
    tab.press("Approve…", tab.panel("Approval"))
    tab.confirm("Approve")


def maintain(tab, older, drawn):
    page = tab.page
    page.get_by_role("link", name="Lab", exact=True).click()
    page.get_by_label("Sample drawn").fill(drawn)
    page.get_by_role("textbox", name="Result").fill(f"{PROCESS.lab[PAST]:.2f}")
    tab.press("Enter result")
    expect(tab.panel("Lab results")).to_contain_text(f"{PROCESS.lab[PAST]:.2f}".rstrip("0"))

    page.get_by_role("link", name="Settings").click()
    tab.press("Import history…")
    page.get_by_role("dialog").locator("[type=file]").set_input_files(older)
    page.get_by_text("This would store 20 new samples").wait_for()
    tab.press("Import")
    page.get_by_text("Stored 20 new samples").wait_for()
    tab.confirm("Close")
    tab.panel("Target").get_by_label("Unit").fill("wt%")
    tab.press("Review changes…")
    tab.confirm("Apply")

    page.get_by_role("link", name="Report").click()
    report = page.frame_locator("iframe").locator("body")
    for text in ("Against 1 lab result", "version approved", "target.unit: none → wt%"):
        expect(report).to_contain_text(text)


def try_the_docs(tab):
    tab.page.goto(f"{tab.url}/docs")
    tab.page.get_by_text("/health/live").click()
    tab.press("Try it out")
    with tab.page.expect_response(f"{tab.url}/health/live") as answer:
        tab.press("Execute")
    assert answer.value.ok


def test_from_files_to_an_approved_live_sensor_and_its_removal(postgres, browser, tmp_path):
    database = postgres.new_database()
    start = datetime.now(UTC).replace(microsecond=0) - (LIVE - 1) * PERIOD

    def time_of(row):
        return (start + row * PERIOD).isoformat()

    history, lab, older = write_files(tmp_path, time_of)
    with (
        Server(tmp_path / "a", database_url=database) as first,
        Server(tmp_path / "b", "--job-workers", "0", database_url=database) as second,
        nginx(tmp_path / "nginx", first, second) as url,
        Client(url, ADMIN_KEY) as admin,
        browser.new_context(timezone_id="Europe/Berlin") as context,
    ):
        tab = Tab(context.new_page(), url)
        tab.sign_in()
        key = go_live(tab, history, lab)
        approve(tab)
        samples = [PROCESS.sample(row) | {"time": time_of(row)} for row in range(PAST, LIVE)]
        with Client(url, key) as gateway:
            last = gateway.predict_batch(NAME, samples).predictions[-1]
        assert last.model.version == admin.gains(NAME).approved.version
        assert last.status == "good", last.reasons
        expect(tab.panel("Now")).to_contain_text("Good")
        maintain(tab, older, time_of(PAST))

        tab.page.get_by_role("link", name="Settings").click()
        tab.press("Delete…")
        tab.page.get_by_label("to confirm").fill(NAME)
        tab.confirm("Delete")
        assert admin.sensors() == []
        assert [one.name for one in admin.list_keys() if not one.revoked_at] == ["admin"]
        # Polls may meet the sensor before its first model, and after its deletion.
        tab.expected_errors += ["409", "404"]
        tab.assert_clean()
        try_the_docs(tab)
    log = [line.split() for line in (tmp_path / "nginx" / "access.log").read_text().splitlines()]
    assert {upstream for _, upstream, _ in log} == {
        f"127.0.0.1:{one.port}" for one in (first, second)
    }
    assert [path for status, _, path in log if status >= "500"] == []
