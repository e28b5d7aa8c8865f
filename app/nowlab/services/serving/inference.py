"""Runs a sensor's models on new readings. A model that fails gives a `bad` answer, not an error."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from nowlab.errors import NotFoundError
from nowlab.services.context import SensorCache, ServiceContext
from nowlab.services.ingest.sample_cache import with_history
from nowlab.services.ingest.tank_cache import with_contents
from nowlab.services.sensor import Sensor, UpstreamLink
from nowlab.services.serving.adjustments import MODEL_FAILED, Draft
from nowlab.services.serving.fading import offset_at, smoothing
from nowlab.services.serving.model_cache import current_models
from nowlab.services.serving.model_choice import Choice, LoadedModel, ModelCache
from nowlab.services.serving.model_loading import load_models
from nowlab.services.serving.responses import fault_reason
from nowlab.services.serving.upstream import SharedDrafts, UpstreamAnswer, passed_down, with_answers
from nowlab_models.answers import Adjustment, Diagnosis, Estimate
from nowlab_models.contract import RECALL_ROWS, Classifier, Model, Regressor
from nowlab_models.core.arrays import Ints
from nowlab_models.reasons import Code, Reason
from nowlab_storage.clock import SECOND
from nowlab_storage.historian.sample_reader import SharedReads
from nowlab_storage.historian.sample_set import Readings, SampleSet

log = logging.getLogger(__name__)
Answer = TypeVar("Answer")

PIECE_CELLS = 100_000  # samples x inputs; a model may give two reasons for each

NO_INPUTS = Code.NO_INPUTS.reason("This sample has no reading of any input of this sensor.")
NO_SPEC = Code.NO_SPEC.reason("The grade is not read, or the spec does not name it.")


@dataclass(frozen=True)
class ModelQuery:
    """A sensor's new readings, the rows that need an answer, and access to earlier samples."""

    connection: Connection
    sensor: Sensor
    cache: SensorCache
    readings: Readings  # in the sensor's slots
    asked: Ints  # indices into the readings
    shared: SharedReads | None = None  # with the other sensors that answer these readings
    context: ServiceContext | None = None  # whose caches may have the sensors that feed it
    shared_drafts: SharedDrafts | None = None  # for these very readings
    heading: bool = False  # it is wanted, whatever the sensor's settings say

    def __len__(self) -> int:
        return len(self.asked)

    def pieces(self) -> Iterator["ModelQuery"]:
        """Yields the query in parts, so that few answers are in memory with all their reasons."""
        size = PIECE_CELLS // self.sensor.layout.width
        if 0 < len(self) <= size:
            yield self
            return
        for start in range(0, len(self), size):
            yield replace(self, asked=self.asked[start : start + size])

    def identities(self) -> list[tuple[int, str]]:
        """Returns the time and batch id of each sample that is asked about."""
        return self.readings.samples[self.asked].identities()

    @property
    def wants_heading(self) -> bool:
        """Says whether to also predict where the target settles if the inputs stand still."""
        return self.heading or self.sensor.settings.heading

    def for_upstream(self, link: UpstreamLink) -> tuple["ModelQuery", ModelCache] | None:
        """Returns the same query addressed to a sensor that feeds this one, and that one's models.

        Returns None if the upstream sensor was renamed or given another tag a moment ago.
        """
        connection, context, slots = self.connection, self.context, self.sensor.layout.slots
        try:
            sensor = context.sensor(connection, link.name) if context else link.sensor(connection)
        except NotFoundError:
            return None
        if sensor is None or sensor.id != link.id or sensor.layout.slots.keys() - slots.keys():
            return None
        if context is None:
            cache, models = SensorCache(sensor.layout), load_models(connection, sensor)
        else:
            cache, models = context.cache(sensor), current_models(context, connection, sensor)
        readings = self.readings.columns([slots[key] for key in sensor.layout.slots])
        query = replace(self, sensor=sensor, cache=cache, readings=readings)
        return replace(query, heading=self.wants_heading), models


def drafts(
    query: ModelQuery, models: ModelCache, choice: Choice[Regressor], explain: bool = False
) -> list[Draft]:
    """Returns a draft estimate for each asked sample, with all its adjustments.

    It runs `estimate`, then adds the fading offset of a model change and the fault classifier's
    verdict. A sensor that feeds others is worked out only once in a request.
    """
    make = partial(_drafts, query, models, choice, explain)
    if query.shared_drafts is None:
        return make()
    question = query.asked.tobytes(), query.wants_heading, choice.method, choice.is_output, explain
    return query.shared_drafts.get(query.sensor, question, make)


def _drafts(
    query: ModelQuery, models: ModelCache, choice: Choice[Regressor], explain: bool
) -> list[Draft]:
    """Estimates each asked sample, and adds any model-change offset and the fault verdict.

    Unlike `drafts`, it does not share the outcome among the sensors of one request.
    """
    found = estimate(query, choice, explain)
    if choice.is_output and models.output_offset is not None:
        for row, time in enumerate(query.readings.samples.times[query.asked].tolist()):
            draft, offset = found[row], offset_at(models.output_offset, time)
            if offset and draft.estimate.value is not None:
                fading = smoothing(offset, draft.estimate)
                found[row] = replace(draft, adjustments=(*draft.adjustments, fading))
    if trained := [name for name in models.classifier_methods if name in models.classifiers]:
        for row, verdict in enumerate(diagnose(query, models.classifier(trained[0]))):
            alarm = [Adjustment((fault_reason(verdict),))] if verdict.fault != "normal" else []
            found[row] = Draft(found[row].estimate, (*found[row].adjustments, *alarm), verdict)
    return found


def estimate(query: ModelQuery, choice: Choice[Regressor], explain: bool = False) -> list[Draft]:
    """Runs the chosen model on each asked sample, and returns the estimates as drafts.

    Upstream sensors are asked first, since their estimates are inputs. Each draft has adjustments
    for a held version's bias limits, analysers, the lab's schedule, exclusions, the upstream
    sensors' status and the version's caveats.
    """
    if (loaded := choice.loaded) is None:
        return [Draft(Estimate(None, None, None, choice.reasons))] * len(query)
    circumstances = loaded.circumstances
    caveats = (Adjustment(choice.reasons),) if choice.reasons else ()
    upstream = upstream_answers(query, loaded)

    def ask(samples: SampleSet, at: Ints) -> list[Draft]:
        """Runs the model at the indices `at` of `samples`, and returns drafts with adjustments."""
        fed = [upstream[key] for key in samples[at].identities()] if upstream else [()] * len(at)
        rows = with_answers(loaded.rows(samples, int(at[0])), at, fed)
        model = ready_model(query, loaded, samples, at)
        found = model.estimate(rows, at, choice.method, explain)
        if query.wants_heading:
            headings = model.headings(rows, at, choice.method)
            found = [replace(one, heading=to) for one, to in zip(found, headings, strict=True)]
        held = next(filter(None, map(loaded.bias_of, found)), None)
        shift_at = held.shift_at if held else lambda _: 0.0
        others = circumstances.adjustments(model, choice.method, samples, rows, at, found, shift_at)
        made = []
        for index, estimated, adjustments, answers in zip(
            at.tolist(), found, others, fed, strict=True
        ):
            if answers:
                estimated, passed = passed_down(model, estimated, answers)
                adjustments.append(passed)
            time, bias = float(rows.times[index]), loaded.bias_of(estimated)
            if bias and estimated.value is not None and bias.shift_at(time):
                adjustments.insert(0, bias.adjustment(time))
            if query.sensor.layout.specs.declared:
                estimated = replace(
                    estimated, spec_limits=circumstances.spec_limits(samples, index)
                )
                if estimated.spec_limits is None and estimated.value is not None:
                    adjustments.append(Adjustment((NO_SPEC,)))
            made.append(Draft(estimated, (*adjustments, *caveats)))
        return made

    return _ask(query, loaded, ask, lambda why: Draft(Estimate(None, None, None, (why,)), caveats))


def ready_model(
    query: ModelQuery, loaded: LoadedModel[Regressor], samples: SampleSet, at: Ints
) -> Regressor:
    """Returns the model to ask about the samples at the indices `at`.

    For a sensor with a tank, that is a copy which knows what earlier samples have left in the tank.
    """
    if not (model := loaded.model).memory:
        return model
    times, circumstances = samples.times, loaded.circumstances
    needed = max(int(at.min()) + 1 - circumstances.window(model) + RECALL_ROWS, 0)
    # The request's own readings are among the samples, but not yet in the database.
    latest = min(int(times[min(needed, RECALL_ROWS)]), int(query.readings.samples.times.min()))
    hidden = circumstances.hidden(model.spec.measured, times[at[0]] / SECOND)
    own = query.connection, query.sensor, query.cache
    return with_contents(*own, model, hidden, int(times[0]), max(latest, int(times[0])))


def upstream_answers(
    query: ModelQuery, loaded: LoadedModel[Regressor]
) -> dict[tuple[int, str], Sequence[UpstreamAnswer]]:
    """Runs the sensors that feed a model, and returns their answers by sample time and batch id."""
    spec, by_input = loaded.model.spec, []
    for column, link in query.sensor.layout.upstream_columns(spec).items():
        unfed = UpstreamAnswer(spec.measured[column], column)
        if link is None or (asked := query.for_upstream(link)) is None:
            by_input.append([unfed] * len(query))
            continue
        (theirs, models), layout = asked, link.layout
        usual = loaded.circumstances.upstream_widths.get(link.id, 0.0)
        fed = replace(
            unfed, sensor=link.name, usual_half_width=usual, coverage=layout.spec.coverage
        )
        made = drafts(theirs, models, models.regressor(None))
        by_input.append([replace(fed, estimate=one.finished(layout)) for one in made])
    return (
        dict(zip(query.identities(), zip(*by_input, strict=True), strict=True)) if by_input else {}
    )


def diagnose(query: ModelQuery, choice: Choice[Classifier]) -> list[Diagnosis]:
    """Runs the chosen classifier on each asked sample. With no model, each is "unknown"."""
    if (loaded := choice.loaded) is None:
        return [Diagnosis("unknown", {}, (), choice.reasons)] * len(query)

    def ask(samples: SampleSet, at: Ints) -> list[Diagnosis]:
        return loaded.model.diagnose(loaded.rows(samples, int(at[0])), at)

    found = _ask(query, loaded, ask, lambda why: Diagnosis("unknown", {}, (), (why,)))
    return [replace(one, reasons=one.reasons + choice.reasons) for one in found]


def _ask(
    query: ModelQuery,
    loaded: LoadedModel[Model],
    ask: Callable[[SampleSet, Ints], list[Answer]],
    refusal: Callable[[Reason], Answer],
) -> list[Answer]:
    """Returns one answer for each asked sample, from `ask(samples, indices)`.

    `samples` has the new readings merged with the stored ones before them. A sample with none of
    the sensor's inputs, or on which the model fails, gets `refusal(reason)`.
    """
    answers, failed = [refusal(NO_INPUTS)] * len(query), refusal(MODEL_FAILED)
    readings, asked, model = query.readings, query.asked, loaded.model
    window = loaded.circumstances.window(model)
    reach = model.reach * window / model.window
    for samples, positions in with_history(
        query.connection, query.sensor, query.cache, readings, asked, window, reach, query.shared
    ):
        at = samples.locate(readings.samples[asked[positions]])
        positions, at = positions[at >= 0], at[at >= 0]
        runs = loaded.circumstances.alike(samples, at) if len(at) else []
        found = [one for run in runs for one in _guarded(ask, samples, run, failed)]
        for position, answer in zip(positions.tolist(), found, strict=True):
            answers[position] = answer
    return answers


def _guarded(
    ask: Callable[[SampleSet, Ints], list[Answer]], samples: SampleSet, at: Ints, failed: Answer
) -> list[Answer]:
    """Returns `ask(samples, at)`. On an error it retries each row; failing rows get `failed`."""
    try:
        return ask(samples, at)
    except Exception:
        if len(at) > 1:
            return [_guarded(ask, samples, at[i : i + 1], failed)[0] for i in range(len(at))]
        log.exception("A model failed")
        return [failed]
