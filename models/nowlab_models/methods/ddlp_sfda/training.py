"""Learns a sensor's fault classifier from operators' labels and unlabeled history."""

from collections import Counter
from dataclasses import asdict, dataclass

import numpy as np

from nowlab_models.answers import MethodSummary, ModelSummary, TagInsight
from nowlab_models.contract import Classifier, NotEnoughDataError, TrainingData
from nowlab_models.core.arrays import Bools, Floats, Ints, Texts
from nowlab_models.core.scaling import Scaler
from nowlab_models.data import Rows, SensorSpec
from nowlab_models.methods.ddlp_sfda.episodes import near_moments, suggest, transients
from nowlab_models.methods.ddlp_sfda.features import FeatureExtractor, fit_extractor
from nowlab_models.methods.ddlp_sfda.labeled_rows import (
    NORMAL,
    label_rows,
    read_rows,
    rows_of_label,
)
from nowlab_models.methods.ddlp_sfda.maths import FaultModel, FaultSettings, Views, train
from nowlab_models.methods.ddlp_sfda.model import FaultClassifier, by_name
from nowlab_models.methods.ddlp_sfda.params import NAME, FaultParams, read_params
from nowlab_models.methods.ddlp_sfda.phases import recurring_phases
from nowlab_models.methods.ddlp_sfda.screening import screen
from nowlab_models.methods.ddlp_sfda.sfda import class_scatter
from nowlab_models.params import params_for
from nowlab_models.preprocessing.imputation import impute_iteratively
from nowlab_models.preprocessing.memory_history import take_rows
from nowlab_models.preprocessing.profile import running_rows

MIN_ROWS = 20


@dataclass(frozen=True)
class TrainingRows:
    """The training rows, in time order."""

    times: Floats
    batches: Texts | None
    views: Views
    previous: Ints  # the row that each one continues, or -1
    adjacent: Ints  # the same, but across abrupt steps too
    labels: Texts  # "" for none
    moments: Bools  # labeled as a fault at one moment, which says nothing of how long it lasted

    @property
    def labeled(self) -> Bools:
        """Marks the rows that have a label."""
        return np.asarray(self.labels != "")

    @property
    def names(self) -> tuple[str, ...]:
        """Returns the class names: "normal" first, and then the labeled faults in sorted order."""
        return (NORMAL, *sorted(set(self.labels) - {"", NORMAL}))


def train_classifier(data: TrainingData) -> Classifier:
    """Trains the fault classifier. Raises NotEnoughDataError without two labeled classes."""
    params = read_params(data.spec.params)
    rows = _usable_rows(data, params)
    extractor = fit_extractor(data.spec, rows, params.recent)
    pool, scaler, ignored = _training_rows(data, rows, extractor)
    _require_classes(pool)
    model, admitted = _train(pool, params)
    probabilities = model.probabilities(pool.views)
    unknown = model.novelty_score(pool.views, probabilities.argmax(axis=1)) > 1
    probabilities = by_name(probabilities, len(pool.names))
    spread = _normal_spread(pool.views, admitted & (probabilities.argmax(axis=1) == 0))
    used = sum(
        len(rows_of_label(rows, fault_label, extractor.period)) > 0
        for fault_label in data.fault_labels
    )
    metrics = {
        "classes": dict(Counter(pool.labels[pool.labeled])),
        "rows": len(rows),
        "rows_held_out": int((~admitted).sum()),
        "unknown_share": float(unknown.mean()),
        "marks_unused": len(data.fault_labels) - used,
        "tags_ignored": [t.name for t, out in zip(data.spec.inputs, ignored, strict=True) if out],
    }
    settings = params_for(FaultSettings, asdict(params)) | {
        "variant": params.variant,
        "recent": extractor.recent,
    }
    summary = ModelSummary(
        {NAME: MethodSummary(settings, metrics)},
        used,
        (float(rows.times[0]), float(rows.times[-1])),
        _ranking(data.spec, model, spread, len(pool.names)),
        suggestions=suggest(
            pool.times, pool.adjacent, pool.labeled, unknown, probabilities, pool.names
        ),
    )
    return FaultClassifier(
        data.spec,
        pool.names,
        extractor,
        scaler,
        ignored,
        model,
        spread,
        float(unknown.mean()),
        summary,
    )


def _usable_rows(data: TrainingData, params: FaultParams) -> Rows:
    """Reads the training rows in which the plant runs and at least half of the readings exist.

    The half is of the fullest row's count. Raises NotEnoughDataError with fewer than MIN_ROWS rows.
    """
    spec = data.spec
    lead = max(params.recent, 20)
    rows = read_rows(data.history, data.fault_labels, len(spec.inputs), params.max_rows, lead)
    readings = np.isfinite(rows.values).sum(axis=1)
    enough = (readings > 0) & (2 * readings >= readings.max(initial=0))
    rows = take_rows(rows, np.flatnonzero(enough & running_rows(spec, rows.values)))
    if len(rows) < MIN_ROWS:
        raise NotEnoughDataError(
            f"A fault classifier needs at least {MIN_ROWS} samples of the running plant, and "
            f"there are {len(rows)}. Send or import more history."
        )
    return rows


def _training_rows(
    data: TrainingData, rows: Rows, extractor: FeatureExtractor
) -> tuple[TrainingRows, Scaler, Bools]:
    """Returns the rows as scaled and labeled features, their scaler, and the tags to ignore.

    A tag is ignored if it has too few readings. Other missing readings are imputed.
    """
    features = extractor.read(rows, np.arange(len(rows)))
    ignored = np.isfinite(features.table[:, 0]).sum(axis=0) < MIN_ROWS / 2
    scaler = _robust_scaler(features.table)
    scores = scaler.apply(features.table)
    scores[:, :, ignored] = 0.0
    for view in range(scores.shape[1]):
        scores[:, view] = impute_iteratively(scores[:, view])
    labels = label_rows(rows, data.fault_labels, extractor.period)
    moments = [
        fault_label
        for fault_label in data.fault_labels
        if fault_label.start == fault_label.end and fault_label.fault != NORMAL
    ]
    at_moments = label_rows(rows, moments, extractor.period) != ""
    views = Views(scores, features.usable, extractor.floors)
    pool = TrainingRows(
        rows.times,
        rows.batches,
        views,
        features.previous,
        extractor.adjacent(rows),
        labels,
        at_moments,
    )
    return pool, scaler, ignored


def _robust_scaler(table: Floats) -> Scaler:
    """Returns a mean and scale for each view and tag, with the extreme 0.1% at each end clipped.

    So a few spikes cannot move them. A constant tag's scale is a tenth of its value.
    """
    mean, scale = np.zeros(table.shape[1:]), np.ones(table.shape[1:])
    for index in np.ndindex(mean.shape):
        column = table[:, *index][np.isfinite(table[:, *index])]
        if len(column):
            core = np.clip(column, *np.quantile(column, [0.001, 0.999], method="nearest"))
            mean[index] = core.mean()
            scale[index] = core.std() if np.ptp(core) else 0.1 * abs(core[0]) or 1.0
    return Scaler(mean, scale)


def _require_classes(pool: TrainingRows) -> None:
    """Raises NotEnoughDataError unless some rows are labeled normal, and some as a fault."""
    wanted = []
    if NORMAL not in pool.labels:
        wanted.append(f'healthy running as "{NORMAL}"')
    if len(pool.names) < 2:
        wanted.append("at least one fault by its name")
    if wanted:
        raise NotEnoughDataError(
            f"A fault classifier needs two classes. Label {' and '.join(wanted)}, at times that "
            "have samples: about five moments, or one time range, for each class."
        )


def _train(pool: TrainingRows, params: FaultParams) -> tuple[FaultModel, Bools]:
    """Trains the fault model, and returns it with a mask of the rows that it learned from.

    With `params.screened`, rows that fit no class are left out, each phase of a batch becomes a
    further healthy class, and the model is then adjusted against false alarms and drift.
    """
    quiet = ~pool.labeled & ~near_moments(pool.moments, pool.labels, pool.adjacent)
    groups = [np.flatnonzero(pool.labels == name) for name in pool.names]
    if params.screened:
        groups = _with_phases(pool, groups, quiet)
    known = np.hstack(groups)
    order = np.r_[known, np.setdiff1d(np.arange(len(quiet)), known)]  # as the numerics take them
    classes = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    if not params.screened:
        return train(pool.views[order], classes, params), np.ones(len(order), dtype=bool)
    screening = screen(pool.views[order], classes, params, quiet[order])
    back = np.argsort(order)
    admitted, nearest = screening.admitted[back], screening.nearest[back]
    healthy = admitted & (nearest == 0)
    faulty = (nearest > 0) & (nearest < len(pool.names))
    admitted |= transients(admitted, faulty, pool.moments, pool.previous)
    kept = order[admitted[order]]
    model = train(pool.views[kept], classes, params, (healthy & quiet)[kept])
    surely_healthy = (pool.labels == NORMAL) | (quiet & admitted & ~faulty)
    model = model.limiting_false_alarms(pool.views[surely_healthy], range(1, len(pool.names)))
    return model.allowing_drift(pool.views[healthy]), admitted


def _with_phases(pool: TrainingRows, groups: list[Ints], quiet: Bools) -> list[Ints]:
    """Returns `groups`, each class's row indices, plus a healthy class for each batch phase.

    The phases take `quiet` rows (unlabeled, and far from labeled faults) and rows labeled normal.
    Class 0, normal, keeps at least a sample of its rows.
    """
    candidates = quiet | (pool.labels == NORMAL)
    candidates[groups[0][:: -(-len(groups[0]) // MIN_ROWS)]] = False
    phases = recurring_phases(pool.views.scores[:, 0], pool.batches, candidates)
    if not phases:
        return groups
    return [np.setdiff1d(groups[0], np.hstack(phases)), *groups[1:], *phases]


def _normal_spread(views: Views, healthy: Bools) -> Floats:
    """Returns the standard deviations (views, tags) in healthy running."""
    weights = np.where(healthy, 1.0, 1e-9)[:, None]
    scatters = [class_scatter(scores, weights) for scores in views.scores.transpose(1, 0, 2)]
    return np.array([np.sqrt(scatter.covariances[0].diagonal() + 1e-6) for scatter in scatters])


def _ranking(
    spec: SensorSpec, model: FaultModel, spread: Floats, names: int
) -> tuple[TagInsight, ...]:
    """Ranks tags by how far the faults move them from normal, each fault counting equally.

    `spread` is the tags' healthy standard deviation, and `names` the number of named classes.
    """
    means = np.array([bounds.means[:names] for bounds in model.bounds])
    shifts = (((means[:, 1:] - means[:, :1]) / spread[:, None]) ** 2).sum(axis=0) + 1e-12
    shares = (shifts / shifts.sum(axis=1, keepdims=True)).mean(axis=0)
    return tuple(TagInsight(spec.inputs[j].name, float(shares[j])) for j in np.argsort(-shares))
