"""Lets any regression method estimate end-of-batch quality, from one row for each batch."""

from collections.abc import Callable

import numpy as np

from nowlab_models.batch.model import BatchModel
from nowlab_models.batch.progress import fit_progress
from nowlab_models.batch.table import BatchReader, BatchTable
from nowlab_models.batch.unfolding import Unfolder
from nowlab_models.contract import NotEnoughDataError, Regressor, Source, TrainingData
from nowlab_models.core.arrays import Floats


def train_on_batches(
    data: TrainingData, train_inner: Callable[[TrainingData], Regressor]
) -> Regressor:
    """Unfolds each batch into one row, and trains a regressor on those rows with `train_inner`."""
    unfolder = Unfolder(data.spec)
    base = data.base
    base = base if isinstance(base, BatchModel) and base.spec == data.spec else None
    table, source = _tables(data, unfolder, base)
    flat = TrainingData(
        unfolder.flat_spec,
        table.history,
        table.results,
        base=base.inner if base is not None and table.extends(base.table) else None,
        retune=data.retune,
        source=data.source and Source(source.history, source.results),
        unprecedented=data.unprecedented,
        alone=data.alone,
    )
    try:
        inner = train_inner(flat)
    except NotEnoughDataError as shortfall:
        raise NotEnoughDataError(
            f"{shortfall} A batch counts as one sample with at most one result, and its samples "
            'need a "batch" id.'
        ) from shortfall
    # A new product's own batches show its length, though they have no results yet.
    progress = fit_progress(list(table.batches_read.values()) if data.source else table.labeled)
    origins = unfolder.origins
    values = [r.value for r in (*source.results, *table.results) if r.key not in inner.suspects]
    importance = _importance(inner, list(origins))
    spread = float(np.std(values))
    return BatchModel(data.spec, inner, table, source, progress, origins, importance, spread)


def _tables(
    data: TrainingData, unfolder: Unfolder, base: BatchModel | None
) -> tuple[BatchTable, BatchTable]:
    """Returns a table of the sensor's own batches, and a table of a transfer's source batches.

    The second table is empty with no transfer. Batches that `base` has read are reused.
    """
    own = BatchReader(unfolder, data.history, base.table if base else BatchTable())
    if data.source is None:
        return own.table(data.results, None), BatchTable()
    source = BatchReader(unfolder, data.source.history, base.source if base else BatchTable())
    batches = data.history.batch_ids()
    return own.table(data.results, batches), source.table(data.source.results, ())


def _importance(model: Regressor, columns: list[str]) -> Floats:
    """Returns each column's share of the model's importance. The shares sum to 1."""
    shares = {insight.tag: insight.importance for insight in model.summary().tags}
    importance = np.array([shares.get(column, 0.0) for column in columns]) + 1e-9
    return np.asarray(importance / importance.sum())
