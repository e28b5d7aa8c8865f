"""The guide's commands run in order, and print what it shows."""

import re
import shlex

import pytest

from nowlab.connectors.settings import read_settings
from tests.support.guide import GUIDE, Reader, check_syntax, guide_parts

_NUMBER = re.compile(r"-?\d+(\.\d+)?(e-?\d+)?")


def shape(text):
    """Returns the text without spaces or numbers, which differ between machines."""
    return re.sub(r"\s", "", _NUMBER.sub("#", text))


@pytest.mark.slow
def test_each_command_runs_and_prints_what_the_guide_shows(tmp_path):
    compared = 0
    with Reader(tmp_path) as reader:
        for part in guide_parts():
            reader.follow(part)
            if part.kind.endswith(" output"):
                for piece in re.split(r"\.\.\.|\n", part.text):
                    assert shape(piece) in shape(reader.output), f"{piece}\n\n{reader.output}"
                compared += 1
        assert reader.server.client.gains("gasoline").approved.version
    assert compared > 15


def test_the_commands_that_a_test_cannot_run_exist():
    parts = [part for part in guide_parts() if part.kind == "sh not-run"]
    commands = [shlex.split(command) for part in parts for command in part.commands]
    ours = [words[1:] for words in commands if words[0] == "nowlab"]
    assert ours
    for words in ours:
        check_syntax(words)


def test_the_connectors_files_are_valid(tmp_path):
    examples = [part.text for part in guide_parts() if part.kind.startswith("toml")]
    (file := tmp_path / "connectors.toml").write_text("\n".join(examples))
    (tmp_path / "lims.db").touch()
    settings = read_settings(file)
    assert settings.sql and settings.opcua and settings.notify


def test_it_can_be_read_in_an_hour():
    assert sum(len(page.read_text().split()) for page in GUIDE.glob("*.md")) <= 12_000
