"""The response to steps in the inputs, from a stored sample on. It stores nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import bound_of
from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.gains import ResponsePoint, WhatIf, WhatIfRequest
from nowlab.services.context import SensorCache, ServiceContext
from nowlab.services.control.chosen_model import choose_model, refusing_inapplicable
from nowlab.services.ingest.samples import ahead_doubts
from nowlab.services.serving import inference, responses
from nowlab.services.serving.adjustments import Draft
from nowlab.services.serving.inference import ModelQuery
from nowlab.services.serving.model_choice import Choice, LoadedModel, ModelCache
from nowlab.services.serving.upstream import UpstreamAnswer, passed_down, with_answers
from nowlab_models.answers import Estimate
from nowlab_models.contract import MAX_WINDOW, Regressor
from nowlab_models.core.arrays import Floats
from nowlab_models.off_spec import off_spec
from nowlab_models.reasons import Code
from nowlab_storage.clock import EARLIEST, SECOND, now
from nowlab_storage.historian.sample_set import Readings, SampleSet


@dataclass(frozen=True)
class _Response:
    """One sensor's response to steps, as it would be served."""

    present: Draft
    settled: Estimate
    moments: Floats  # (n,) seconds from now; none if there is no estimate
    values: Floats  # (2, n) with the steps, and without

    def at(self, moments: Floats) -> Floats:
        """Returns the estimates (2, n) with and without the steps, `moments` seconds from now."""
        return np.array([np.interp(moments, self.moments, own) for own in self.values])


def what_if(context: ServiceContext, request: WhatIfRequest) -> WhatIf:
    """Returns how the estimate would move after steps in the inputs, from a stored sample on."""
    with context.database.read() as connection, refusing_inapplicable():
        sensor = context.sensor(connection, request.sensor)
        chosen, layout = choose_model(context, connection, sensor, request), sensor.layout
        further = [name for link in layout.all_upstream for name in link.layout.spec.steppable]
        known = [*map(layout.present_key, chosen.model.spec.steppable), *map(tag_key, further)]
        steps = _steps_by_tag(request.changes, known)
        end = bound_of(request.time, layout.zone, sensor.last_sample or EARLIEST)
        start = Readings(sensor.reader(connection).last(EARLIEST, end, 1))
        if not len(start.samples):
            raise ConflictError("There is no sample by that time to start from.", "time")
        query = ModelQuery(
            connection, sensor, SensorCache(layout), start, np.arange(1), None, context
        )
        found = _step_response(query, chosen.models, chosen.choice, steps)
    settled = found.settled
    response = [
        ResponsePoint(after=after, value=value, unchanged=unchanged)
        for after, value, unchanged in np.vstack([found.moments, found.values]).T.tolist()
    ]
    reasons = [*ahead_doubts(start, now()).values(), *settled.reasons]
    steppable = {tag_key(name): name for name in [*layout.spec.steppable, *further]}
    return WhatIf(
        **responses.answer_fields(sensor, chosen.name, int(start.samples.times[0]), "", reasons),
        value=response[0].unchanged if response else None,
        heading=response[-1].unchanged if response else None,
        settled=settled.value,
        lower=settled.lower,
        upper=settled.upper,
        change=response[-1].value - response[-1].unchanged if response else None,
        off_spec=off_spec(settled, layout.spec),
        diagnosis=responses.verdict_of(found.present),
        response=response,
        steppable=list(steppable.values()),
    )


def _step_response(
    query: ModelQuery, models: ModelCache, choice: Choice[Regressor], steps: Mapping[str, float]
) -> _Response:
    """Works out a sensor's response over time to `steps` in its inputs, which are by tag key.

    The upstream sensors are stepped first. Each upstream sensor's settled change becomes a step in
    the input that it feeds, and its course over time is then added through that input's gain.
    """
    [present], layout, loaded = (
        inference.drafts(query, models, choice),
        query.sensor.layout,
        choice.loaded,
    )
    no_response = _Response(present, present.finished(layout), np.empty(0), np.empty((2, 0)))
    if loaded is None or (loaded.model.spec.estimated and no_response.settled.value is None):
        return no_response
    model, keys = loaded.model, list(map(layout.present_key, loaded.model.spec.steppable))
    upstream = _upstream_responses(query, loaded, steps)
    if any(theirs.settled.value is None for _, theirs in upstream):
        return no_response
    changes = np.array([steps.get(key, 0.0) for key in keys], float)
    for answer, theirs in upstream:
        changes[model.spec.steppable.index(answer.tag)] += theirs.values[0, -1] - answer.value
    samples = _samples_up_to(query, loaded)
    last = np.array([len(samples) - 1])
    rows = with_answers(loaded.rows(samples, -1), last, [[answer for answer, _ in upstream]])
    ready = inference.ready_model(query, loaded, samples, last)
    outlook = ready.what_if(rows, len(rows) - 1, choice.method, changes)
    # The clock stands still, so what is added to the present estimate is added throughout.
    ending = replace(
        present, estimate=replace(outlook.settled, spec_limits=present.estimate.spec_limits)
    )
    if (settled := _steady_state(ending, model, upstream).finished(layout)).value is None:
        return replace(no_response, settled=settled)
    moments = np.unique(
        np.concatenate([outlook.moments, *(theirs.moments for _, theirs in upstream)])
    )
    values = np.array(
        [np.interp(moments, outlook.moments, own) for own in (outlook.values, outlook.unchanged)]
    )
    # The model took each upstream change as one step. Put its course over time in that place.
    for answer, theirs in upstream:
        taken = [[theirs.values[0, -1]], [answer.value]]
        values += model.estimated_gains[answer.tag] * (theirs.at(moments) - taken)
    served = [[present.moved(value, layout.target) for value in own] for own in values.tolist()]
    return _Response(present, settled, moments, np.array(served))


def _upstream_responses(
    query: ModelQuery, loaded: LoadedModel[Regressor], steps: Mapping[str, float]
) -> list[tuple[UpstreamAnswer, _Response]]:
    """Returns the present answer and the step response of each sensor that feeds this one."""
    links, found = query.sensor.layout.upstream_columns(loaded.model.spec), []
    for answers in inference.upstream_answers(query, loaded).values():
        for answer in answers:
            if not (asked := (link := links[answer.column]) and query.for_upstream(link)):
                raise ConflictError("The sensor's settings were just changed. Try again.", "sensor")
            theirs, models = asked
            found.append((answer, _step_response(theirs, models, models.regressor(None), steps)))
    return found


def _steady_state(
    ending: Draft, model: Regressor, fed: Sequence[tuple[UpstreamAnswer, _Response]]
) -> Draft:
    """Returns the settled estimate `ending`, adjusted for the sensors in `fed`, which feed it.

    The adjustment passes on the status and interval that each has once the steps have settled.
    """
    if not fed:
        return ending
    answers = [
        replace(
            answer,
            estimate=theirs.settled,
            usual_half_width=max(answer.usual_half_width, answer.estimate.half_width),
        )
        for answer, theirs in fed
    ]
    later = replace(passed_down(model, ending.estimate, answers)[1], overrules=Code.UPSTREAM)
    return replace(ending, adjustments=(*ending.adjustments, later))


def _steps_by_tag(changes: dict[str, float], known: list[str]) -> dict[str, float]:
    """Returns the steps by tag key, and refuses a tag that is unknown or named twice."""
    named = list(map(tag_key, changes))
    for tag, key in zip(changes, named, strict=True):
        if key not in known:
            raise InvalidError(f"{tag!r} is not a numeric input of this model.", "changes")
        if named.count(key) > 1:
            raise InvalidError(f"{tag!r} is named twice (letter case does not count).", "changes")
    return dict(zip(named, changes.values(), strict=True))


def _samples_up_to(query: ModelQuery, loaded: LoadedModel[Regressor]) -> SampleSet:
    """Reads the window of samples that the model needs, up to the query's sample."""
    model, end = loaded.model, int(query.readings.samples.times[0])
    reader, window = query.sensor.reader(query.connection), loaded.circumstances.window(model)
    samples = reader.last(EARLIEST, end, window)
    faster = samples.times[-1] - samples.times[0] < model.reach * window / model.window * SECOND
    return reader.last(EARLIEST, end, MAX_WINDOW) if faster else samples
