"""Batch mode through the API."""

import numpy as np

from nowlab_storage.db.database import sqlite_url
from tests.support.plants import TAGS, as_labels, as_samples, batch_run
from tests.support.site import Site, codes


def test_interleaved_batches_get_their_own_end_of_batch_estimates(tmp_path):
    rows, results = batch_run(36, 0, lines=2)
    samples, past = as_samples(rows), {result.batch for result in results[:30]}
    with Site(str(sqlite_url(tmp_path / "db"))) as site:
        site.call("PUT", "/sensors/s", {"inputs": TAGS, "target": "viscosity", "batch": {}})
        site.post("/samples", samples=[one for one in samples if one["batch"] in past])
        site.post("/labels", labels=as_labels(results[:30]))
        site.finish_jobs()
        live = [one for one in samples if one["batch"] not in past]
        found = site.post("/predict", samples=live[:-10])["predictions"]
        found += [site.post("/predict", **one) for one in live[-10:]]
        stray = site.post("/predict", values=live[0]["values"], store=False)
    assert (found[0]["status"], "batch_incomplete" in codes(found[0])) == ("uncertain", True)
    finals = {one["batch"]: one for one in found}
    misses = [finals[result.batch]["value"] - result.value for result in results[30:]]
    assert np.abs(misses).max() < 0.3 * np.std([result.value for result in results])
    assert not any("batch_incomplete" in codes(one) for one in finals.values())
    assert (stray["status"], "no_batch" in codes(stray)) == ("bad", True)
