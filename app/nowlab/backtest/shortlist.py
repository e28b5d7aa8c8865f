"""Chooses a backtest's inputs: in rounds for its score, and from all its results for use."""

from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from nowlab.backtest.case import Case
from nowlab.backtest.reading import usable_from
from nowlab.conversion.tag_names import tag_key
from nowlab.errors import InvalidError
from nowlab.messages.sensor_specs import sensor_spec
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.studies import ShortlistEntry, ShortlistRound, ShortlistView
from nowlab.messages.tags import TagSettings
from nowlab_models.contract import MIN_RESULTS, NotEnoughDataError
from nowlab_models.data import LabResult
from nowlab_models.preprocessing.memory_history import MemoryHistory
from nowlab_models.selection.search import Wishes
from nowlab_models.selection.shortlist import Shortlist
from nowlab_storage.clock import SECOND, to_datetime

ROUNDS = 3
OFTEN = 0.25  # of the resamples; an input that is picked less often is listed only if it is chosen
SHOWN_STAND_INS = 5


@dataclass(frozen=True)
class Round:
    """One stage of a backtest: the sensor settings that serve from `start` on."""

    start: int
    settings: SensorSettings


@dataclass(frozen=True)
class Selection:
    """The shortlists of inputs chosen during a backtest, each with the time of its choice."""

    offered: SensorSettings
    starts: list[int]  # the last lies after the history
    choices: list[Shortlist]

    @property
    def rounds(self) -> list[Round]:
        """Returns a round for each time at which the chosen inputs change."""
        found: list[Round] = []
        for start, choice in zip(self.starts, self.choices, strict=True):
            settings = _with_only(self.offered, choice.inputs)
            if not found or settings != found[-1].settings:
                found.append(Round(start, settings))
        return found

    def view(self) -> ShortlistView:
        """Returns the final shortlist, with often-picked runners-up and the earlier rounds."""
        names, final = [tag.name for tag in self.offered.input_tags], self.choices[-1]
        shares = final.picked_shares()
        others = [
            one for one, share in shares.items() if share >= OFTEN and one not in final.inputs
        ]
        errors = np.vstack([choice.later_errors() for choice in self.choices[:-1]])
        return ShortlistView(
            offered=len(names),
            results=len(final.regression.y),
            entries=[
                ShortlistEntry(
                    input=names[one],
                    chosen=one in final.inputs,
                    forced=one in final.wishes.forced,
                    picked=shares.get(one, 0.0),
                    stand_ins=[names[other] for other in final.stand_ins(one)[:SHOWN_STAND_INS]],
                )
                for one in (*final.inputs, *others)
            ],
            errors=np.sqrt(np.square(errors).mean(axis=0)).tolist() if len(errors) else [],
            rounds=[
                ShortlistRound(start=to_datetime(start), inputs=[names[at] for at in choice.inputs])
                for start, choice in zip(self.starts[:-1], self.choices[:-1], strict=True)
            ],
        )


def select_inputs(case: Case, settings: SensorSettings, most: int) -> Selection:
    """Chooses up to `most` inputs, each time from only the lab results that had arrived.

    It chooses at the case's start, again as results accumulate, and after the last result.
    """
    if settings.upstream:
        raise InvalidError("Choose a shortlist for the sensor that feeds this one.", "select")
    studies = case.options.studies
    forbidden = _places(settings, studies.forbid, "forbid")
    allowed = set(range(len(settings.inputs))) - forbidden
    if all(settings.input_tags[one].is_category for one in allowed):
        raise InvalidError("Every input that is a number is forbidden.", "forbid")
    settings = _with_only(settings, allowed)
    wishes, spec = _wishes(settings, most, studies.force), sensor_spec(settings)
    history, arrivals = MemoryHistory(case.rows_for(spec)), list(map(usable_from, case.lab))
    results = [
        LabResult(
            key,
            one.last / SECOND,
            arrivals[key] / SECOND,
            one.value,
            one.qualifier,
            batch=one.batch,
            span=(one.last - one.drawn) / SECOND,
        )
        for key, one in enumerate(case.lab)
    ]
    starts = _starts(case, arrivals, ROUNDS if settings.adapt == "all" else 1)
    try:
        choices = [
            Shortlist.of(spec, history, results, count, wishes)
            for count in np.searchsorted(arrivals, starts, "right").tolist()
        ]
    except NotEnoughDataError as shortfall:
        raise InvalidError(f"No shortlist can be chosen. {shortfall}", "select") from None
    return Selection(settings, starts, choices)


def _starts(case: Case, arrivals: list[int], rounds: int) -> list[int]:
    """Returns the times at which to choose a shortlist.

    The first is the case's start, and the last lies after all the data. Those between are spaced
    so that the number of arrived results grows by the same factor in each round.
    """
    known, end = int(np.searchsorted(arrivals, case.start, "right")), int(case.times[-1])
    if known < MIN_RESULTS:
        message = f"A shortlist needs {MIN_RESULTS} lab results before the start, not {known}."
        raise InvalidError(message, "start")
    counts = np.geomspace(known, len(arrivals), rounds + 1)[1:-1].astype(int)
    later = {arrivals[count - 1] for count in counts if case.start < arrivals[count - 1] <= end}
    return [case.start, *sorted(later), max(end, arrivals[-1]) + 1]


def _wishes(settings: SensorSettings, most: int, force: Sequence[str]) -> Wishes:
    """Returns the constraints on a shortlist: its largest size and the inputs that it must have.

    Those are the forced inputs, the ones declared to matter, and the throughput and tank tags.
    Raises if `most` leaves no room for them.
    """
    tags = settings.input_tags
    point = sensor_spec(settings).sample_point
    flows = [point.throughput, *(astuple(point.tank) if point.tank else ())]
    forced = _places(settings, force, "force")
    forced |= {at for at, tag in enumerate(tags) if _needed(tag) or tag.name in flows}
    if len(forced) + all(tags[one].is_category for one in forced) > most:
        names = ", ".join(tags[one].name for one in sorted(forced))
        raise InvalidError(
            f"A shortlist of {most} is too short. It needs a number among its inputs, and all that "
            f"are forced, or declared to matter: {names}. Allow more, or forbid some.",
            "select",
        )
    return Wishes(most, frozenset(forced), len(tags))


def _needed(tag: TagSettings) -> bool:
    """Returns whether a shortlist must keep this input.

    It must keep a handle (a manipulated input), a critical input, and an input whose gain bounds
    exclude zero.
    """
    low, high = tag.declaration.gain
    return tag.handle or tag.critical or low > 0 or high < 0


def _places(settings: SensorSettings, names: Sequence[str], option: str) -> set[int]:
    """Returns the indices of the named inputs. Raises if a name is no input."""
    places = {tag_key(tag.name): place for place, tag in enumerate(settings.input_tags)}
    for name in (name for name in names if tag_key(name) not in places):
        listed = ", ".join(tag.name for tag in settings.input_tags[:60])
        raise InvalidError(
            f"To {option} {name!r}, it must be an input. They are: {listed}.", option
        )
    return {places[tag_key(name)] for name in names}


def _with_only(settings: SensorSettings, places: Collection[int]) -> SensorSettings:
    """Returns the settings with only the inputs at the indices `places`.

    The target keeps the grade tag for its spec, even if that tag is no longer an input.
    """
    changes: dict[str, object] = {"inputs": [settings.inputs[one] for one in sorted(places)]}
    if settings.target_tag and settings.grade_tag:
        changes["target"] = settings.target_tag.model_copy(update={"grade": settings.grade_tag})
    return settings.model_copy(update=changes)
