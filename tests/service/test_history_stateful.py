"""Imports, undos, removals, wrong clocks, renames, moves and retries, against a plain model."""

import itertools
import random
import sys
from collections import defaultdict
from types import SimpleNamespace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from nowlab_storage import clock
from nowlab_storage.historian import block_store, undoing
from tests.support.packing import pack
from tests.support.process import START, at
from tests.support.site import Site

PAST = 24  # minutes, which files and clocks that are set back write to
LAB = "lab"  # the column of results, beside the tags 0 and 1 that the sensor reads, and tag 2
FAST = 4  # minutes
MINUTES = st.tuples(st.integers(0, PAST), st.integers(1, 16)).map(
    lambda given: range(given[0], min(sum(given), PAST + 1))
)
PICK = st.integers(0, 99)
READ_TAGS = st.integers(0, 1)


def in_file(edition, minute, column):
    """Editions differ in every cell, but for the constant tag 2."""
    return 7.0 if column == 2 else round(random.Random(f"{edition} {minute} {column}").random(), 6)


class History:
    """Each cell has the last value that was given for it and is not undone. None is a removal's."""

    def __init__(self):
        self.given = defaultdict(list)  # by minute and column: who gave what
        self.aside = set()  # misdated readings: minute and value
        self.ahead = defaultdict(list)  # by tag, its stamps since it was last on time

    def __getitem__(self, cell):
        return self.given[cell][-1][1] if self.given[cell] else None

    def news(self, cells):
        """A file does not bring back a result that has been corrected since."""
        return {
            cell: value
            for cell, value in cells.items()
            if cell[1] != LAB or value == self[cell] or value not in dict(self.given[cell]).values()
        }

    def give(self, owner, cells):
        for cell, value in cells.items():
            self.given[cell].append((owner, value))

    def undo(self, owner):
        for cell, stack in self.given.items():
            left = itertools.pairwise([(None, None), *(one for one in stack if one[0] != owner)])
            self.given[cell] = [one for below, one in left if (below[1], one[1]) != (None, None)]

    def send(self, now, stamp, tag, value):
        if stamp > now:
            self.ahead[tag].append(stamp)
        elif stamp == now and (run := self.ahead.pop(tag, None)) and now <= run[-1]:
            for minute in (one for one in run if one >= 2 * now - run[-1]):
                self.aside.add((at(minute), self[minute, tag]))
                self.given[minute, tag] = []
        if self[stamp, tag] is None:
            self.give("gateway", {(stamp, tag): value})
        else:
            self.aside.add((at(stamp), value))

    def cells(self, columns):
        found = {cell: self[cell] for cell in [*self.given] if cell[1] in columns}
        return {(at(minute), of): one for (minute, of), one in found.items() if one is not None}


class Plant(RuleBasedStateMachine):
    """Every request goes to both replicas, as if the first one's answer were lost."""

    def __init__(self, sites, number, time):
        super().__init__()
        name, self.number = f"unit{number}", number
        self.sites, self.site, self.name, self.time = sites, sites[0], name, time
        self.asset, self.sensor = f"/assets/{name}", f"/sensors/{name}"
        self.history, self.names = History(), {0: "A", 1: "B", 2: "extra", LAB: "quality"}
        self.numbers, self.undoable = itertools.count(100), []
        self.at_home = True
        time.minute = 100
        self.place(name)

    def request(self, verb, path, status=200, **request):
        self.sites.reverse()
        answers = [site.http.request(verb, path, **request) for site in self.sites]
        assert [one.status_code for one in answers] == [status] * 2, [one.text for one in answers]
        first, again = (one.json() for one in answers)
        assert first.get("import_id") == again.get("import_id")
        return first

    def settings(self, asset):
        inputs = [self.names[0], self.names[1]]
        return {"asset": asset, "inputs": inputs, "target": "quality", "method": "linear"}

    def place(self, asset):
        self.request("PUT", self.sensor, json=self.settings(asset))

    def load(self, cells, names=None, status=200, replace=False):
        names, rows = names or self.names, defaultdict(dict)
        for (minute, column), value in cells.items():
            rows[minute][column] = value
        columns = [one for one in names if any(one in row for row in rows.values())]
        lines = [["time", *map(names.get, columns)]]
        lines += [[at(one), *(row.get(c, "") for c in columns)] for one, row in rows.items()]
        content = "\n".join(",".join(map(str, line)) for line in lines)
        query = {"replace": replace}
        return self.request("POST", f"{self.asset}/import", status, content=content, params=query)

    def note(self, report, cells):
        self.history.give(report["import_id"], cells)
        self.undoable.append(report["import_id"])

    @initialize(first=MINUTES, second=MINUTES)
    def begin_with_history(self, first, second):
        self.import_file(range(PAST), 0, [0, 1, LAB], False)
        self.import_file(first, 1, [0, 1, 2, LAB], True)
        self.rename(0, second)

    def teardown(self):
        """Whatever still stands is undone, in some order."""
        if sys.exception() or not self.undoable:
            return
        if not self.at_home:
            self.move()
        if self.number == 2:  # once, since training is slow
            self.an_undo_gives_back_the_model()
        for pick in random.Random(self.number).sample(range(many := len(self.undoable)), many):
            self.undo([pick])
            self.the_history_is_the_models()

    @rule(
        minutes=MINUTES,
        edition=st.integers(0, 1),
        columns=st.sampled_from([[0, 1, LAB], [0, 1, 2, LAB], [0], [1, 2], [LAB]]),
        replace=st.booleans(),
    )
    def import_file(self, minutes, edition, columns, replace):
        cells = {
            (minute, column): in_file(edition, minute, column)
            for minute, column in itertools.product(minutes, columns)
            if column != LAB or (self.at_home and minute % 4 == 0)
        }
        if not cells:
            return
        news = self.history.news(cells)
        changed = [cell for cell, value in news.items() if self.history[cell] != value]
        if not replace and any(self.history[cell] is not None for cell in changed):
            self.load(cells, status=409)
            return
        report = self.load(cells, replace=replace)
        if changed or report.get("new_tags"):
            self.note(report, news)

    @rule(minutes=MINUTES, tag=st.sampled_from([None, 0, 1]))
    def remove(self, minutes, tag):
        query = {"start": at(minutes[0]), "end": at(minutes[-1])}
        query |= {} if tag is None else {"tag": self.names[tag]}
        report = self.request("DELETE", f"{self.asset}/samples", params=query)
        named = itertools.product(minutes, range(3) if tag is None else [tag])
        if report["samples"]:
            self.note(report, {cell: None for cell in named if self.history[cell] is not None})

    @precondition(lambda self: self.undoable)
    @rule(picks=st.lists(PICK, min_size=1, max_size=2))
    def undo(self, picks):
        """It may have been undone before."""
        for import_id in (self.undoable[pick % len(self.undoable)] for pick in picks):
            assert self.request("DELETE", f"/imports/{import_id}")["state"] == "undone"
            self.history.undo(import_id)

    @rule(tag=READ_TAGS, clocks=st.lists(st.sampled_from(["right", "fast", "back"]), max_size=3))
    def send_live(self, tag, clocks):
        for kind in clocks:
            self.time.minute = now = self.time.minute + 1
            stamp = {"right": now, "fast": now + FAST, "back": now % PAST}[kind]
            sample = {"time": at(stamp), "values": {self.names[tag]: (value := next(self.numbers))}}
            self.request("POST", "/samples", json={"asset": self.name, "samples": [sample]})
            self.history.send(now, stamp, tag, value)

    @precondition(lambda self: self.at_home)
    @rule(minute=st.sampled_from(range(0, PAST, 4)))
    def post_result(self, minute):
        result = {"sensor": self.name, "time": at(minute), "value": next(self.numbers)}
        self.request("POST", "/labels", json=result)
        self.history.give("lab", {(minute, LAB): result["value"]})

    @precondition(lambda self: self.at_home)
    @rule(tag=READ_TAGS, imported_first=st.none() | MINUTES)
    def rename(self, tag, imported_first):
        """The new name may have history already, which joins the tag's."""
        old, new = self.names[tag], f"T{next(self.numbers)}"
        if imported_first:
            cells = [(minute, tag) for minute in imported_first]
            cells = {cell: self.history[cell] or in_file(0, *cell) for cell in cells}
            self.note(self.load(cells, {tag: new}), cells)
        self.names[tag] = new
        query = {"rename_input": f"{old}:{new}"}
        self.request("PUT", self.sensor, json=self.settings(self.name), params=query)

    @rule()
    def pack(self):
        pack(self.site.database, kept=1)

    @rule()
    def move(self):
        self.at_home = not self.at_home
        self.place(self.name if self.at_home else f"sister of {self.name}")

    def an_undo_gives_back_the_model(self):
        def answer():
            self.site.finish_jobs(self.name)
            sample = {"time": at(-1), "values": {self.names[0]: 0.3, self.names[1]: 0.6}}
            found = self.site.post("/predict", self.name, store=False, **sample)
            return [found[field] for field in ("value", "lower", "upper")]

        def edition(number):
            cells = {(m, tag): in_file(number, m, tag) for m in range(-80, 0) for tag in (0, 1)}
            return cells | {(m, LAB): 2 * cells[m, 0] + number for m in range(-80, 0, 4)}

        self.note(self.load(edition(0)), edition(0))
        before, report = answer(), self.load(edition(1), replace=True)
        assert None not in before
        assert answer() != before
        self.request("DELETE", f"/imports/{report['import_id']}")
        assert answer() == before

    @invariant()
    def the_history_is_the_models(self):
        site, history = self.sites[0], self.history
        samples = site.get(f"{self.asset}/samples")["samples"]
        stored = {
            (sample["time"], tag): value
            for sample in samples
            for tag in range(3)
            if (value := sample["values"].get(self.names[tag])) is not None
        }
        assert stored == history.cells(range(3))
        assert all(any(one["values"].values()) for one in samples)
        assert site.get(self.asset)["counts"]["samples"] == len(samples)
        results = site.get(f"{self.sensor}/labels")["labels"]
        assert {(one["time"], LAB): one["value"] for one in results} == (
            history.cells([LAB]) if self.at_home else {}
        )
        aside = site.get(f"{self.asset}/misdated")["misdated"]
        assert {
            (one["time"], v) for one in aside for v in one["values"].values() if v
        } == history.aside


@pytest.mark.slow
def test_the_history_follows_the_model_in_any_order(site, database_url, monkeypatch):
    time = SimpleNamespace(minute=0)
    time.time_ns = lambda: round(START.timestamp() + 60 * time.minute) * 10**9
    monkeypatch.setattr(clock, "time", time)
    monkeypatch.setattr(block_store, "BLOCK_CELLS", 1)
    monkeypatch.setattr(undoing, "ROWS_A_PIECE", 10)
    numbers = itertools.count()
    with Site(database_url) as replica:
        run_state_machine_as_test(
            lambda: Plant([site, replica], next(numbers), time),
            settings=settings(max_examples=5, stateful_step_count=20),
        )
