"""Holds a file's header and the role of each column, and applies the options that set roles."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from functools import cached_property

from nowlab.conversion.tag_names import tag_key
from nowlab.files.formats.grid import Grid
from nowlab.files.layout.first_rows import FirstRows
from nowlab.files.layout.header import NO_NAMES, Header
from nowlab.files.table import NONE, ROLES, FileError, ReadOptions, terms
from nowlab.files.times.sources import TimeSource

_SHORTHANDS = {
    "time_column": "time",
    "batch_column": "batch",
    "end_column": "end",
    "source_column": "source",
    "split_by": "series",
    "good_quality": "quality",
}


@dataclass
class FileLayout:
    """Holds each column's role. Columns are given by position."""

    grid: Grid
    header: Header
    body: FirstRows  # the first rows of data
    titles: list[str]
    options: ReadOptions
    expected: Set[str]  # the `tag_key` of each tag that the caller knows
    roles: dict[int, str] = field(default_factory=dict)
    # column -> the option that set its role, or "" if the reader has no more to ask about it
    given: dict[int, str] = field(default_factory=dict)
    guessed: set[int] = field(default_factory=set)  # only their cells or place gave them a role
    # value column -> the columns of its unit, quality, qualifier and series
    beside: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    # Tables side by side each have a time source, with their value columns.
    tables: dict[TimeSource | None, list[int]] = field(default_factory=dict)
    arrival: TimeSource | None = None
    window: tuple[TimeSource, TimeSource] | None = None  # a composite's start and end
    exported: bool = False  # it is nowlab's own export of results

    @cached_property
    def keys(self) -> list[str]:
        return list(map(tag_key, self.titles))

    @cached_property
    def names(self) -> list[str]:
        """Returns the name of each column in reports: its title if unique, else "column 3"."""
        counts = Counter(self.keys)
        return [
            title if counts[key] == 1 and title and ";" not in title else f"column {at + 1}"
            for at, (title, key) in enumerate(zip(self.titles, self.keys, strict=True))
        ]

    @property
    def free(self) -> list[int]:
        """Returns the columns that have a title or cells, and no role yet."""
        used = self.body.used
        return [
            at for at, key in enumerate(self.keys) if (key or used[at]) and at not in self.roles
        ]

    @property
    def time_sources(self) -> list[TimeSource]:
        return list(dict.fromkeys(filter(None, [*self.tables, self.arrival, *(self.window or ())])))

    def columns(self, *roles: str) -> list[int]:
        return sorted(at for at, role in self.roles.items() if role in roles)

    def column(self, role: str) -> int | None:
        return next(iter(self.columns(role)), None)

    def columns_of(self, value: int, role: str) -> list[int]:
        return [at for at in self.beside[value] if self.roles[at] == role]

    def attach(self, column: int, role: str, values: Iterable[int]) -> None:
        """Gives a column a role, such as quality, that applies to these value columns."""
        self.roles[column] = role
        for value in values:
            self.beside[value].append(column)

    def called(self, name: str) -> list[int]:
        """Returns the columns with this title, or else the one that "column 3" or such names."""
        if found := [at for at, key in enumerate(self.keys) if key and key == tag_key(name)]:
            return found
        place = re.fullmatch(r"column ([1-9][0-9]{0,4})", tag_key(name))
        return [int(place[1]) - 1] if place and int(place[1]) <= len(self.keys) else []

    def require(self, name: str, option: str) -> list[int]:
        """Returns the columns with this name, or refuses the option that gave the name."""
        if found := self.called(name):
            return found
        if not (known := ", ".join(filter(None, self.titles[:30]))):
            raise FileError(NO_NAMES)
        raise FileError(f"There is no column {name!r}. In {option}, name one of: {known}.", option)

    def take_given_roles(self) -> None:
        """Applies the `roles` option and its shorthands, such as `time_column`."""
        for option, role in _SHORTHANDS.items():
            text = getattr(self.options, option) or ""
            text = text.rpartition("=")[0] if role == "quality" else text
            for name in terms(text) if tag_key(text) != NONE else ():
                self._give_role(name, role, option)
        for term in terms(self.options.roles):
            self._give_role(*term.rpartition("=")[::2], "roles")

    def _give_role(self, name: str, text: str, option: str) -> None:
        """Gives the columns called `name` a role that is written as "quality of TI1" or "id"."""
        role, _, owner = text.strip().partition(" of ")
        if not name or role.lower() not in ROLES:
            message = f"Write roles as COLUMN=ROLE, where ROLE is one of: {', '.join(ROLES)}."
            raise FileError(message, option)
        owners = owner and (self.called(owner) or owner.split(","))
        values = [at if isinstance(at, int) else self.require(at, option)[0] for at in owners]
        for at in self.require(name, option):
            self.attach(at, role.lower(), values)
            self.given[at] = option

    def report(self) -> dict[str, str]:
        """Returns each column's role, as the `roles` option would set it."""
        values, owners = self.columns("value"), defaultdict(list)
        for value in values:
            for at in self.beside[value]:
                owners[at].append(self.names[value])
        some = {at: ",".join(own) for at, own in owners.items() if len(own) < len(values)}
        return {
            self.names[at]: f"{role} of {some[at]}" if at in some and role != "unused" else role
            for at, role in sorted(self.roles.items())
        }
