"""A column under an unknown name is read rightly, or is named. The `roles` option then mends it."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nowlab.files.table import FileError

START, HOUR = datetime.fromisoformat("2024-03-18"), timedelta(hours=1)
TITLES = ["Zq", "K7x", "Wibble", "xx_07", "Feld 9"]


@dataclass
class Case:
    """Holds the columns of a file about the tag TI1, and what a right reading of them gives."""

    columns: dict[str, list]  # the added one is "?"
    right: dict[str, list]  # by field of `seen`
    options: dict = field(default_factory=dict)


def clean(rng, count):
    times = [START + n * HOUR for n in range(count)]
    values = (70 + rng.normal(0, 0.2, count).cumsum()).round(2).tolist()
    return Case({"Time": times, "TI1": values}, {"drawn": times, "value": values})


def some_rows(rng, count):
    """Marks one row, or up to a quarter of them."""
    return rng.permutation(count) < rng.integers(1, count // 4 + 1)


def one_of(rng, *choices):
    return choices[rng.integers(len(choices))]


def with_time(case, rng, count):
    times = case.columns.pop("Time")
    if rng.random() < 0.5:
        return {"?": times}, {}
    return {"Date": [t.date() for t in times], "?": [f"{t:%H:%M}" for t in times]}, {}


def with_hour(case, rng, count):
    times = case.columns.pop("Time")
    return {"Date": [t.date() for t in times], "?": [t.hour for t in times]}, {}


def with_elapsed(case, rng, count):
    hours = np.cumsum([0, *rng.permutation(np.resize([0.25, 0.5, 1, 2.75], count - 1))]).tolist()
    del case.columns["Time"]
    case.options |= {"period": HOUR, "first_time": START}
    return {"?": hours}, {"drawn": [START + one * HOUR for one in hours]}


def with_end(case, rng, count):
    ends = [time + HOUR / 2 for time in case.columns["Time"]]
    return {"?": ends}, {"end": ends}


def with_arrived(case, rng, count):
    arrivals = [time + int(rng.integers(2, 9)) * HOUR for time in case.columns["Time"]]
    return {"?": arrivals}, {"arrived": arrivals}


def with_value(case, rng, count):
    return {"?": rng.normal(5, 1, count).round(2).tolist()}, {}


def with_unused(case, rng, count):
    return {"?": [one_of(rng, "Ann", "Bo", "Cy") for _ in range(count)]}, {}


def with_unit(case, rng, count):
    small = some_rows(rng, count) & (np.arange(count) > 0)
    values = [round(v * 1000) if s else v for v, s in zip(case.right["value"], small, strict=True)]
    return {"TI1": values, "?": np.where(small, "Pa", "kPa").tolist()}, {}


def with_quality(case, rng, count):
    good, bad = one_of(rng, ("Good", "Bad"), ("", "X"), (192, 0), (0, 1), ("G", "B"))
    marked, values = some_rows(rng, count), case.right["value"]
    case.options |= {"good_quality": str(good)} if good in (192, 0, "G") else {}
    wrong = [one_of(rng, 0, 12.3) if m else v for v, m in zip(values, marked, strict=True)]
    right = {key: np.array(one, object)[~marked].tolist() for key, one in case.right.items()}
    return {"TI1": wrong, "?": [bad if one else good for one in marked]}, right


def with_qualifier(case, rng, count):
    signs = [one_of(rng, "<", ">") if one else "" for one in some_rows(rng, count)]
    plain = one_of(rng, "", "=")
    return {"?": [sign or plain for sign in signs]}, {"qualifier": signs}


def with_series(case, rng, count):
    names, turn = one_of(rng, "AB", "123", ("Top", "Bottom")), one_of(rng, 1, 2)
    places = np.arange(count) // turn % len(names)
    case.options |= {"where": f"?={names[0]}"}
    right = {key: np.array(one, object)[places == 0].tolist() for key, one in case.right.items()}
    values = (np.array(case.right["value"]) + 30 * places).round(2).tolist()
    return {"TI1": values, "?": [names[at] for at in places]}, right


def with_batch(case, rng, count):
    prefix = one_of(rng, "B", "240")
    batches = [f"{prefix}{n // 4}" for n in range(count)]
    return {"?": batches}, {"batch": batches}


def with_id(case, rng, count):
    prefix = one_of(rng, "S-", "88")
    ids = [f"{prefix}{3 * n:04}" for n in range(count)]
    return {"?": ids}, {"id": ids}


def with_source(case, rng, count):
    online = some_rows(rng, count)
    sources = np.where(online, "AI7", "")
    return {"?": np.where(online, "AI7", "Lab").tolist()}, {"source": sources.tolist()}


ROLES = {name[5:]: add for name, add in globals().items() if name.startswith("with_")}


def as_text(columns, shape, title, place):
    """Returns a file of TI1 alone, or with PI2 beside it or below it."""
    count = len(columns["TI1"])
    other = [round(3 + n % 7 / 100, 2) for n in range(count)]
    if shape == "wide":
        columns = {"PI2": other} | columns
    if shape == "long":
        values = columns.pop("TI1") + other
        columns = {name: cells * 2 for name, cells in columns.items()}
        columns |= {"Tag": ["TI1"] * count + ["PI2"] * count, "Value": values}
    order = [name for name in columns if name != "?"]
    order.insert(place, "?")
    rows = [[title if name == "?" else name for name in order]]
    rows += zip(*map(columns.get, order), strict=True)
    return "\n".join(",".join(map(str, row)) for row in rows)


def seen(got, fields):
    def value(result, name):
        found = getattr(result, name)
        is_time = name in ("drawn", "end", "arrived") and found
        return datetime.fromisoformat("1970-01-01") + found / 3.6e9 * HOUR if is_time else found

    results = got.lab("TI1").results if "TI1" in got.columns else []
    return {name: [value(result, name) for result in results] for name in fields}


cases = given(
    seed=st.integers(0, 2**16),
    count=st.sampled_from([12, 40, 400]),
    shape=st.sampled_from(["single", "wide", "long"]),
    title=st.sampled_from(TITLES),
    place=st.integers(0, 4),
    expected=st.sampled_from([[], ["TI1"]]),
)


def made(role, seed, count):
    rng = np.random.default_rng(seed)
    case = clean(rng, count)
    columns, right = ROLES[role](case, rng, count)
    return replace(case, columns=case.columns | columns, right=case.right | right)


@pytest.mark.parametrize("role", ROLES)
@settings(max_examples=12)
@cases
def test_it_is_read_rightly_or_named(read, role, seed, count, shape, title, place, expected):
    case = made(role, seed, count)
    options = {name: case.options[name] for name in case.options.keys() & {"period", "first_time"}}
    try:
        got = read(as_text(case.columns, shape, title, place), expected, **options)
    except FileError as error:
        assert title in str(error)
    else:
        said = " ".join([*got.table.warnings, *map(str, got.table.not_samples.values())])
        assert title in got.table.roles
        assert title in said or seen(got, case.right) == case.right


@settings(max_examples=12)
@cases
def test_so_is_a_column_of_tag_names(read, seed, count, shape, title, place, expected):
    case = made("unused", seed, count)
    text = as_text(case.columns, "long", "Comment", place).replace("Tag", title)
    for options in ({}, {"roles": f"{title}=tag"}):
        got = read(text, expected, **options)
        assert seen(got, case.right) == case.right and got.table.roles[title] == "tag"


@pytest.mark.parametrize("role", ROLES)
@settings(max_examples=6)
@cases
def test_the_option_makes_it_right(read, role, seed, count, shape, title, place, expected):
    case = made(role, seed, count)
    shape = "wide" if role == "value" else shape
    of = " of TI1" if shape == "wide" and role in ("unit", "quality", "qualifier") else ""
    options = case.options | {"roles": f"{title}={role}{of}"}
    if "where" in options:
        options["where"] = options["where"].replace("?", title)
    got = read(as_text(case.columns, shape, title, place), expected, **options)
    assert seen(got, case.right) == case.right
    assert got.table.roles[title] == role + of
