"""Screening in a browser: New sensor, a sensor's tab, and the saved page."""

from datetime import timedelta

import pytest
from playwright.sync_api import expect

from tests.support.dirty_files import KINDS, ODD_NAME, ROWS, STUCK, at, dirty_files, dirty_frames

pytestmark = pytest.mark.slow


def times_in_view(page, chart):
    """Returns what the readout says near each end of a chart."""
    plot = chart.locator(".u-over")
    plot.scroll_into_view_if_needed()
    box, said = plot.bounding_box(), []
    for share in (0.02, 0.5, 0.98):
        page.mouse.move(box["x"] + share * box["width"], box["y"] + box["height"] / 2)
        said.append(chart.locator(".readout").inner_text())
    return said


def test_from_a_dirty_file_through_remedies_and_a_shortlist_to_a_live_sensor(tab, server, tmp_path):
    page, (history, lab) = tab.page, dirty_files(tmp_path)
    tab.sign_in()
    page.get_by_role("link", name="New sensor").click()
    page.get_by_label("time zone").fill("UTC")
    page.get_by_label("time zone").blur()
    page.locator("[name=history]").set_input_files(history)
    page.locator("[name=lab]").set_input_files(lab)
    expect(page.get_by_label("Lab column")).to_have_value("quality")
    page.get_by_label("Lab delay", exact=True).fill("1h")
    page.get_by_label("Method").select_option("linear")
    tab.press("Screen the data first")
    step = tab.panel("Screening")
    expect(step).to_contain_text(f"{len(KINDS)} findings in {ROWS} samples")

    tab.press("Show", tab.row("Screening", "PI3 stays at"))
    first, middle, last = times_in_view(page, step.locator("[data-tag=PI3]"))
    assert first.startswith("2026-03-04 02:") and last.startswith("2026-03-05 06:")
    assert middle.startswith("Stuck")
    assert times_in_view(page, step.locator(".lab-trace"))[0].startswith("2026-03-04")
    step.get_by_label("Lab against").select_option("TI101")
    expect(step.get_by_role("img")).to_contain_text("TI101, 3 h after the stated time")
    with page.expect_download() as saving:
        tab.press("Save report", step)
    saving.value.save_as(tmp_path / "saved.html")

    tab.press("Apply", tab.row("Screening", "The plant stands"))
    expect(page.get_by_label("Condition")).to_have_value("feed > 70")
    tab.press("Apply all")
    expect(page.get_by_label("Use TI101B")).not_to_be_checked()
    expect(page.get_by_label("Formula", exact=True)).to_have_value("P1A + P1B")
    expect(page.get_by_role("group", name="Applied remedies")).to_contain_text("Add 3h")
    page.get_by_label("Most inputs").fill("2")
    tab.press("Run backtest", step)
    expect(tab.panel("3. Backtest").locator(".verdict")).to_contain_text("Yes")
    tab.press("Go live")
    expect(tab.panel("dirty is set up")).to_be_visible()

    made = server.client.wait_for_jobs("dirty")
    assert ({tag.name for tag in made.input_tags}, made.running) == ({"feed", "TI101"}, "feed > 70")
    assert {one.tag for one in server.client.exclusions("dirty")} == {"quality"}
    assert min(one.time for one in server.client.labels("dirty").labels) == at(24)
    row = dirty_frames()[0].row(-1, named=True)
    readings = {name: row[name] for name in ("feed", "TI101")}
    answer = server.client.predict("dirty", readings, at(ROWS))
    assert answer.status == "good"
    assert answer.value == pytest.approx(row["TI101"] - 0.4 * row["feed"] - 80, abs=0.6)

    with page.context.new_page() as saved:
        errors = []
        saved.on("console", lambda line: errors.append(line.text))
        saved.on("pageerror", lambda error: errors.append(str(error)))
        saved.goto((tmp_path / "saved.html").as_uri())
        expect(saved.get_by_label("Lab against").locator("option").last).to_have_text(ODD_NAME)
        saved.get_by_role("row").filter(has_text="PI3 stays at").click()
        assert times_in_view(saved, saved.locator("[data-tag=PI3]"))[0] == first
        assert errors == []


def test_a_sensors_tab_applies_a_remedy_with_a_click(tab, server, tmp_path):
    history, lab = dirty_files(tmp_path, early=timedelta(0))
    settings = {"inputs": ["feed", "TI101", "PI3"], "target": "quality", "method": "linear"}
    server.client.create_sensor("stored", settings, history, lab)
    tab.open("stored", "screening")
    stuck = tab.row("Screening", "PI3 stays at")
    tab.press("Apply", stuck)
    expect(stuck).to_contain_text("Applied")
    (period,) = server.client.exclusions("stored")
    assert (period.start, period.end, period.tag) == (*map(at, STUCK), "PI3")
    tab.press("Apply all")
    expect(tab.row("Screening", "The plant stands")).to_contain_text("Applied")
    assert server.client.sensor("stored").running == "feed > 70"
