"""The response to steps in the inputs, from a stored sample on. It stores nothing."""

from dataclasses import replace
from functools import partial

import numpy as np
from sqlalchemy import Connection

from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.gains import ResponsePoint, WhatIf, WhatIfRequest
from nowlab.services.context import SensorCache, ServiceContext
from nowlab.services.control.chosen_model import choose_model, refusing_inapplicable
from nowlab.services.ingest.samples import ahead_doubts
from nowlab.services.sensor import Sensor
from nowlab.services.serving import inference, responses
from nowlab.tag_names import tag_key
from nowlab.times import bound_of
from nowlab_models.contract import MAX_WINDOW, Regressor
from nowlab_models.core.arrays import Floats
from nowlab_models.off_spec import off_spec
from nowlab_storage.clock import EARLIEST, SECOND, now
from nowlab_storage.historian.sample_set import Readings, SampleSet


def what_if(context: ServiceContext, request: WhatIfRequest) -> WhatIf:
    with context.database.read() as connection:
        sensor = context.sensor(connection, request.sensor)
        chosen = choose_model(context, connection, sensor, request)
        changes = _changes(sensor, chosen.model, request.changes)
        end = bound_of(request.time, sensor.layout.zone, sensor.last_sample or EARLIEST)
        model, layout = chosen.model, sensor.layout
        window = chosen.loaded.circumstances.window(model)
        samples = _samples_up_to(
            connection, sensor, window, model.reach * window / model.window, end
        )
        start = Readings(samples[-1:])
        query = inference.ModelQuery(connection, sensor, SensorCache(layout), start, np.arange(1))
        [present] = inference.drafts(query, chosen.models, chosen.choice)
        model = inference.ready_model(query, chosen.loaded, samples, np.r_[len(samples) - 1])
    rows = chosen.loaded.rows(samples, -1)
    with refusing_inapplicable():
        outlook = model.what_if(rows, len(rows) - 1, chosen.method, changes)
    # The clock stands still, so what is added to the present estimate is added throughout.
    ending = replace(outlook.settled, spec_limits=present.estimate.spec_limits)
    settled = replace(present, estimate=ending).finished(layout)
    moved = partial(present.moved, target=layout.target)
    response = [
        ResponsePoint(after=after, value=moved(value), unchanged=moved(unchanged))
        for after, value, unchanged in zip(
            outlook.moments, outlook.values, outlook.unchanged, strict=True
        )
        if settled.value is not None
    ]
    reasons = [*ahead_doubts(start, now()).values(), *settled.reasons]
    return WhatIf(
        **responses.answer_fields(sensor, chosen.name, int(samples.times[-1]), "", reasons),
        value=response[0].unchanged if response else None,
        heading=response[-1].unchanged if response else None,
        settled=settled.value,
        lower=settled.lower,
        upper=settled.upper,
        change=response[-1].value - response[-1].unchanged if response else None,
        off_spec=off_spec(settled, layout.spec),
        diagnosis=responses.verdict_of(present),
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
