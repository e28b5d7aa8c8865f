import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nowlab_models.batch import table as batches_table
from nowlab_models.batch.unfolding import Unfolder
from nowlab_models.contract import NotEnoughDataError, Source, TrainingData
from nowlab_models.data import BatchLayout, Rows
from nowlab_models.preprocessing.memory_history import MemoryHistory, take_rows
from nowlab_models.registry import train
from tests.models.cases import stored_and_loaded
from tests.support.plants import PERIOD, TAGS, batch_run, spec_for

ROWS, RESULTS = batch_run(50, 0, lines=2)
SPEC = spec_for("auto", batch=BatchLayout())
DATA = TrainingData(SPEC, MemoryHistory(ROWS), RESULTS[:30])


@pytest.fixture(scope="module")
def model():
    return train(DATA)


def rows_of(batch, rows=ROWS):
    return np.flatnonzero(rows.batches == batch)


def ask(model, batch="b40", step=-1, rows=ROWS, explain=False):
    at = rows_of(batch, rows)[[step]]
    return model.estimate(rows, at, model.spec.method, explain)[0]


def error(model, rows=ROWS, results=RESULTS):
    misses = [ask(model, r.batch, rows=rows).value - r.value for r in results[30:]]
    return np.sqrt(np.mean(np.square(misses)))


def table(results, rows=ROWS):
    reader = batches_table.BatchReader(
        Unfolder(SPEC), MemoryHistory(rows), batches_table.BatchTable()
    )
    return reader.table(results, None)


def test_summaries_and_offsets_match_numpy():
    times, values = (
        np.array([0.0, 10, 30]),
        np.array([[1, 5, np.nan, 2], [3, 5, np.nan, 4], [8, 5, np.nan, np.nan]]),
    )
    row = Unfolder(SPEC).flatten(times, values)
    assert_allclose(row[:8], [4, 5, np.nan, 3, 8, 5, np.nan, 4])
    assert_allclose(row[8:], [np.std([1, 3, 8]), 0, np.nan, 1, 30])
    at_offsets = Unfolder(replace(SPEC, batch=BatchLayout((5.0, 99.0)))).flatten(times, values)
    assert_allclose(at_offsets, [2, 5, np.nan, 3, 8, 5, np.nan, 4, 30])


def test_values_at_offsets_estimate_end_of_batch_quality():
    model = train(replace(DATA, spec=spec_for("auto", batch=BatchLayout((300.0, 900.0)))))
    assert error(model) < 0.45 * np.std([result.value for result in RESULTS])


@pytest.mark.parametrize("step", [0, 9, -1])
def test_an_answer_uses_only_its_own_batch_up_to_its_row(model, step):
    alone = take_rows(ROWS, rows_of("b40")[: step + 1 or None])
    assert ask(model, rows=alone) == ask(model, step=step)


def test_a_running_batch_is_incomplete_with_a_wider_interval(model):
    early, final = ask(model, step=1), ask(model)
    assert early.status == "uncertain"
    assert "batch_incomplete" in {reason.code for reason in early.reasons}
    assert "batch_incomplete" not in {reason.code for reason in final.reasons}
    assert early.upper - early.lower > final.upper - final.lower
    assert early.lower < RESULTS[40].value < early.upper


@pytest.mark.parametrize("batches", [None, np.array([""], dtype=object)])
def test_a_row_without_a_batch_is_bad(model, batches):
    [found] = model.estimate(Rows(ROWS.times[:1], ROWS.values[:1], batches), np.array([0]), "auto")
    assert (found.value, found.status, found.reasons[0].code) == (None, "bad", "no_batch")


def test_a_batch_longer_than_the_window_says_so(model):
    count = model.window + 5
    rows = Rows(PERIOD * np.arange(count), ROWS.values[:count], np.full(count, "x", dtype=object))
    assert "batch_too_long" in {reason.code for reason in ask(model, "x", rows=rows).reasons}


@pytest.mark.parametrize("value", [np.nan, 500.0])
def test_reasons_name_the_original_tag(model, value):
    rows = replace(ROWS, values=ROWS.values.copy())
    rows.values[rows_of("b40")[3:], 1] = value
    found = ask(model, rows=rows)
    assert found.status != "good"
    assert "temperature" in {reason.tag for reason in found.reasons} <= {*TAGS, None}


def test_ranking_and_explanations_name_the_original_tags(model):
    found = ask(stored_and_loaded(model), explain=True)
    why, summary = found.explanation, json.loads(json.dumps(asdict(model.summary())))
    assert list(why.contributions) == TAGS
    total = why.baseline + sum(why.contributions.values()) + why.lab_correction
    assert total == pytest.approx(found.value)
    assert set(why.similar) <= {(result.drawn, result.value) for result in RESULTS}
    assert summary["tags"][0]["tag"] == "temperature"


def test_a_base_and_later_samples_change_nothing(model):
    earlier = take_rows(ROWS, np.flatnonzero(ROWS.times <= RESULTS[23].drawn))
    base = train(TrainingData(SPEC, MemoryHistory(earlier), RESULTS[:24]))
    assert model.table.extends(base.table)
    assert ask(train(replace(DATA, base=base))).value == pytest.approx(ask(model).value, abs=1e-9)


def test_absorbing_a_result_moves_the_estimate(model):
    high = [replace(result, value=result.value + 1) for result in RESULTS[30:38]]
    assert ask(model.absorb(DATA.history, RESULTS[:30] + high)).value > ask(model).value + 0.2


def test_the_last_result_drawn_is_the_batchs_quality():
    check = replace(RESULTS[4], key=99, drawn=ROWS.times[rows_of("b4")[3]], value=1.0)
    assert table([*RESULTS[:12], check]).results == table(RESULTS[:12]).results
    assert 99 not in {result.key for result in table([*RESULTS[5:12], check]).results}


def test_results_join_by_time_or_by_the_start_of_their_batch():
    rows, results = batch_run(12, 1)
    ends, starts = ([rows.times[rows_of(r.batch, rows)[i]] for r in results] for i in (-1, 0))
    by_time = [replace(r, batch="", drawn=t + 1) for r, t in zip(results, ends, strict=True)]
    by_start = [replace(r, drawn=t) for r, t in zip(results, starts, strict=True)]
    for stamped in (by_time, by_start):
        assert table(stamped, rows).results == table(results, rows).results


def test_the_number_of_batches_is_bounded(monkeypatch):
    monkeypatch.setattr(batches_table, "MAX_LABELED", 18)
    assert [result.key for result in table(RESULTS).results] == list(range(36, 50))


def test_samples_without_batch_ids_say_what_to_supply():
    with pytest.raises(NotEnoughDataError, match='"batch" id'):
        train(replace(DATA, history=MemoryHistory(replace(ROWS, batches=None))))


def test_batches_transfer_to_a_new_product_and_join_its_auto():
    rows, results = batch_run(50, 1, level=80)
    source, spec = Source(DATA.history, RESULTS), replace(SPEC, method="lle-gfk")
    data = TrainingData(spec, MemoryHistory(rows), results[:5], source=source)
    transferred = train(data)
    assert error(transferred, rows, results) < 1
    auto = train(TrainingData(SPEC, data.history, results[:12], source=source))
    assert auto.summary().insights["sister_results"] and error(auto, rows, results) < 1
