"""Takes the manual's pictures in Chromium: `python -m docs.tools.pictures`.

It follows the guide, and takes each picture at the point where the guide shows it.
"""

import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Locator, Page

from tests.console.browsing import Tab, chromium
from tests.support.guide import Reader, guide_parts
from tests.support.server import NOWLAB, free_port

PICTURES = Path(__file__).parents[1] / "pictures"
WIDTH = 1200
DRAWING_MS = 1500  # charts are canvases, so there is no element to wait for


def console(page: Page, _reader: Reader) -> bytes:
    command = [*NOWLAB, "demo", "--port", str(free_port())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            found = (re.search(r"(http\S+)/#key=(\S+)", line) for line in demo.stdout or ())
            url, key = next(filter(None, found)).groups()
            tab = Tab(page, url)
            tab.open("simulated-gasoline", "trend", key)
            tab.panel("Now").get_by_text("cooling water loss").first.wait_for()
            return _down_to(page, tab.panel("Why this estimate"))
        finally:
            demo.terminate()


def screening(page: Page, _reader: Reader) -> bytes:
    page.goto(Path("screening.html").resolve().as_uri())
    return _down_to(page, page.locator("table").last)


def backtest(page: Page, _reader: Reader) -> bytes:
    page.goto(Path("backtest.html").resolve().as_uri())
    return _down_to(page, page.get_by_text("Line: the estimate."))


def trend(page: Page, reader: Reader) -> bytes:
    tab = Tab(page, reader.server.url)
    tab.open("gasoline", "trend?start=2025-03-09T00:00:00Z&end=2025-03-11T00:00:00Z")
    return _drawn(page, tab.panel("Trend"))


def what_if(page: Page, reader: Reader) -> bytes:
    tab = Tab(page, reader.server.url)
    tab.open("gasoline", "control")
    panel = tab.panel("What if")
    panel.locator("select").select_option(label="tray_temp (°C)")
    panel.get_by_label("Step", exact=True).fill("1")
    tab.press("Show response")
    panel.get_by_text("It moves tray_temp").wait_for()
    return _drawn(page, panel)


def _drawn(page: Page, chart: Locator) -> bytes:
    chart.locator("canvas, svg.plot").first.wait_for()
    page.wait_for_timeout(DRAWING_MS)
    return chart.screenshot()


def _down_to(page: Page, last: Locator) -> bytes:
    """Returns a picture of the page, from its top to the end of this element."""
    page.wait_for_timeout(DRAWING_MS)
    box = last.bounding_box()
    clip = {"x": 0, "y": 0, "width": WIDTH, "height": box["y"] + box["height"] + 12}
    return page.screenshot(full_page=True, clip=clip)


def take_pictures() -> None:
    takers = {"console": console, "screening": screening, "backtest": backtest, "trend": trend}
    takers["what-if"] = what_if
    with TemporaryDirectory() as folder, Reader(Path(folder)) as reader:
        for part in guide_parts():
            reader.follow(part)
            if part.kind == "picture":
                file = PICTURES / Path(part.text).name
                with chromium() as browser:  # while it runs, no command can start an event loop
                    page = browser.new_page(viewport={"width": WIDTH, "height": 900})
                    file.write_bytes(takers[file.stem](page, reader))


if __name__ == "__main__":
    take_pictures()
