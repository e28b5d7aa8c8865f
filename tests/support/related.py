"""A simulated plant with related qualities, of which the lab measures one often."""

import numpy as np

from tests.support.process import TAGS, Process, at

ROWS = 420
PLANT = Process(ROWS + 100)
INPUTS = [{"name": TAGS[0], "dead_time": "3min", "lag": "0s"}, *TAGS[1:]]
OFTEN = {
    "asset": "unit",
    "inputs": INPUTS,
    "target": "t90",
    "method": "linear",
    "lab_delay": "5min",
}
FEED = {"name": "t90", "sensor": "t90"}
OFTEN["dynamics"] = False  # which is quick
RARELY = OFTEN | {"inputs": [FEED], "target": "t95"}
_NOISE = np.random.default_rng(1).normal(size=len(PLANT.truth))
TRUTH = {"t90": PLANT.truth, "t95": 1.5 * PLANT.truth + 12, "end": 1.5 * PLANT.truth + 20}
LAB = {
    "t90": PLANT.lab,
    "t95": TRUTH["t95"] + 0.1 * _NOISE,
    "end": TRUTH["end"] - 0.1 * _NOISE[::-1],
}
DRAWN = {"t90": range(4, ROWS, 16), "t95": range(180, ROWS, 16), "end": range(340, ROWS, 8)}


def labels(name, rows=None):
    return [
        {"id": f"S{row}", "time": at(row), "value": LAB[name][row], "arrived": at(row + 5)}
        for row in rows or DRAWN[name]
    ]


def csv(names=("t90", "t95")):
    lines = [",".join(["time", *TAGS, *names])]
    for row in range(ROWS):
        lab = [repr(float(LAB[name][row])) if row in DRAWN[name] else "" for name in names]
        lines.append(",".join([at(row), *map(repr, PLANT.values[row].tolist()), *lab]))
    return "\n".join(lines) + "\n"


def set_up(site, often=OFTEN, **rarely):
    """Makes `t90` and `t95`, which it feeds, and trains both on an imported history."""
    site.call("PUT", "/sensors/t90", often)
    site.call("PUT", "/sensors/t95", RARELY | rarely)
    response = site.http.post("/assets/unit/import", content=csv())
    assert response.is_success, response.text
    settle(site)


def settle(site):
    for sensor in site.get("/sensors")["sensors"]:
        site.finish_jobs(sensor["name"])
