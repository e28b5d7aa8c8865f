"""Follows the guide as a reader would: it saves each file and runs each command, in order."""

import os
import re
import shlex
import subprocess
from contextlib import ExitStack, chdir
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from typer.main import get_command
from typer.testing import CliRunner

from nowlab.cli import app
from nowlab.client import DEFAULT_URL
from tests.support.server import ADMIN_KEY, Server, clean_environment

GUIDE = Path(__file__).parents[2] / "docs/guide"
_ROOT_COMMAND = get_command(app)
KEY_PLACEHOLDER = "PASTE_THE_KEY_HERE"
_PART = re.compile(r"^```([^\n]+)\n(.*?)^```$|^!\[[^\n]*\]\((\S+)\)$", re.M | re.S)
_COMMAND = re.compile(r"(?:'[^']*'|\\\n|[^\n'])+")  # a quote or a backslash carries it on
_NOWLAB = re.compile(r"(?:(\w+)=\$\()?nowlab (.*?)\)?(?: > (\S+))?", re.S)


@dataclass(frozen=True)
class Part:
    """A code block, whose `kind` is what follows its fence, or a `picture` with its path."""

    kind: str
    text: str

    @property
    def commands(self) -> list[str]:
        return [one.replace("\\\n", "") for one in _COMMAND.findall(self.text)]


def parts_of(page: Path) -> list[Part]:
    found = _PART.findall(page.read_text(encoding="utf-8"))
    return [Part(kind or "picture", text or picture) for kind, text, picture in found]


def guide_parts() -> list[Part]:
    return [part for page in sorted(GUIDE.glob("*.md")) for part in parts_of(page)]


def check_syntax(arguments: list[str]) -> None:
    """Raises unless nowlab has this command and each of its options."""
    command, words = _ROOT_COMMAND, list(arguments)
    while words and hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    known = {name for one in command.params for name in (*one.opts, *one.secondary_opts)}
    assert {one.partition("=")[0] for one in words if one.startswith("--")} <= known, arguments


class Reader(ExitStack):
    """A terminal in an empty folder. nowlab runs in this process, which saves each start."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.server: Server | None = None
        self.output = ""  # of the last block of commands
        self.enter_context(chdir(folder))
        self.enter_context(patch.dict(os.environ, clean_environment(COLUMNS="100"), clear=True))

    def follow(self, part: Part) -> None:
        """Runs an `sh` block, or saves a block that has a `title`. Others ask for nothing."""
        if title := re.search(r'title="(.+)"', part.kind):
            Path(title[1]).write_text(part.text, encoding="utf-8")
        elif part.kind == "sh":
            self.output = "".join(map(self.run, part.commands))

    def run(self, command: str) -> str:
        """Returns what the command prints, once any training that it has caused is over."""
        if self.server:
            command = command.replace(DEFAULT_URL, self.server.url)
        words, printed = shlex.split(command.replace(KEY_PLACEHOLDER, ADMIN_KEY)), ""
        if words[0] == "cd":
            os.chdir(words[1])
        elif words[0] == "export":
            os.environ.update(word.split("=", 1) for word in words[1:])
        elif words[:2] == ["nowlab", "serve"]:
            self.server = self.enter_context(Server(Path.cwd(), *words[2:]))
        elif nowlab := _NOWLAB.fullmatch(command):
            printed = _run_nowlab(*nowlab.groups())
        else:
            printed = subprocess.check_output(["bash", "-c", command], text=True)
        for sensor in self.server.client.sensors() if self.server else ():
            self.server.client.wait_for_jobs(sensor.name)
        return printed


def _run_nowlab(variable: str | None, arguments: str, file: str | None) -> str:
    done = CliRunner().invoke(app, shlex.split(arguments), catch_exceptions=False)
    assert done.exit_code == 0, f"nowlab {arguments}\n{done.output}"
    if variable:
        os.environ[variable] = done.stdout.strip()
    if file:
        Path(file).write_text(done.stdout, encoding="utf-8")
    return done.output
