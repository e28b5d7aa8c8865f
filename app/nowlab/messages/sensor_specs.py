"""Turns a sensor's settings into the `SensorSpec` that its models are trained with."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from math import isfinite
from typing import Any

from nowlab.conversion.formulas import Formula, parse_formula
from nowlab.conversion.tag_names import tag_key
from nowlab.messages.sample_point import (
    INFLOW,
    THROUGHPUT,
    VOLUME,
    TankSettings,
    needs_unmixed_copy,
)
from nowlab.messages.sensors import Running, SensorSettings
from nowlab.messages.tags import TagSettings, open_ended
from nowlab_models import data


def sensor_spec(
    settings: SensorSettings, method: str | None = None, params: dict[str, Any] | None = None
) -> data.SensorSpec:
    """Converts a sensor's settings into the `SensorSpec` that a model is trained with.

    `method` defaults to the sensor's. The spec has only the `params` given here, not the sensor's.
    """
    batch, target = settings.batch, settings.target_tag
    offsets = sorted({at.total_seconds() for at in batch.offsets}) if batch else []
    names = {tag_key(tag.name): tag.name for tag in (*settings.measured_tags, *settings.input_tags)}

    def spelling(name: str) -> str:
        """Returns a tag's name in the letter case that the sensor's settings use."""
        return names[tag_key(name)]

    own = [_model_input(tag, spelling) for tag in settings.input_tags]
    inputs, throughput, tank = _with_flows(own, settings.flow_formulas, settings.tank, spelling)
    time_error = (settings.lab_time_error or timedelta(0)).total_seconds()
    return data.SensorSpec(
        inputs=inputs,
        target=target.for_models() if target else data.Tag("target"),
        method=method or settings.method,
        params=params or {},
        dynamics=settings.dynamics,
        coverage=settings.coverage,
        running=_running_tag(settings, spelling),
        batch=data.BatchLayout(tuple(offsets)) if batch else None,
        declared=settings.declared,
        sample_point=data.SamplePoint(throughput, tank, time_error),
    )


def _model_input(tag: TagSettings, spelling: Callable[[str], str]) -> data.Tag:
    """Converts an input's settings into a model's spectrum, calculated, category or plain tag."""
    if tag.channels:
        return data.SpectrumTag(tag.name, channels=tag.channel_names)
    if tag.formula:
        formula = parse_formula(tag.formula).spelled(spelling)
        return data.CalculatedTag(tag.name, *open_ended(tag.limits), formula)
    return data.CategoryTag(tag.name) if tag.is_category else tag.for_models()


def _running_tag(settings: SensorSettings, spelling: Callable[[str], str]) -> data.Tag | None:
    """Converts the `running` setting into a model tag, or returns None if it is not set.

    The tag is an input with limits, or else a formula that is true while the plant runs.
    """
    running = settings.running
    if not isinstance(running, Running):
        if (formula := settings.running_formula) is None:
            return None
        return data.CalculatedTag(formula.text, formula=formula.spelled(spelling))
    name, (low, high) = spelling(running.tag), open_ended((running.above, running.below))
    if settings.input_tag(name):
        return data.Tag(name, low, high)
    tests = [(sign, name, end) for sign, end in ((">=", low), ("<=", high)) if isfinite(end)]
    text = " and ".join(f"{name} {sign} {end:g}" for sign, _, end in tests)
    return data.CalculatedTag(text, formula=("and", *tests))


def _with_flows(
    inputs: Sequence[data.Tag],
    flows: Mapping[str, Formula],
    tank: TankSettings | None,
    spelling: Callable[[str], str],
) -> tuple[tuple[data.Tag, ...], str | None, data.Tank | None]:
    """Returns the inputs, the name of the input that is the throughput, and the tank.

    Models read the throughput and the tank's inflow and volume as inputs. So an input is added
    for each of these `flows` that no input gives already.
    """
    every = list(inputs)

    def input_for(name: str, expression: data.Expression, own: bool = False) -> str:
        """Returns the name of the input with this expression, adding the input if it is new.

        With `own`, a new input is always added.
        """
        for tag in () if own else every:
            if expression == getattr(tag, "formula", tag.name):
                return tag.name
        while name in (tag.name for tag in every):
            name += "'"
        measured = name == expression
        every.append(data.Tag(name) if measured else data.CalculatedTag(name, formula=expression))
        return name

    names = {}
    for field, formula in flows.items():
        expression = formula.spelled(spelling)
        if needs_unmixed_copy(field, tank):
            names[field] = input_for(THROUGHPUT, expression, own=True)
        else:
            name = expression if isinstance(expression, str) else formula.text
            names[field] = input_for(name, expression)
    if tank and not isinstance(tank.volume, str):
        names[VOLUME] = input_for("tank volume", tank.volume)
    mixed = data.Tank(names[INFLOW], names[VOLUME]) if tank else None
    return tuple(every), names.get(THROUGHPUT), mixed
