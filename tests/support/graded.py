"""A small plant with grades, a ratio, a stop, composites and two analysers, as files."""

from datetime import UTC, datetime, timedelta

import numpy as np

ROWS = 240
SPEC = {"SUMMER": [None, 51.0], "WINTER": [55.0, None]}


def at(row):
    return (datetime(2024, 3, 1, tzinfo=UTC) + timedelta(hours=row)).isoformat()[:19] + "Z"


def csv(columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


class GradedPlant:
    def __init__(self):
        self.random = random = np.random.default_rng(0)
        wave = np.arange(ROWS)[:, None] / [7, 11, 5]
        self.top, self.reflux, self.feed = np.round(
            [80, 30, 20] + 4 * np.sin(wave) + random.normal(0, 0.3, (ROWS, 3)), 2
        ).T
        self.grade = np.where((np.arange(ROWS) + 3) // 35 % 2, "WINTER", "SUMMER")
        self.rvp = 0.5 * self.top + 7 * self.reflux / self.feed + 5 * (self.grade == "WINTER")

    def history(self, **more):
        rows = np.arange(ROWS)
        held = np.round(self.rvp + 2 + 0.1 * np.sin(rows * 2.0), 2)[rows // 2 * 2]
        mode = np.where((rows >= 200) & (rows < 203), "STOP", "RUN")
        columns = {"time": list(map(at, rows.tolist())), "top": self.top, "reflux": self.reflux}
        columns |= {"feed": self.feed, "grade": self.grade, "state": mode, "AI1": held}
        return csv(columns | more)

    def results(self):
        """(start, end, value, source): composites and spot samples in turn, and an analyser's."""
        found = []
        for row in range(0, ROWS - 8, 8):
            noise = 0.1 * np.sin(row * 3.0)
            found += [
                (row, row + 4, round(self.rvp[row : row + 5].mean() + noise, 2), "Lab"),
                (row + 6, None, round(self.rvp[row + 6] - noise, 2), "Lab"),
                (row + 6, None, round(self.rvp[row + 6] - 1 + noise, 2), "AI2"),
            ]
        return found

    def lab_file(self):
        starts, ends, values, sources = zip(*self.results(), strict=True)
        times = {"start": list(map(at, starts)), "end": [at(end) if end else "" for end in ends]}
        return csv(times | {"rvp": values, "source": sources})
