import pytest

from tests.console.browsing import Tab, chromium
from tests.support.server import Server


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    (folder / "tmp").mkdir()
    with Server(folder, env={"TMPDIR": str(folder / "tmp")}) as running:
        yield running


@pytest.fixture
def tab(browser, server):
    """Every test in a browser also shows that the console stays quiet and at home."""
    # The browser's zone is not the plant's, so that a time in the wrong one shows.
    with browser.new_context(timezone_id="America/Los_Angeles") as context:
        opened = Tab(context.new_page(), server.url)
        yield opened
        opened.assert_clean()
