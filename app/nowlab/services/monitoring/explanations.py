"""Explains the newest estimate, for keys that may not call /predict."""

import numpy as np

from nowlab.messages.overview import Explained
from nowlab.messages.samples import PredictRequest
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.shown_readings import shown_readings
from nowlab.services.monitoring.attention import RECENT_ESTIMATES
from nowlab.services.monitoring.downsampling import numbers
from nowlab.services.monitoring.drawn_tags import calculated_tags, readings_of
from nowlab.services.monitoring.freshness import freshness
from nowlab.services.monitoring.overview import recent_outputs
from nowlab.services.serving import predictions
from nowlab_storage.clock import EARLIEST, now, to_datetime


def explain_newest(context: ServiceContext, name: str) -> Explained:
    """Estimates the last estimated sample again, with an explanation, and stores nothing.

    Before any estimate it takes the last stored sample. The answer also has the sample's readings,
    and the value that was served.
    """
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        served = recent_outputs(connection, sensor)[0]
        end = served[-1].time if served else sensor.last_sample or 0
        by_batch = bool(served) and sensor.settings.batch is not None
        newest = sensor.reader(connection).last(EARLIEST, end, RECENT_ESTIMATES if by_batch else 1)
        if by_batch:  # others may have a sample of the same time
            newest = newest[np.array(newest.batch_ids(), object) == served[-1].batch][-1:]
        shown = shown_readings(connection, newest.values)
    if not len(newest):
        return Explained(readings={}, prediction=None)
    readings = {tag: shown[0][slot] for tag, slot in sensor.layout.inputs.items()}
    request = PredictRequest(
        sensor=name,
        values=readings,
        time=to_datetime(int(newest.times[0])),
        batch=newest.batch_ids()[0] or None,
        store=False,
        explain=True,
    )
    answer = predictions.predict(context, request).predictions[0]
    for spectrum, channels in sensor.layout.spectra.items():
        read = sum(readings.pop(one) is not None for one in channels)
        readings[spectrum] = f"{read} channels" if read else None
    for tag, upstream in sensor.settings.upstream.items():
        theirs = request.model_copy(update={"sensor": upstream, "explain": False})
        readings[tag] = predictions.predict(context, theirs).predictions[0].value
    calculated = calculated_tags(sensor.layout)
    worked_out = numbers(readings_of(sensor.layout, calculated, newest.values)[0])
    return Explained(
        readings=readings | dict(zip((tag.name for tag in calculated), worked_out, strict=True)),
        prediction=answer,
        served=served[-1].value if served else None,
        freshness=freshness(served, now()),
    )
