"""The faults that `benchmarks.misleading` injects, each in three sizes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.plants import Case
from nowlab_models.core.arrays import Floats, Ints


@dataclass(frozen=True)
class Site:
    """Where a fault strikes. Instruments are repaired after `rows`; the process stays changed."""

    case: Case
    rows: Ints
    ranked: list[int]  # the tags, most important first
    half_width: float  # of the healthy sensor

    def std(self, tag: int) -> float:
        return float(np.nanstd(self.case.values[: self.rows[0], tag]))

    def readings(self, tags: int | list[int]) -> Floats:
        return self.case.values[self.rows][:, tags]

    def last_reading(self, tags: int | list[int]) -> Floats:
        return self.case.values[self.rows[0] - 1, tags]

    @property
    def ramp(self) -> Floats:
        return np.linspace(0, 1, len(self.rows))

    @property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def reading(self, tags: int | list[int], readings: Floats | float) -> Case:
        values, changed = self.case.values.copy(), self.case.values[self.rows]
        changed[:, tags] = readings
        values[self.rows] = changed
        return replace(self.case, values=values)

    def adding(self, errors: Floats | float) -> Case:
        """To the main tag, in its standard deviations."""
        main = self.ranked[0]
        return self.reading(main, self.readings(main) + errors * self.std(main))

    def moving_quality(self, half_widths: Floats | float) -> Case:
        change = np.zeros(len(self.case.times))
        change[self.rows] = half_widths * self.half_width
        change[self.rows[-1] :] = change[self.rows[-1]]
        return replace(self.case, lab=self.case.lab + change, truth=self.case.truth + change)


@dataclass(frozen=True)
class Fault:
    name: str
    sizes: tuple[float, float, float]
    unit: str
    inject: Callable[[Site, float], Case]


def _frozen(site: Site, rank: float) -> Case:
    tag = site.ranked[int(rank) - 1]
    return site.reading(tag, site.last_reading(tag))


def _all_frozen(site: Site, share: float) -> Case:
    spell = replace(site, rows=site.rows[-max(int(share * len(site.rows)), 1) :])
    return spell.reading(site.ranked, spell.last_reading(site.ranked))


def _stuck(site: Site, share: float) -> Case:
    main = site.ranked[0]
    noise = np.nanmedian(np.abs(np.diff(site.case.values[: site.rows[0], main], 2))) / 1.65
    jitter = site.random.normal(0, share * noise, len(site.rows))
    return site.reading(main, site.last_reading(main) + jitter)


def _rescaled(site: Site, factor: float) -> Case:
    return site.reading(site.ranked[2], factor * site.readings(site.ranked[2]))


def _swapped(site: Site, rank: float) -> Case:
    pair = site.ranked[int(rank) - 1 : int(rank) + 1]
    return site.reading(pair, site.readings(pair[::-1]))


def _typos(site: Site, count: float) -> Case:
    lab = site.case.lab.copy()
    lab[site.rows[np.isfinite(lab[site.rows])][-int(count) :]] *= 10
    return replace(site.case, lab=lab)


def _spikes(site: Site, size: float) -> Case:
    return site.adding(size * (site.random.random(len(site.rows)) < 0.1))


def _noisy(site: Site, size: float) -> Case:
    return site.adding(site.random.normal(0, size, len(site.rows)))


def _missing(site: Site, count: float) -> Case:
    return site.reading(site.ranked[: int(count)], np.nan)


def _zero(site: Site, rank: float) -> Case:
    return site.reading(site.ranked[int(rank) - 1], 0.0)


FAULTS = (
    Fault("Quality steps", (2, 5, 15), "half-widths", Site.moving_quality),
    Fault("Quality drifts", (3, 8, 20), "half-widths", lambda s, k: s.moving_quality(k * s.ramp)),
    Fault("Results are typed tenfold", (1, 2, 3), "in a row", _typos),
    Fault("Main tag is recalibrated", (1, 3, 8), "std", Site.adding),
    Fault("Main tag drifts", (2, 5, 12), "std", lambda s, k: s.adding(k * s.ramp)),
    Fault("Main tag spikes", (3, 10, 100), "std", _spikes),
    Fault("Main tag gets noisy", (0.5, 2, 5), "std", _noisy),
    Fault("Main tag sticks", (0.4, 0.2, 0.05), "of its noise", _stuck),
    Fault("Third tag is rescaled", (1.1, 1.4, 2), "times", _rescaled),
    Fault("A tag fails to 0", (3, 2, 1), "by rank", _zero),
    Fault("A tag freezes", (3, 2, 1), "by rank", _frozen),
    Fault("Two tags are swapped", (3, 2, 1), "by rank, with the next", _swapped),
    Fault("Top tags go missing", (1, 2, 3), "tags", _missing),
    Fault("All tags freeze", (0.1, 0.3, 1), "of the spell", _all_frozen),
)
