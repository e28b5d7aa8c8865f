"""From a file of scans to a live sensor and its drawn scan, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.console.test_new_sensor_page import choose, set_zone
from tests.support.scans import SCANS, scan_frame, scan_sample

pytestmark = pytest.mark.slow


def test_a_spectrum_is_one_input_and_its_scan_is_drawn(tab, server):
    page = tab.page
    tab.sign_in()
    page.get_by_role("link", name="New sensor").click()
    set_zone(page, "UTC")
    choose(page, "history", scan_frame(0, 128).write_csv(), "scans.csv")
    expect(tab.row("2. Target and inputs", "nir")).to_contain_text("A spectrum of 64 channels")
    page.get_by_label("Lab delay", exact=True).fill("5min")
    page.get_by_label("Method").select_option("linear")
    tab.press("Run backtest")
    tab.press("Go live")
    expect(tab.panel("scans is set up")).to_be_visible()
    server.client.wait_for_jobs("scans")
    server.client.predict("scans", **scan_sample(128, nir=SCANS[128] * 3))

    page.goto(f"{tab.url}/#/sensors/scans")
    expect(tab.panel("Scan of nir").locator("path.scan")).to_have_count(2)
    expect(tab.panel("Scan of nir").locator("path.usual")).to_have_count(2)
    expect(tab.panel("Scan of nir")).to_contain_text("The estimate rests most on nir_")
    expect(tab.panel("Inputs").get_by_role("row")).to_have_count(3)
    expect(tab.row("Inputs", "nir")).to_contain_text("Unusual scan")
