"""The response to steps in the inputs, from a stored sample on. It stores nothing."""

from dataclasses import replace

import numpy as np
from sqlalchemy import Connection

from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.gains import ResponsePoint, WhatIf, WhatIfRequest
from nowlab.services.context import ServiceContext
from nowlab.services.control.chosen_model import ChosenModel, choose_model, refusing_inapplicable
from nowlab.services.sensor import Sensor
from nowlab.services.serving import responses
from nowlab.services.serving.bumpless import offset_at, with_offset
from nowlab.services.serving.inference import checked
from nowlab.tag_names import tag_key
from nowlab.times import bound_of
from nowlab_models.answers import Estimate, Outlook
from nowlab_models.contract import MAX_WINDOW, Regressor
from nowlab_models.core.arrays import Floats
from nowlab_models.data import Rows
from nowlab_storage.clock import EARLIEST, SECOND, from_seconds
from nowlab_storage.historian.sample_set import SampleSet


def what_if(context: ServiceContext, request: WhatIfRequest) -> WhatIf:
    with context.database.read() as connection:
        sensor = context.sensor(connection, request.sensor)
        chosen = choose_model(context, connection, sensor, request)
        changes = _changes(sensor, chosen.model, request.changes)
        end = bound_of(request.time, sensor.layout.zone, sensor.last_sample or EARLIEST)
        model, loaded = chosen.model, chosen.loaded
        window = loaded.circumstances.window(model) if loaded else model.window
        samples = _samples_up_to(
            connection, sensor, window, model.reach * window / model.window, end
        )
    rows = loaded.rows(samples, -1) if loaded else samples.rows(sensor.layout.slots_for(model.spec))
    with refusing_inapplicable():
        outlook = model.what_if(rows, len(rows) - 1, chosen.method, changes)
    outlook = _as_served(chosen, samples, rows, outlook)
    time, target = from_seconds(rows.times[-1]), sensor.layout.target
    offset = offset_at(chosen.output_offset, time)
    settled = with_offset(checked(sensor, outlook.settled, chosen.reasons), offset, target)
    outlook = outlook if settled.value is not None else replace(outlook, moments=())
    series = np.clip(np.add([outlook.values, outlook.unchanged], offset), target.low, target.high)
    response = [
        ResponsePoint(after=after, value=value, unchanged=unchanged)
        for after, (value, unchanged) in zip(outlook.moments, series.T.tolist(), strict=False)
    ]
    return WhatIf(
        **responses.answer_fields(sensor, chosen.name, time, "", settled.reasons),
        value=response[0].unchanged if response else None,
        heading=response[-1].unchanged if response else None,
        settled=settled.value,
        lower=settled.lower,
        upper=settled.upper,
        change=response[-1].value - response[-1].unchanged if response else None,
        response=response,
        steppable=sensor.layout.spec.steppable,
    )


def _changes(sensor: Sensor, model: Regressor, steps: dict[str, float]) -> Floats:
    keys = list(map(sensor.layout.present_key, model.spec.steppable))
    named, changes = list(map(tag_key, steps)), np.zeros(len(keys))
    for (tag, step), key in zip(steps.items(), named, strict=True):
        if key not in keys:
            raise InvalidError(f"{tag!r} is not a numeric input of this model.", "changes")
        if named.count(key) > 1:
            raise InvalidError(f"{tag!r} is named twice (letter case does not count).", "changes")
        changes[keys.index(key)] = step
    return changes


def _samples_up_to(
    connection: Connection, sensor: Sensor, window: int, reach: float, end: int
) -> SampleSet:
    reader = sensor.reader(connection)
    samples = reader.last(EARLIEST, end, window)
    if not len(samples):
        raise ConflictError("There is no sample by that time to start from.", "time")
    faster = samples.times[-1] - samples.times[0] < reach * SECOND
    return reader.last(EARLIEST, end, MAX_WINDOW) if faster else samples


def _as_served(chosen: ChosenModel, samples: SampleSet, rows: Rows, outlook: Outlook) -> Outlook:
    """With what analysers add to the present estimate, and the reasons that are not the model's."""
    if chosen.loaded is None or outlook.settled.value is None:
        return outlook
    model, at = chosen.model, np.array([len(rows) - 1])
    [own] = model.estimate(rows, at, chosen.method)
    [served] = chosen.loaded.circumstances.applied(model, chosen.method, samples, rows, at, [own])
    shift, target = (served.value or 0.0) - (own.value or 0.0), model.spec.target
    settled = outlook.settled
    numbers = np.array([settled.value, settled.lower, settled.upper], float) + shift
    value, lower, upper = np.clip(numbers, target.low, target.high).tolist()
    reasons = [one for one in settled.reasons if one in served.reasons or one not in own.reasons]
    reasons += [one for one in served.reasons if one not in own.reasons]
    values, unchanged = map(tuple, np.add([outlook.values, outlook.unchanged], shift).tolist())
    return Outlook(
        outlook.moments, values, unchanged, Estimate(value, lower, upper, tuple(reasons))
    )
