"""Lists the commands and their options, from their help."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from typer.main import get_command

from docs.tools.markdown import one_line, section, table
from nowlab.cli import app

# The options that belong to exactly the same commands as one of these are listed once, with it.
_SHARED = {
    "--url": "Reaching the service",
    "--target": "Describing a sensor",
    "--timezone": "Reading a file",
}


def describe_commands() -> Iterator[str]:
    commands = dict(_leaves(get_command(app)))
    users: dict[str, set[str]] = defaultdict(set)
    options = {}
    for name, command in commands.items():
        for option in _parameters(command, "option"):
            users[option.opts[0]].add(name)
            options[option.opts[0]] = option
    titles = {frozenset(users[flag]): title for flag, title in _SHARED.items()}
    shared = {flag: titles.get(frozenset(names)) for flag, names in users.items()}
    yield table(
        ["Command", "What it does"],
        [[_link(name), command.help.split("\n\n")[0]] for name, command in commands.items()],
    )
    yield section("Options that commands share")
    for title in _SHARED.values():
        listed = (one for flag, one in options.items() if shared[flag] == title)
        yield section(title, _table(listed), level=3)
    yield section("Each command")
    for name, command in commands.items():
        yield _command(name, command, shared)


def _leaves(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _leaves(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def _parameters(command: Any, kind: str) -> list[Any]:
    return [one for one in command.params if one.param_type_name == kind and not one.hidden]


def _command(name: str, command: Any, shared: dict[str, str | None]) -> str:
    arguments, options = _parameters(command, "argument"), _parameters(command, "option")
    words = (_spelling(one) if one.required else f"[{_spelling(one)}]" for one in arguments)
    usage = f"`{' '.join(['nowlab', name, *words])}`"
    if titles := dict.fromkeys(filter(None, (shared[one.opts[0]] for one in options))):
        links = " and ".join(_link(one.lower()) for one in titles)
        usage += f" takes the options for {links}."
    own = [one for one in arguments if one.help]
    own += [one for one in options if not shared[one.opts[0]]]
    more = map(one_line, command.help.split("\n\n")[1:])
    return section(name, usage, *more, _table(own) if own else "", level=3)


def _table(parameters: Iterable[Any]) -> str:
    rows = [[f"`{_spelling(one)}`", _help(one)] for one in parameters]
    return table(["Option", "Meaning"], rows)


def _help(parameter: Any) -> str:
    if not parameter.help:
        raise ValueError(f"Give {parameter.opts[0]} a help text.")
    needed = parameter.required and parameter.param_type_name == "option"
    return f"{parameter.help} It is required." if needed else str(parameter.help)


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar or parameter.name.upper())
    return ", ".join([*parameter.opts, *parameter.secondary_opts])


def _link(title: str) -> str:
    return f"[{title}](#{title.replace(' ', '-')})"
