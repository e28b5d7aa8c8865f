"""The trained fault classifier, as the service asks it."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.answers import Diagnosis, ModelSummary
from nowlab_models.contract import Classifier
from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.core.scaling import Scaler
from nowlab_models.data import Rows, SensorSpec
from nowlab_models.methods.ddlp_sfda.features import FeatureExtractor
from nowlab_models.methods.ddlp_sfda.labeled_rows import UNKNOWN
from nowlab_models.methods.ddlp_sfda.maths import FaultModel
from nowlab_models.preprocessing.input_reasons import INPUTS_LOST, bad_reading, not_running
from nowlab_models.preprocessing.profile import running_rows
from nowlab_models.reasons import Code, Reason

TAGS_SHOWN = 5
OFTEN = 0.3  # with more of the history unknown than this, an unknown verdict gets `few_labels`
# A signature is at least 6 tags that a fault moves by 8 stds; 2/3 of them must match.
SIGNATURE_SPREADS, SIGNATURE_TAGS, SIGNATURE_SHARE = 8.0, 6, 2 / 3


def by_name(probabilities: Floats, names: int) -> Floats:
    """Returns the probabilities of the first `names` classes, with the rest added to "normal".

    Those further classes are the healthy phases of a batch.
    """
    named = probabilities[..., :names].copy()
    named[..., 0] += probabilities[..., names:].sum(axis=-1)
    return named


@dataclass(frozen=True)
class FaultClassifier(Classifier):
    spec: SensorSpec
    names: tuple[str, ...]  # "normal" first
    extractor: FeatureExtractor
    scaler: Scaler  # (views, tags)
    ignored: Bools  # tags that had no readings to learn from
    model: FaultModel
    normal_spread: Floats  # (views, tags) standard deviations of the normal class
    unknown_share: float  # of the history that it learned from
    report: ModelSummary

    @property
    def window(self) -> int:
        """Returns how many rows of history a diagnosis needs."""
        return self.extractor.window

    @property
    def period(self) -> float:
        """Returns the usual time between samples, in seconds."""
        return self.extractor.period

    def summary(self) -> ModelSummary:
        return self.report

    def diagnose(self, rows: Rows, at: Ints) -> list[Diagnosis]:
        """Returns a diagnosis for each row index in `at`, from that row and the recent ones."""
        features = self.extractor.read(rows, at)
        scores = np.clip(self.scaler.apply(features.table), -1e9, 1e9)
        scores[:, :, self.ignored] = 0.0
        running = running_rows(self.spec, rows.values[at])
        return [
            self._diagnose_one(*row)
            for row in zip(rows.values[at], scores, features.usable, running, strict=True)
        ]

    def _diagnose_one(self, raw: Floats, scores: Floats, usable: Bools, running: bool) -> Diagnosis:
        """Diagnoses one sample from its z-scores (views, tags): each tag's value, mean and spread.

        The verdict is the likeliest class, if the sample is within that class's bounds or matches
        the fault on the tags that it moves most. Otherwise the verdict is unknown, as it is for a
        stopped plant or with most tags missing.
        """
        missing = np.isnan(scores)
        reasons = tuple(
            bad_reading(self.spec.inputs[tag].name, raw[tag], "the other tags decide")
            for tag in np.flatnonzero(missing[0]).tolist()
        )
        if not running:
            return self._no_verdict(not_running(self.spec))
        if 2 * len(reasons) > np.count_nonzero(~self.ignored):
            return self._no_verdict(INPUTS_LOST, *reasons)
        # A missing reading takes the value that each class expects, so it argues for none.
        seen = {
            view: bounds.complete(scores[view], missing[view])
            for view, bounds in enumerate(self.model.bounds)
            if usable[view]
        }
        each = self._probabilities(seen)
        probabilities, count = by_name(each, len(self.names)), len(self.names)
        healthy = max([0, *range(count, len(each))], key=each.__getitem__)
        named = int(probabilities.argmax())
        label = named or healthy
        rows = {view: versions[label] for view, versions in seen.items()}
        fits = all(
            self.model.bounds[v].novelty_score(row[None], label) <= 1 for v, row in rows.items()
        )
        fits = fits or (named != 0 and self._bears_signature(rows[0], named))
        if not fits and self.unknown_share > OFTEN:
            reasons += (self._too_few_labels(),)
        return Diagnosis(
            self.names[named] if fits else UNKNOWN,
            dict(zip(self.names, probabilities.tolist(), strict=True)),
            self._responsible_tags(rows, named if fits else 0, healthy, missing[0]),
            reasons,
        )

    def _probabilities(self, seen: dict[int, Floats]) -> Floats:
        """Returns one sample's class probabilities, from its log densities averaged over views.

        `seen` maps each view to the sample (classes, tags), with missing readings filled in as each
        class expects.
        """
        densities = np.zeros(len(self.model.bounds[0].means))
        for view, versions in seen.items():
            classifier = self.model.classifiers[view]
            densities += classifier.log_densities(versions[:, None], self.model.tails)[0]
        odds: Floats = np.exp((densities - densities.max()) / len(seen))
        return odds / float(odds.sum())

    def _bears_signature(self, row: Floats, label: int) -> bool:
        """Says whether the row looks like fault `label` on most tags that the fault moves far.

        A tag does if its distance from the fault's mean is under half that mean's distance from
        normal. Other tags do not count: after a trip, controllers wind up in directions that differ
        each time.
        """
        means = self.model.bounds[0].means
        shift = np.abs(means[label] - means[0])
        thrown = shift > SIGNATURE_SPREADS * self.normal_spread[0]
        alike = np.abs(row - means[label])[thrown] < 0.5 * shift[thrown]
        return len(alike) >= SIGNATURE_TAGS and bool(alike.mean() >= SIGNATURE_SHARE)

    def _responsible_tags(
        self, rows: dict[int, Floats], label: int, healthy: int, missing: Bools
    ) -> tuple[tuple[str, float, float], ...]:
        """Returns the tags that most explain the verdict, as (name, contribution, z-score).

        For a fault, the contribution is the tag's part in the log odds against class `healthy`. For
        a normal or unknown verdict (`label` 0), it is half the tag's squared z-score.
        """
        normal = {v: (row - self.model.bounds[v].means[healthy]) for v, row in rows.items()}
        z_scores = np.array([offset / self.normal_spread[v] for v, offset in normal.items()])
        parts = 0.5 * z_scores**2
        if label != 0:
            classifiers = self.model.classifiers
            parts = np.array(
                [classifiers[v].contributions(r, label, healthy) for v, r in rows.items()]
            )
        shares = np.where(missing | self.ignored, -np.inf, parts.sum(axis=0) / len(rows))
        return tuple(
            (self.spec.inputs[tag].name, float(shares[tag]), float(z_scores[0, tag]))
            for tag in np.argsort(-shares)[:TAGS_SHOWN].tolist()
            if shares[tag] > -np.inf
        )

    def _too_few_labels(self) -> Reason:
        """Returns the reason that says much of the history fits no class, and asks for labels."""
        return Code.FEW_LABELS.reason(
            f"{self.unknown_share:.0%} of the history fits no class either, so this may be healthy "
            "running that nobody has labeled. Label the suggested stretches."
        )

    def _no_verdict(self, *reasons: Reason) -> Diagnosis:
        """Returns an "unknown" diagnosis with equal class probabilities and these reasons."""
        return Diagnosis(UNKNOWN, dict.fromkeys(self.names, 1 / len(self.names)), (), reasons)
