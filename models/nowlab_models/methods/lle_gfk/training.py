"""Learns an estimator for a mode with few or no lab results from a labeled source."""

from nowlab_models.contract import NotEnoughDataError, Regressor, Source, TrainingData
from nowlab_models.methods.lle_gfk.correction import correct, evidence_of
from nowlab_models.methods.lle_gfk.maths import LleGfkSettings
from nowlab_models.methods.lle_gfk.model import NAME, TransferModel
from nowlab_models.methods.lle_gfk.source_model import SourceModel, fit_source_model
from nowlab_models.params import parse_params
from nowlab_models.preprocessing.labels import Labels

OUTGROWN = 2.0  # the embedding is redone once the target's history is this many times as long


def train_transfer(data: TrainingData) -> Regressor:
    """Trains a transfer model: models of the source, corrected by the new mode's lab results.

    The source model of `data.base` is reused while it is valid. Raises NotEnoughDataError if there
    is no source.
    """
    spec, base, source = data.spec, data.base, data.source
    settings = LleGfkSettings(**parse_params(NAME, LleGfkSettings, spec.params))
    if source is None:
        raise NotEnoughDataError(f"{NAME} needs a source: name a sensor that has lab results.")
    if isinstance(base, TransferModel) and _still_serves(base, data, source):
        source_model, tuned_on = base.source_model, base.tuned_on
    else:
        source_model = fit_source_model(spec, data.history, source, settings)
        tuned_on = len(source.results) + len(data.results)
    correction = correct(spec, source_model, data.history, data.results)
    evidence = evidence_of(spec, source_model, correction)
    return TransferModel(spec, settings, source_model, correction, evidence, tuned_on)


def _still_serves(base: TransferModel, data: TrainingData, source: Source) -> bool:
    """Says whether the source model of `base` can be reused.

    That needs the same settings and source results. At a retune, the new mode's history must also
    not have grown to over OUTGROWN times the span that the model was fitted on.
    """
    if base.spec != data.spec:
        return False
    now, then = Labels.of(source.results), base.source_model.source
    same_source = len(now) == len(then) and then.is_prefix_of(now)
    return same_source and not (data.retune and _outgrown(base.source_model, data))


def _outgrown(source_model: SourceModel, data: TrainingData) -> bool:
    """Says whether the new mode's history is over OUTGROWN times as long as at the model's fit."""
    first, last = source_model.target_span
    span = data.history.span()
    return span is not None and span[1] - first > OUTGROWN * (last - first)
