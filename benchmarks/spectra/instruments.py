"""Simulated analysers: mixtures of random species, seen through each kind's usual troubles."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from benchmarks.plants import Case
from nowlab_models.core.arrays import Floats

PERIOD = 600.0  # seconds between scans
Instrument = Callable[[Generator, Floats, Floats], Floats]


def nir(random: Generator, amounts: Floats, axis: Floats) -> Floats:
    """Returns broad bands with scatter, a drifting baseline, and a band that moves when warm."""
    count = len(amounts)
    pure = _bands(random, axis, amounts.shape[1], (0.03, 0.12), _gaussian)
    water = 2 * _gaussian((axis - 0.6 - 0.003 * wander(random, count, 1, 40)) / 0.07)
    scatter = np.exp(0.08 * wander(random, count, 1, 3) + 0.03 * wander(random, count, 1, 3) * axis)
    baseline = (0.05 * wander(random, count, 3, 2) + 0.3 * wander(random, count, 3, 800)) @ [
        (axis - 0.5) ** power for power in range(3)
    ]
    scans = scatter * (amounts @ pure + water) + baseline
    noise = 10 ** (random.uniform(-3.5, -2.3) + random.uniform(0, 0.7) * water)
    return scans + noise * random.normal(size=scans.shape)


def raman(random: Generator, amounts: Floats, axis: Floats) -> Floats:
    """Returns counts: narrow lines on fluorescence, with the laser's power, shot noise and rays."""
    count, narrowest = len(amounts), max(0.002, 2 / len(axis))
    pure = _bands(random, axis, amounts.shape[1] + 1, (narrowest, 3 * narrowest), _lorentzian)
    humps = _gaussian((axis - random.uniform(0, 1, (4, 1))) / random.uniform(0.15, 0.5, (4, 1)))
    glow = np.exp(0.3 * wander(random, count, 4, 30) + 0.4 * wander(random, count, 4, 800))
    power = np.exp(0.06 * wander(random, count, 1, 10))
    scans = random.poisson(1500 * power * (amounts @ pure[1:] + 3 * pure[0] + 2 * glow @ humps))
    hit = np.flatnonzero(random.random(count) < random.choice([0, 0.01, 0.1]))
    scans[hit, random.integers(len(axis), size=len(hit))] += random.integers(2000, 30000, len(hit))
    return scans.astype(float)


def uv_vis(random: Generator, amounts: Floats, axis: Floats) -> Floats:
    """Returns absorbances with turbidity, a fouling window, and stray light that bends the top."""
    count = len(amounts)
    pure = _bands(random, axis, amounts.shape[1], (0.05, 0.15), _gaussian) * np.exp(-2 * axis)
    turbidity = 0.3 * np.exp(0.5 * wander(random, count, 1, 8))
    turbidity = turbidity * (1 + 2 * axis) ** (-1.5 - 0.3 * wander(random, count, 1, 30))
    fouling = 0.1 * np.linspace(0, 1, count)[:, None] * (1.2 - axis)
    light = 10 ** -(0.5 * amounts**2 @ pure + turbidity + fouling) + 0.001
    return -np.log10(light) + 10 ** random.uniform(-3, -2.3) * random.normal(size=light.shape)


INSTRUMENTS: dict[str, Instrument] = {"nir": nir, "raman": raman, "uv_vis": uv_vis}


def simulated(kind: str, channels: int, seed: int, results: int = 30, later: int = 6) -> Case:
    """Returns a case with so many `results` at its start, and `later` ones to come.

    The lab measures the first species. One scan in 3 to 20 has a result.
    """
    random = np.random.default_rng([seed, channels, *kind.encode()])
    every, species = random.choice([3, 8, 20]), random.integers(3, 9)
    count = every * (results + later + 1)
    causes = wander(random, count, species + 1, every * random.uniform(0.3, 3))
    amounts = np.exp(0.15 * causes[:, 1:] + 0.08 * causes[:, :1])
    scans = INSTRUMENTS[kind](random, amounts, np.linspace(0, 1, channels))
    truth = 10 * amounts[:, 0] ** (2 if kind == "uv_vis" else 1)
    noise = truth.std() * random.choice([0.02, 0.05, 0.15]) * random.normal(size=count)
    lab = np.where(np.arange(count) % every == 1, truth + noise, np.nan)
    times = 1.7e9 + PERIOD * np.arange(count)
    return Case(kind, times, scans, lab, truth, times[every * results + 1], 2 * PERIOD)


def wander(random: Generator, count: int, columns: int, memory: float) -> Floats:
    """Returns (count, columns) of unit variance, which forget their past in `memory` scans."""
    kept = np.exp(-1 / memory)
    shocks = np.sqrt(1 - kept**2) * random.normal(size=(count, columns))
    shocks[0] = random.normal(size=columns)
    return lfilter([1], [1, -kept], shocks, axis=0)


def _bands(
    random: Generator,
    axis: Floats,
    species: int,
    widths: tuple[float, float],
    shape: Callable[[Floats], Floats],
) -> Floats:
    """Returns the pure spectra (species, channels), each of five bands."""
    size = species, 5, 1
    places = (axis - random.uniform(0, 1, size)) / random.uniform(*widths, size)
    return (random.uniform(0.1, 0.6, size) * shape(places)).sum(axis=1)


def _gaussian(places: Floats) -> Floats:
    return np.exp(-(places**2) / 2)


def _lorentzian(places: Floats) -> Floats:
    return 1 / (1 + places**2)
