"""Adds to a fed sensor's gains what each tag does through the sensors that feed it."""

from collections.abc import Callable
from math import hypot

from nowlab.conversion.tag_names import tag_key
from nowlab.messages.gains import GainView
from nowlab.services.sensor import Sensor


def with_upstream_paths(
    sensor: Sensor, own: list[GainView], gains_of: Callable[[str], list[GainView]]
) -> list[GainView]:
    """Returns each tag's total gain: the direct gain, plus the gains through upstream sensors.

    `gains_of` gives an upstream sensor's gains by its name. Tags that only upstream sensors read
    come last.
    """
    totals = {tag_key(one.tag): one for one in own}
    for link in [one for one in own if tag_key(one.tag) in sensor.layout.upstream]:
        name = sensor.layout.upstream[tag_key(link.tag)].name
        for theirs in gains_of(name):
            path, key = _gain_through_upstream(link, theirs, name), tag_key(theirs.tag)
            totals[key] = _add_gains(totals[key], path) if key in totals else path
    return list(totals.values())


def _gain_through_upstream(link: GainView, theirs: GainView, sensor: str) -> GainView:
    """Returns a tag's gain through an upstream sensor, by the chain rule.

    `link` is this sensor's gain for the upstream estimate, and `theirs` the upstream sensor's gain
    for the tag. The product is identified only if both are.
    """
    gain, reach = link.gain * theirs.gain, None
    if (first := _half_width(link)) is not None and (second := _half_width(theirs)) is not None:
        reach = hypot(first * theirs.gain, second * link.gain)
    doubt = link if theirs.identified else theirs
    cleared = dict.fromkeys(("spread", "data_gain", "approved_gain", "change", "shadow_gain"))
    fields = {
        **_interval_fields(gain, reach),
        "identified": doubt.identified,
        "cause": doubt.cause,
        "step_test": theirs.step_test,
        "advice": doubt.advice
        and (doubt.advice if doubt is link else f"In {sensor}: {doubt.advice}"),
        "bounds": (None, None),
        "contradicts_bound": False,
    }
    return theirs.model_copy(update=cleared | fields)


def _add_gains(own: GainView, path: GainView) -> GainView:
    """Adds a tag's gain through an upstream sensor (`path`) to its direct gain (`own`).

    Dead time and lag are those of the larger gain. The sum is identified only if both gains are,
    and takes its cause and advice from an unidentified gain. A gain with no clear effect is ignored
    for that.
    """
    reaches = [one for one in map(_half_width, (own, path)) if one is not None]
    stronger = max(own, path, key=lambda one: abs(one.gain))
    shown = [one for one in (own, path) if one.cause != "no_effect"] or [own]
    doubt = shown[0] if shown[-1].identified else shown[-1]
    fields = _interval_fields(own.gain + path.gain, hypot(*reaches) if len(reaches) == 2 else None)
    for name in ("approved_gain", "shadow_gain", "data_gain"):
        fields[name] = None if (direct := getattr(own, name)) is None else direct + path.gain
    delays = stronger.model_dump(include={"dead_time", "lag"})
    doubts = {name: getattr(doubt, name) for name in ("identified", "cause", "step_test", "advice")}
    return own.model_copy(update=fields | delays | doubts | {"spread": None})


def _half_width(one: GainView) -> float | None:
    """Returns the distance from a gain to its interval's farther end, or None if it has none."""
    if one.lower is None or one.upper is None:
        return None
    return max(one.gain - one.lower, one.upper - one.gain)


def _interval_fields(gain: float, reach: float | None) -> dict[str, float | None]:
    """Returns the fields `gain`, `lower` and `upper` for the interval gain ± `reach`, if any."""
    lower, upper = (None, None) if reach is None else (gain - reach, gain + reach)
    return {"gain": gain, "lower": lower, "upper": upper}
