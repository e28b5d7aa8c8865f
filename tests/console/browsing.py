"""A browser tab that notes what a well-behaved page would not do."""

import shutil
from contextlib import contextmanager
from urllib.parse import quote, urljoin

from playwright.sync_api import expect, sync_playwright

from tests.support.programs import require
from tests.support.server import ADMIN_KEY

PATIENCE = 180_000  # milliseconds; it only ends a test that would hang
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

BEYOND_THE_SCREEN = """() => [...document.querySelectorAll("button, td, .readout, .badge")]
    .filter((one) => one.getBoundingClientRect().right > 0.5 + Math.min(
                         innerWidth, one.closest(".scroll")?.getBoundingClientRect().right ?? 1e9)
                     || one.scrollWidth > one.clientWidth + 1)
    .map((one) => one.textContent)"""

expect.set_options(timeout=PATIENCE)


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    require(program, "install Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)


class Tab:
    def __init__(self, page, url):
        self.page, self.url = page, url
        self.errors, self.requests, self.keys = [], [], []
        self.expected_errors = []  # Chromium logs each refused request
        page.set_default_timeout(PATIENCE)
        page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))

    def sign_in(self, key=ADMIN_KEY):
        self.keys.append(key)
        self.page.goto(f"{self.url}/")
        self.page.get_by_label("Key").fill(key)
        self.press("Sign in")

    def open(self, sensor, tab, key=ADMIN_KEY):
        if key not in self.keys:
            self.sign_in(key)
            self.page.get_by_role("heading", name="Overview").wait_for()
        self.page.goto(f"{self.url}/#/sensors/{quote(sensor, safe='')}/{tab}")

    def panel(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def row(self, panel, text):
        return self.panel(panel).get_by_role("row").filter(has_text=text)

    def press(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).first.click()

    def confirm(self, name):
        dialog = self.page.get_by_role("dialog")
        self.press(name, dialog)
        dialog.wait_for(state="detached")

    def agrees(self, leave, answer):
        """Leaving asks whether to discard what was typed, and gets this answer."""
        self.page.once("dialog", lambda asked: asked.accept() if answer else asked.dismiss())
        with self.page.expect_event("dialog"):
            leave()

    def cut_next(self, pattern):
        self.page.route(pattern, lambda route: route.abort(), times=1)

    def lose_next_answer(self, part):
        """The service does the work, and the page hears nothing of it."""
        self.page.evaluate(
            """(part) => {
                const real = fetch;
                fetch = async (path, request) => {
                    const meant = request.method === "POST" && path.includes(part);
                    if (!meant) return real(path, request);
                    fetch = real;
                    await (await real(path, request)).text();
                    throw new TypeError("The line was cut.");
                };
            }""",
            part,
        )

    def drag_over_trend(self, start, end):
        """From and to a share of its width."""
        self.panel("Trend").get_by_role("button", name="All").wait_for()
        plot = self.panel("Trend").locator(".u-over").first
        plot.scroll_into_view_if_needed()
        box = plot.bounding_box()
        mouse, height = self.page.mouse, box["y"] + box["height"] / 2
        mouse.move(box["x"] + start * box["width"], height)
        mouse.down()
        mouse.move(box["x"] + end * box["width"], height, steps=3)
        mouse.up()

    def assert_clean(self):
        expected = self.expected_errors
        assert [one for one in self.errors if not any(part in one for part in expected)] == []
        own = (f"{self.url}/", f"blob:{urljoin(self.url, '/')}")
        assert [url for url in self.requests if not url.startswith(own)] == []
        assert [url for url in self.requests if any(key in url for key in self.keys)] == []
