"""The gauges of each sensor, in Prometheus' text format.

They are written directly: for a site's 37,000 series, prometheus-client would hold up estimates for
half a second.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection

from nowlab_storage.admin import sensor_metrics
from nowlab_storage.admin.sensor_metrics import RECENT_ESTIMATES, SensorMetrics
from nowlab_storage.clock import SECOND
from nowlab_storage.sensors import SensorState

_SCORES = {
    "rmse": ("nowlab_lab_rmse", "RMSE of served estimates on recent lab results."),
    "mae": ("nowlab_lab_mae", "Their mean absolute error."),
    "coverage": ("nowlab_lab_coverage_ratio", "The share of those results inside the interval."),
    "last_lab_rmse": ("nowlab_last_lab_rmse", "RMSE of holding the last lab value instead."),
    "results": ("nowlab_lab_scored_results", "How many results were scored."),
    "suspects": ("nowlab_lab_unscored_suspects", "How many more were left out as suspect."),
}
_GAUGES = (  # in the order of a sensor's lines
    ("nowlab_samples", "Stored samples."),
    ("nowlab_failed_methods", "Methods whose last training failed."),
    ("nowlab_last_sample_timestamp_seconds", "The time of the newest sample."),
    ("nowlab_lab_age_seconds", "Sample time since the newest lab result was drawn."),
    ("nowlab_recent_estimates", f"The statuses of the newest {RECENT_ESTIMATES} stored estimates."),
    *_SCORES.values(),
)


class _ScoreLines(NamedTuple):
    """A sensor's cached lines of score gauges, which hold for as long as `key` is unchanged.

    Only a job or a change by a person can alter them.
    """

    key: tuple[object, ...]
    label: str
    lines: tuple[str, ...]  # for each of _SCORES


class SensorGauges:
    """Formats the sensors' gauges, and caches the lines of scores until a sensor changes."""

    def __init__(self) -> None:
        self._known: dict[int, _ScoreLines] = {}

    def text(self, connection: Connection, sensors: Sequence[SensorMetrics]) -> str:
        """Returns these sensors' gauges as Prometheus text, grouped by gauge as it requires.

        Scores are read again only for sensors whose name or revisions changed since the last call.
        """
        before, known, changed = self._known, {}, []
        for state, _, _ in sensors:
            if (cached := before.get(state.id)) is not None and cached.key == _key(state):
                known[state.id] = cached
            else:
                changed.append(state)
        live = sensor_metrics.live_scores(connection, [state.id for state in changed])
        known |= {state.id: _score_lines(state, live[state.id]) for state in changed}
        self._known = before | known  # a limited key sees only some
        rows = [_lines(one, known[one.state.id]) for one in sensors]
        return "".join(
            f"# HELP {name} {about}\n# TYPE {name} gauge\n" + "".join([row[at] for row in rows])
            for at, (name, about) in enumerate(_GAUGES)
        )


def _key(state: SensorState) -> tuple[object, ...]:
    """Returns the cache key of a sensor's score lines: the sensor's name and revisions."""
    return state.name, state.settings_revision, state.model_revision, state.trained_revision


def _score_lines(state: SensorState, scores: Mapping[str, Mapping[str, Any]]) -> _ScoreLines:
    """Formats a sensor's live scores, given by method, as the text of each gauge in _SCORES."""
    label = f"sensor={_quoted(state.name)}"

    def lines(field: str, name: str) -> Iterator[str]:
        """Yields a line of the gauge `name` for each method that has the score `field`."""
        for method, live in scores.items():
            if live.get(field) is not None:
                yield f"{name}{{{label},method={_quoted(method)}}} {float(live[field])}\n"

    texts = tuple("".join(lines(field, name)) for field, (name, _) in _SCORES.items())
    return _ScoreLines(_key(state), label, texts)


def _lines(sensor: SensorMetrics, kept: _ScoreLines) -> tuple[str, ...]:
    """Returns a sensor's Prometheus text for each of _GAUGES. `kept` has its cached score lines."""
    state, label, count = sensor.state, kept.label, sensor.statuses.count
    last, newest, age = state.asset.last_sample, "", ""
    if last is not None:
        newest = f"nowlab_last_sample_timestamp_seconds{{{label}}} {last / SECOND}\n"
        if state.last_drawn is not None:
            age = f"nowlab_lab_age_seconds{{{label}}} {max(last - state.last_drawn, 0) / SECOND}\n"
    return (
        f"nowlab_samples{{{label}}} {state.asset.sample_count}.0\n",
        f"nowlab_failed_methods{{{label}}} {sensor.failed_methods}.0\n",
        newest,
        age,
        f'nowlab_recent_estimates{{{label},status="good"}} {count("good")}.0\n'
        f'nowlab_recent_estimates{{{label},status="uncertain"}} {count("uncertain")}.0\n'
        f'nowlab_recent_estimates{{{label},status="bad"}} {count("bad")}.0\n',
        *kept.lines,
    )


def _quoted(text: str) -> str:
    """Returns the text as a Prometheus label value: escaped, and in double quotes."""
    return '"' + text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"") + '"'
