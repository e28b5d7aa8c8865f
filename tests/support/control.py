"""A sensor on the small simulated process, as a control engineer sets it up and runs it."""

import numpy as np
import pytest

from benchmarks.control import splitter
from nowlab.conversion.spreadsheets import csv_text
from nowlab_storage.clock import from_seconds, to_iso
from tests.support.process import TAGS

# For what stores nothing that its neighbours do not store on PostgreSQL too.
sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
TRUE_GAINS = {"TI101": 0.5, "FI102": -0.5, "PI103": 0.0}


def inputs(**declared):
    return [{"name": tag, **declared.get(tag, {})} for tag in TAGS]


def gains(site, **query):
    return {one["tag"]: one for one in site.get("/sensors/s/gains", **query)["gains"]}


def served_gains(site, **query):
    return {tag: one["gain"] for tag, one in gains(site, **query).items()}


def trial(site, first, rows=300, steps=None, **fields):
    """The answer for the last of so many rows, with steps added to all. Nothing is stored."""
    samples = site.process.samples(first, first + rows)
    for sample in samples:
        for tag, step in (steps or {}).items():
            sample["values"][tag] += step
    return site.post("/predict", samples=samples, store=False, **fields)["predictions"][-1]


def run(site, first, last, offset=0.0, train=True):
    """Live running: each tenth sample gets a lab result, five rows late. Returns the answers."""
    answers = []
    for row in range(first, last, 10):
        answers += site.post("/predict", samples=site.process.samples(row, row + 5))["predictions"]
        label = site.process.label(row)
        site.post("/labels", **label | {"value": label["value"] + offset})
        if train:
            site.finish_jobs()
        later = site.process.samples(row + 5, row + 10)
        answers += site.post("/predict", samples=later)["predictions"]
    return answers


def splitter_csv(plant):
    """A simulated splitter's history, with its lab results in the column `quality`."""
    case = plant.case()
    rows = [
        [to_iso(from_seconds(time)), *values, None if np.isnan(lab) else lab]
        for time, values, lab in zip(
            case.times, case.values.tolist(), case.lab.tolist(), strict=True
        )
    ]
    return csv_text([["time", *splitter.TAGS, "quality"], *rows])


def column(answers, name):
    return np.array([one[name] for one in answers], float)
