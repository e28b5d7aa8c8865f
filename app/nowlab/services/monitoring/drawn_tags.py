"""The tags that can be shown for a sensor: those that it reads, and its calculated inputs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nowlab.conversion.readings import LEAST_CODE
from nowlab.conversion.tag_names import tag_key
from nowlab.errors import InvalidError
from nowlab.services.sensor import SensorLayout
from nowlab_models.core.arrays import Floats
from nowlab_models.data import CalculatedTag, Expression, operands
from nowlab_models.derived.formulas import evaluate


@dataclass(frozen=True)
class DrawnTag:
    """A tag that a trend can plot: a measured tag, a formula, or a spectrum."""

    name: str  # in the sensor's own spelling
    formula: Expression | None = None
    is_category: bool = False
    channels: tuple[str, ...] = ()  # of a spectrum, which is drawn as their mean

    def readings(self, column: Callable[[str], Floats]) -> Floats:
        """Returns the values (n,) to plot: the readings, the formula's or a spectrum's mean.

        `column` gives a measured tag's stored readings by name.
        """
        if self.formula is not None:
            return evaluate(self.formula, {name: column(name) for name in operands(self.formula)})
        if self.channels:
            scans = np.ma.masked_invalid([column(name) for name in self.channels])
            return np.asarray(scans.mean(axis=0).filled(np.nan))
        stored = column(self.name)
        return stored if self.is_category else np.where(stored < LEAST_CODE, stored, np.nan)


def calculated_tags(layout: SensorLayout) -> list[DrawnTag]:
    """Returns the sensor's inputs that are formulas, as tags to plot."""
    inputs = layout.spec.inputs
    return [DrawnTag(tag.name, tag.formula) for tag in inputs if isinstance(tag, CalculatedTag)]


def drawn_tag(layout: SensorLayout, name: str) -> DrawnTag:
    """Returns the sensor's formula, spectrum or measured tag of this name, or raises."""
    measured = (DrawnTag(one, is_category=one in layout.categories) for one in layout.all_inputs)
    spectra = (DrawnTag(one, channels=channels) for one, channels in layout.spectra.items())
    for tag in (*calculated_tags(layout), *spectra, *measured):
        if tag_key(tag.name) == tag_key(name):
            return tag
    if link := layout.upstream.get(tag_key(name)):
        raise InvalidError(f"{name!r} is no tag. See the trend of the sensor {link.name!r}.", "tag")
    raise InvalidError(f"{name!r} is not an input of this sensor.", "tag")


def readings_of(layout: SensorLayout, tags: list[DrawnTag], values: Floats) -> Floats:
    """Returns the values (n, tags) to draw, from the sensor's stored rows (n, slots)."""
    shown = np.empty((len(values), len(tags)))
    for at, tag in enumerate(tags):
        shown[:, at] = tag.readings(lambda name: values[:, layout.all_inputs[name]])
    return shown
