"""The manual's links lead somewhere, its commands exist, and its generated parts are current."""

import json
import re
import shlex
from pathlib import Path

import pytest

from docs.tools import limits as listed_limits
from docs.tools.reference import PAGES, regenerated
from nowlab import limits
from nowlab_storage.db.database import sqlite_url
from tests.support.guide import check_syntax, parts_of
from tests.support.site import Site

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def links(page):
    """Yields the file and the anchor of each link within the repository."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    """Returns those that GitHub gives its headings."""
    titles = re.findall(r"^#+ (.+)$", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_to_a_file_and_a_heading():
    known = {page: anchors(page) for page in MANUAL}
    broken = [
        f"{page.relative_to(ROOT)}: {file.name}#{anchor}"
        for page in MANUAL
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in known[file])
    ]
    assert not broken, "\n".join(broken)


def test_every_page_and_picture_is_linked_from_another_page():
    linked = {file for page in MANUAL for file, _ in links(page) if file != page}
    assert {*MANUAL[1:], *ROOT.glob("docs/**/*.png")} - linked == set()


def test_the_pages_that_the_code_names_exist():
    folders = "app", "models", "storage", "benchmarks", "deploy"
    files = [one for name in folders for one in (ROOT / name).rglob("*.*")]
    texts = (one.read_text() for one in files if one.suffix in (".py", ".yaml", ".service"))
    named = {name for text in texts for name in re.findall(r"docs/[\w/-]+\.md", text)}
    assert named and {name for name in named if not (ROOT / name).is_file()} == set()


def test_every_command_that_a_page_names_exists_with_its_options():
    text = "\n".join(page.read_text(encoding="utf-8") for page in MANUAL).replace("\\\n", "")
    inline = re.findall(r"`nowlab ([a-z][^`]*)`", text)
    blocks = "".join(re.findall(r"^```sh.*?^```", text, re.M | re.S))
    commands = {*inline, *re.findall(r"^nowlab ([^'#\n]+)", blocks, re.M)}
    assert len(commands) > 100
    for command in commands:
        check_syntax(shlex.split(command))


def test_the_readmes_three_calls_work(tmp_path):
    [calls] = (part.text for part in parts_of(ROOT / "README.md") if part.kind == "http")
    with Site(str(sqlite_url(tmp_path / "nowlab.db"))) as site:
        for method, path, body in (line.split(maxsplit=2) for line in calls.splitlines()):
            answer = site.http.request(method, path, json=json.loads(body))
            assert answer.is_success, answer.text
    assert answer.json()["accepted"] == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_reference_says_what_the_code_does(page):
    assert page.read_text(encoding="utf-8") == regenerated(page), "Run `make docs`."


def test_every_limit_is_in_the_reference():
    listed = set(re.findall(r"limits\.(\w+)", Path(listed_limits.__file__).read_text()))
    assert {name for name in vars(limits) if name.startswith(("MAX_", "MIN_"))} <= listed
