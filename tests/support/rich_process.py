"""The small simulated process with more to it: a ratio, grades, a slow upset and an analyser."""

import numpy as np

from tests.support.process import TAGS, Process, at

OFFSETS = {"SUMMER": 0.0, "Winter": 6.0, "Export": -9.0}
RATIO = {"name": "ratio", "formula": "reflux / feed"}
GRADE = {"name": "grade", "kind": "category"}


class RichProcess(Process):
    """`extra` holds further tags' readings, and `add` puts their effect into the quality."""

    def __init__(self):
        super().__init__()
        self.extra, self.other = {}, Process(seed=1).values

    def add(self, effect, **tags):
        self.truth, self.lab = self.truth + effect, self.lab + effect
        self.extra |= {name: list(readings) for name, readings in tags.items()}
        return self

    def with_ratio(self):
        reflux, feed = self.other[:, 1], self.other[:, 0] - 100
        return self.add(20 * reflux / feed, reflux=reflux, feed=feed)

    def with_grades(self, *campaigns):
        """From (grade, rows) pairs. The last goes on, and each acts after two minutes."""
        names = [name for name, rows in campaigns for _ in range(rows)]
        names += names[-1:] * (len(self.truth) - len(names))
        return self.add(np.array([OFFSETS[one] for one in names[:2] + names[:-2]]), grade=names)

    def with_upset(self):
        """No tag shows it, and it moves faster than the lab samples."""
        return self.add(0.2 * (self.other[:, 0] - 150))

    def analyser(self):
        """Readings by row, two minutes late and 2 high."""
        noise = np.random.default_rng(2).normal(0, 0.05, len(self.truth))
        return np.roll(self.truth, 2) + 2 + noise

    def sample(self, row):
        values = dict(zip(TAGS, self.values[row].tolist(), strict=True))
        return {"time": at(row), "values": values | {k: one[row] for k, one in self.extra.items()}}


def answers(site, first, last, sensor="s", **fields):
    samples = site.process.samples(first, last)
    return site.post("/predict", sensor, samples=samples, **fields)["predictions"]


def error(site, found, first):
    """The RMSE of successive answers against the truth."""
    values = np.array([one["value"] for one in found], float)
    return float(np.sqrt(np.mean((values - site.process.truth[first : first + len(found)]) ** 2)))


def reason(answer, code):
    return next(one for one in answer["reasons"] if one["code"] == code)
