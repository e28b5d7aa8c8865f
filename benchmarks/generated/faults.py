"""Draws a fault: a form that bends a signal, the place of that signal, and a course in time."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.generated.plants import Plant
from nowlab_models.core.arrays import Floats


@dataclass(frozen=True)
class Strike:
    """What a form needs to know of one fault."""

    random: np.random.Generator
    onset: int
    lab_rows: float
    size: float  # of an added error, in the signal's unit


def _offset(signal: Floats, strike: Strike) -> Floats:
    return signal + strike.size * strike.random.choice([-1, 1])


def _scale(signal: Floats, strike: Strike) -> Floats:
    centre = signal[: strike.onset].mean()
    return centre + strike.random.choice([-1, -0.5, 0.2, 2, 3]) * (signal - centre)


def _delay(signal: Floats, strike: Strike) -> Floats:
    rows = round(strike.lab_rows * strike.random.uniform(1, 6))
    return signal[np.maximum(np.arange(len(signal)) - rows, 0)]


def _clipping(signal: Floats, strike: Strike) -> Floats:
    limit = np.quantile(signal[: strike.onset], strike.random.uniform(0.3, 0.7))
    return (np.minimum, np.maximum)[strike.random.integers(2)](signal, limit)


def _noise(signal: Floats, strike: Strike) -> Floats:
    return signal + strike.size / 2 * strike.random.normal(size=len(signal))


def _repetition(signal: Floats, strike: Strike) -> Floats:
    """Repeats the last value before the onset, or the last stretch, again and again."""
    length = (1, round(strike.lab_rows * strike.random.uniform(2, 10)))[strike.random.integers(2)]
    rows = strike.onset - length + (np.arange(len(signal)) - strike.onset) % length
    return signal[np.maximum(rows, 0)]


def _oscillation(signal: Floats, strike: Strike) -> Floats:
    period, phase = strike.lab_rows * strike.random.uniform(0.6, 8), strike.random.uniform(0, 7)
    return signal + strike.size * np.sin(2 * np.pi * np.arange(len(signal)) / period + phase)


Form = Callable[[Floats, Strike], Floats]
FORMS: dict[str, Form] = {
    "offset": _offset,
    "scale": _scale,
    "noise": _noise,
    "repetition": _repetition,
    "delay": _delay,
    "clipping": _clipping,
    "oscillation": _oscillation,
}
TUNED_FORMS = "offset", "scale", "noise", "repetition"
PLACES = "tag", "process", "lab", "clock"
COURSES = "step", "ramp", "bursts"


@dataclass(frozen=True)
class Kind:
    place: str
    form: str

    @property
    def redefines_quality(self) -> bool:
        """Whether the data are those of a healthy lab on a changed process.

        A lab that reads high for good is the only reference that any sensor has.
        """
        return self.place == "lab" and self.form in ("offset", "scale", "clipping")


# On the time axis, an offset is a delay, and a clipped or scaled clock repeats or delays.
KINDS = [
    Kind(place, form)
    for place in PLACES
    for form in FORMS
    if place != "clock" or form not in ("offset", "scale", "clipping")
]


def strike(plant: Plant, kind: Kind, course: str, half_width: float, seed: int) -> Plant:
    """Returns the plant with this fault from its onset on. Added errors are 3 to 12 half-widths."""
    random = np.random.default_rng([seed, KINDS.index(kind)])
    size, share = half_width * random.uniform(3, 12), _course(course, plant, random)

    def bent(signal: Floats, size: float) -> Floats:
        wrong = FORMS[kind.form](signal, Strike(random, plant.onset, plant.lab_rows, size))
        return signal + share * (wrong - signal)

    if kind.place == "tag":
        readings, main = plant.readings.copy(), plant.readings[:, 0]
        readings[:, 0] = bent(main, size * main.std() / plant.effects[:, 0].std())
        return replace(plant, readings=readings)
    if kind.place == "process":
        effects = plant.effects.copy()
        effects[:, 0] = bent(effects[:, 0], size)
        return replace(plant, effects=effects)
    if kind.place == "lab":
        return replace(plant, lab_errors=bent(plant.truth + plant.lab_errors, size) - plant.truth)
    rows = np.arange(len(plant.drift), dtype=float)
    sent = bent(rows, plant.lab_rows * random.uniform(1, 4)).round().clip(0, rows[-1])
    return replace(plant, readings=plant.readings[sent.astype(int)])


def _course(course: str, plant: Plant, random: np.random.Generator) -> Floats:
    """Returns how much of the fault is present at each row, from 0 to 1."""
    intervals = (np.arange(len(plant.drift)) - plant.onset + 1) / plant.lab_rows
    if course == "ramp":
        return np.clip(intervals / random.uniform(3, 12), 0, 1)
    if course == "bursts":
        switches = np.cumsum(np.r_[0, random.uniform(1, 3, int(intervals[-1]) + 1)])
        return (switches.searchsorted(intervals) % 2).astype(float)
    return (intervals > 0).astype(float)
