"""Bayesian ridge regression on each pretreatment of the spectra, averaged by how well each fits.

It has no settings to tune. Each fit weighs every penalty anew by its evidence, so its logged errors
owe nothing to the results that they are of. Unlike PLS, it needs no rank from a noisy validation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.pretreatments import Pretreatments
from nowlab_models.data import ScoreTag
from nowlab_models.ensemble.composition import TuningContext
from nowlab_models.ensemble.library import Library, Step
from nowlab_models.ensemble.member import Member, Query

# Chosen with `benchmarks.spectra`, on its tuning seeds.
PENALTIES = 10 ** np.arange(-8, 2.1, 0.5)  # on coordinates whose variances sum to 1
TAG_SCALES = (0.0, 0.01, 0.1, 1.0)  # of the ordinary tags, against those
PRODUCT_SCALES = (0.0, 0.03)  # of their products with a first estimate
PRODUCT_REACH = 3.0  # standard deviations of that estimate, beyond which the fit is linear again
TEMPERING = 0.15  # of the log evidence between pretreatments, since none of them is the truth


@dataclass(frozen=True)
class ScoreColumns:
    """Where one spectrum's scores lie among the features, and how to undo their z-scoring."""

    columns: Ints
    centre: Floats
    scale: Floats
    pretreatments: Pretreatments

    def treated(self, features: Floats) -> Floats:
        """Returns the spectrum's coordinates after each pretreatment, as (pretreatments, n, k)."""
        return self.pretreatments.apply(features[:, self.columns] * self.scale + self.centre)


@dataclass(frozen=True)
class RidgeBlend:
    """A weighted mean of one ridge regression for each pretreatment."""

    shares: Floats  # (pretreatments,)
    slopes: Floats  # (pretreatments, columns), each times its share
    intercept: float

    @classmethod
    def of(cls, design: Floats, y: Floats, scales: Floats) -> tuple["RidgeBlend", Floats]:
        """Fits a blend to `design` (pretreatments, n, columns), and returns (blend, best scales).

        Each row of `scales` is a candidate prior scale for the columns. The best has most evidence.
        """
        means = design.mean(axis=1)
        slopes, evidence = averaged_ridge(design - means[:, None], y - y.mean(), scales)
        shares = softmax(TEMPERING * logsumexp(evidence, axis=1))
        slopes *= shares[:, None]
        blend = cls(shares, slopes, float(y.mean() - np.vdot(means, slopes)))
        return blend, scales[(shares @ evidence).argmax()]

    def predict(self, design: Floats) -> Floats:
        """Returns the blend's estimates (n,) for a design (pretreatments, n, columns)."""
        return np.asarray(self.intercept + np.einsum("pnc,pc->n", design, self.slopes))


@dataclass(frozen=True)
class BilinearFit:
    """A linear fit, and a final fit that adds each spectral coordinate times the linear estimate.

    Scatter multiplies what a scan shows, and no normalisation undoes that exactly.
    """

    linear: RidgeBlend  # of the standardised target
    centre: Floats  # (pretreatments, 1, coordinates) of the spectra's columns
    final: RidgeBlend

    @classmethod
    def of(cls, design: Floats, y: Floats, tags: int) -> "BilinearFit":
        """Fits ridge regressions, then refits with each spectral column times their estimate added.

        `design` is (pretreatments, n, columns). Its last `tags` columns are ordinary tags, and the
        rest are spectral coordinates.
        """
        count = design.shape[2] - tags
        own = np.array(TAG_SCALES) / np.sqrt(tags) if tags else [0.0]
        scales = np.array([np.repeat([1.0, one], [count, tags]) for one in own])
        linear, best = RidgeBlend.of(design, (y - y.mean()) / (y.std() or 1.0), scales)
        centre = design[:, :, :count].mean(axis=1, keepdims=True)
        scales = np.array([np.r_[best, np.full(count, one)] for one in PRODUCT_SCALES])
        return cls(linear, centre, RidgeBlend.of(_widened(design, linear, centre), y, scales)[0])

    def predict(self, design: Floats) -> Floats:
        """Returns the final fit's estimates (n,), after adding the product columns to `design`."""
        return self.final.predict(_widened(design, self.linear, self.centre))


def _widened(design: Floats, linear: RidgeBlend, centre: Floats) -> Floats:
    """Returns the design with more columns: each centred coordinate times the linear estimate."""
    first = linear.predict(design).clip(-PRODUCT_REACH, PRODUCT_REACH)
    products = (design[:, :, : centre.shape[2]] - centre) * first[:, None]
    return np.concatenate([design, products], axis=2)


@dataclass(frozen=True)
class ChemometricMember(Member):
    """An ensemble member that regresses the target on pretreated spectra and ordinary tags."""

    spectra: tuple[ScoreColumns, ...]
    sizes: Floats  # (spectra, pretreatments) the root of the coordinates' total variance
    tag_columns: Ints  # of the features: each ordinary tag through its delay
    fit: BilinearFit | None = None

    def predict(self, query: Query) -> float:
        """Returns the estimate from the query's pretreated spectra and ordinary tags."""
        assert self.fit is not None
        return float(self.fit.predict(self._design(query.features[None]))[0])

    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        """Returns a backtest prediction for each lab result in `steps`.

        Each comes from a refit on the trusted results that were known when its sample was drawn.
        """
        design, y, tags = self._design(library.features), library.targets, len(self.tag_columns)
        fits = (BilinearFit.of(design[:, step.visible], y[step.visible], tags) for step in steps)
        pairs = zip(fits, steps, strict=True)
        return np.concatenate([fit.predict(design[:, [step.row]]) for fit, step in pairs])

    def fitted(self, library: Library) -> "ChemometricMember":
        """Returns a copy fitted on the library's trusted rows."""
        rows, tags = library[library.trusted], len(self.tag_columns)
        return replace(self, fit=BilinearFit.of(self._design(rows.features), rows.targets, tags))

    def _design(self, features: Floats) -> Floats:
        """Returns the regressors (pretreatments, n, columns), with the ordinary tags last."""
        pairs = zip(self.spectra, self.sizes, strict=True)
        treated = [one.treated(features) / size[:, None, None] for one, size in pairs]
        tags = np.tile(features[:, self.tag_columns], (len(treated[0]), 1, 1))
        return np.concatenate([*treated, tags], axis=2)


def averaged_ridge(x: Floats, y: Floats, scales: Floats) -> tuple[Floats, Floats]:
    """Fits ridge regressions to centred data, and averages their slopes by evidence.

    Returns the slopes (models, columns) and the log evidence (models, scales).

    `x` is (models, n, columns). The slopes' prior standard deviations are, with equal odds, each
    row of `scales` times the noise over the root of each penalty. The noise has Jeffreys' prior.
    """
    products = (x.swapaxes(1, 2) @ x)[:, None] * scales[:, None] * scales[:, :, None]
    powers, axes = np.linalg.eigh(products)
    pulls = np.einsum("msij,msi->msj", axes, (y @ x)[:, None] * scales)[:, :, None]
    totals = powers.clip(min=0)[:, :, None] + PENALTIES[:, None]
    left = (y @ y - (pulls**2 / totals).sum(axis=3)).clip(min=1e-12 * (y @ y) + 1e-300)
    logs = -((len(y) - 1) * np.log(left) + np.log(totals / PENALTIES[:, None]).sum(axis=3)) / 2
    along = (softmax(logs, axis=(1, 2))[..., None] * pulls / totals).sum(axis=2)
    return np.einsum("msij,msj,si->mi", axes, along, scales), logsumexp(logs, axis=2)


def tune_chemometric(context: TuningContext, _: Mapping[str, Any]) -> ChemometricMember | None:
    """Returns an unfitted chemometric member, or None if the sensor has no usable spectrum."""
    inputs, profile, dynamics = context.spec.inputs, context.profile, context.dynamics
    scores = {at: tag for at, tag in enumerate(inputs) if isinstance(tag, ScoreTag)}
    spectra = []
    for name, pretreatments in {tag.spectrum: tag.pretreatments for tag in scores.values()}.items():
        own = np.array([at for at, tag in scores.items() if tag.spectrum == name])
        if pretreatments is not None and profile.has_history[own].all():
            spectra.append(
                ScoreColumns(own, profile.centre[own], profile.scale[own], pretreatments)
            )
    if not spectra:
        return None
    sizes = [
        np.sqrt(one.treated(context.library.features).var(axis=1).sum(axis=1)) for one in spectra
    ]
    ordinary = dynamics.examined_columns[~np.isin(dynamics.examined.tags, list(scores))]
    return ChemometricMember(tuple(spectra), np.array(sizes) + 1e-300, ordinary)
