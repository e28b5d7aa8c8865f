"""Which tags matter to a tuned model, and how long each takes to act."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.drift_gp.member import DriftGp
from nowlab_models.ensemble.library import Library
from nowlab_models.preprocessing.dynamics import Dynamics

PROBES = 40  # library rows at which effects are measured


@dataclass(frozen=True)
class Ranking:
    effects: Floats  # (tags,) how far the estimate typically moves with each, in its own unit
    signs: Floats  # (tags,) 1 if the estimate mostly rises with it, else -1
    shares: Floats  # (tags,) sum to 1
    delays: dict[int, tuple[float, float]]  # dead time and lag of the tags that clearly show one
    gap_variances: Floats | None = None  # (lags,) error variance from having no row there


def rank_tags(gp: DriftGp, library: Library, dynamics: Dynamics) -> Ranking:
    """Measures each tag's effect on the GP, with its sign, share and delay.

    The effect is the spread of the changes in prediction when that tag alone is put at its average.
    """
    rows = np.linspace(0, len(library) - 1, min(PROBES, len(library))).astype(int)
    probes, tags = library[rows], dynamics.column_tags
    average = library.features.mean(axis=0, dtype=float)
    groups = [np.flatnonzero(tags == tag) for tag in np.unique(tags)]
    moves = gp.moves(probes, groups, np.tile(average, (len(rows), 1)))
    deviations = probes.features - average
    offsets = np.array([deviations[:, group].mean(axis=1) for group in groups])
    effects, signs = moves.std(axis=1), np.where((moves * offsets).sum(axis=1) > 0, -1.0, 1.0)
    delays = {r.tag: (r.dead_time, r.lag) for r in reversed(dynamics.responses)}
    return Ranking(
        effects,
        signs,
        _shares(effects, gp.warp.scale),
        delays,
        _gap_variances(gp, probes, dynamics),
    )


def with_governed(
    ranking: Ranking, scale: float, dynamics: Dynamics, gains: Floats, lagged_inputs: Floats
) -> Ranking:
    """Returns the tag ranking, completed for the inputs that act only through a linear gain.

    The GP cannot see these governed inputs, so each one's effect is its gain times the spread of
    its delayed readings. They and the inputs with declared delays take the gain model's delay, and
    add to the error that a missing sample causes.
    """
    examined, mask = dynamics.examined, dynamics.mask
    responses = examined.apply(lagged_inputs)
    effects, signs = ranking.effects.copy(), ranking.signs.copy()
    effects[examined.tags] += np.abs(gains) * responses.std(axis=0)
    signs[examined.tags] = np.where(gains, np.sign(gains), signs[examined.tags])
    delays = ranking.delays | {
        tag: delay
        for tag, delay in zip(examined.tags.tolist(), examined.delays, strict=True)
        if mask.hidden[tag] or tag in mask.declared.tags
    }
    unseen = np.var(responses - lagged_inputs[:, 0, examined.tags], axis=0)
    known = mask.hidden[examined.tags] | np.isin(examined.tags, mask.declared.tags)
    gaps = ranking.gap_variances + (known * effects[examined.tags] ** 2 * unseen) @ examined.weights
    return Ranking(effects, signs, _shares(effects, scale), delays, gaps)


def _shares(effects: Floats, scale: float) -> Floats:
    """Returns each tag's share of the sum of the squared effects."""
    powers = (effects / scale) ** 2 + 1e-12
    return np.asarray(powers / powers.sum())


def _gap_variances(gp: DriftGp, probes: Library, dynamics: Dynamics) -> Floats:
    """Returns for each lag the error variance that a missing sample there adds, as (lags,).

    The present reading is taken to replace the missing one.
    """
    blocks, present = dynamics.column_blocks, probes.features[:, dynamics.column_tags]
    groups = [np.flatnonzero(blocks == block) for block in range(len(dynamics.bank))]
    groups += list(np.flatnonzero(blocks == len(dynamics.bank))[:, None])
    variances = gp.moves(probes, [*groups, np.flatnonzero(blocks)], present).var(axis=1)
    powers, total = variances[:-1], variances[-1]
    shares = powers @ np.vstack([dynamics.bank, dynamics.response_weights]) / (powers.sum() or 1.0)
    return np.asarray(shares * total)
