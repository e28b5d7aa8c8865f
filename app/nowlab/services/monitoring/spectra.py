"""A sensor's newest scans, with the usual band and the regions that its estimate rests on."""

from contextlib import suppress

import numpy as np
from scipy.ndimage import gaussian_filter1d

from nowlab.messages.samples import ModelName
from nowlab.messages.spectra import SpectrumList, SpectrumRegion, SpectrumView
from nowlab.services.context import ServiceContext
from nowlab.services.monitoring.downsampling import numbers
from nowlab.services.sensor import Sensor
from nowlab.services.serving.model_cache import current_models
from nowlab.services.serving.model_choice import Choice
from nowlab_models.contract import NotApplicableError, Regressor
from nowlab_models.core.arrays import Floats
from nowlab_storage.clock import EARLIEST, LATEST, to_datetime
from nowlab_storage.historian.sample_set import SampleSet

SEARCHED_SAMPLES = 96  # for the newest scan
SMOOTHING = 0.01  # of the channels
ABOVE_AVERAGE = 1.5  # times the mean weight, for a channel to lie in a region
MOST_REGIONS = 5


def get_spectra(context: ServiceContext, name: str) -> SpectrumList:
    """Returns each of a sensor's spectra: its newest scan, usual band and weightiest regions."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        choice = Choice[Regressor](sensor.settings.method, None, ())
        if not sensor.method.classifies:
            choice = current_models(context, connection, sensor).regressor(None)
        end = sensor.last_sample or LATEST
        newest = sensor.reader(connection).last(EARLIEST, end, SEARCHED_SAMPLES)
    model = choice.loaded and ModelName(method=choice.method, version=choice.loaded.version.version)
    spectra = [_spectrum_view(sensor, one, newest, choice) for one in sensor.layout.spectra]
    return SpectrumList(sensor=name, model=model, spectra=spectra)


def _spectrum_view(
    sensor: Sensor, name: str, newest: SampleSet, choice: Choice[Regressor]
) -> SpectrumView:
    """Returns one spectrum's newest scan, with the model's usual band and regions if it has any."""
    channels, tag = sensor.layout.spectra[name], sensor.settings.input_tag(name)
    slots = [sensor.layout.inputs[one] for one in channels]
    last = newest[newest.has_reading(slots)][-1:]
    view = SpectrumView(
        name=name,
        unit=tag.unit if tag else "",
        channels=list(channels),
        time=to_datetime(int(last.times[0])) if len(last) else None,
        scan=numbers(last.values[0, slots]) if len(last) else None,
        low=None,
        high=None,
        regions=[],
    )
    if choice.loaded and choice.loaded.model.spec.spectra.get(name) == channels:
        with suppress(NotApplicableError):
            usual = choice.loaded.model.usual_scan(name, choice.method)
            view.low, view.high = usual.low.tolist(), usual.high.tolist()
            view.regions = influential_regions(usual.influence)
    return view


def influential_regions(influence: Floats) -> list[SpectrumRegion]:
    """Returns the runs of channels with far more than the mean influence, the largest share first.

    Influence is squared and smoothed first. At most MOST_REGIONS runs are returned.
    """
    weights = gaussian_filter1d(influence**2, max(SMOOTHING * len(influence), 1))
    inside = np.r_[False, weights > ABOVE_AVERAGE * weights.mean(), False]
    found = [
        SpectrumRegion(first=first, last=stop - 1, share=weights[first:stop].sum() / weights.sum())
        for first, stop in np.flatnonzero(np.diff(inside)).reshape(-1, 2).tolist()
    ]
    return sorted(found, key=lambda one: -one.share)[:MOST_REGIONS]
