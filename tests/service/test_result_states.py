"""A result's state says whether it is used, and its reason why not."""

from tests.support import plants
from tests.support.process import TAGS, at


def states(site):
    site.finish_jobs()
    labels = site.get("/sensors/s/labels")["labels"]
    return {one["id"]: (one["state"], one["reason"]) for one in labels}


def assert_states(site, **expected):
    found = states(site)
    for name, (state, words) in expected.items():
        assert (found[name][0], words in (found[name][1] or "")) == (state, True), found[name]


def test_each_result_that_is_left_out_says_why_also_with_no_model(site):
    site.put(running={"tag": TAGS[1], "above": 10})
    samples = site.process.samples(0, 50) + site.process.samples(90, 100)
    samples[20]["values"][TAGS[1]] = 0
    samples[25]["values"] = dict.fromkeys(TAGS)
    site.post("/samples", samples=samples)
    site.post("/labels", labels=list(map(site.process.label, (10, 20, 25, 30, 70, 150))))
    fault = site.post("/labels", time=at(28), end=at(32), fault="leak")["labels"][0]["id"]
    assert_states(
        site,
        S10=("accepted", ""),
        S20=("unused", "not running"),
        S25=("unused", "no usable reading"),
        S30=("unused", "fault"),
        S70=("unused", "no sample"),
        S150=("waiting", "waits"),
    )
    site.post("/samples", samples=[site.process.sample(69), site.process.sample(150)])
    site.post("/labels", id=fault, action="retract")
    site.post("/labels", id="S10", time=at(60), action="correct")
    used = ("accepted", "")
    assert_states(site, S10=("unused", "no sample"), S30=used, S70=used, S150=used)
    site.put()
    assert_states(site, S20=used)


def test_of_a_batch_only_the_last_result_is_used(site):
    rows, results = plants.batch_run(12, seed=0)
    site.put(inputs=plants.TAGS, batch={})
    site.post("/samples", samples=plants.as_samples(rows))
    labels = [one | {"id": one["batch"]} for one in plants.as_labels(results[:11])]
    retest = labels[3] | {"id": "retest", "time": plants.iso(results[3].drawn + 60)}
    early = plants.iso(rows.times[rows.batches == "b11"][4])
    others = [
        {"id": "check", "batch": "b11", "time": early, "value": 60},
        labels[0] | {"id": "typo", "batch": "b99", "time": plants.iso(rows.times[9])},
    ]
    site.post("/labels", labels=[*labels, retest, *others])
    assert_states(
        site,
        b3=("unused", "later result"),
        retest=("accepted", ""),
        check=("unused", "nearly done"),
        typo=("unused", "no sample"),
    )


def test_the_mark_of_a_result_outside_the_limits_follows_the_limits(site):
    site.trained(target={"name": "quality", "limits": [0, 100]})
    site.post("/labels", id="high", time=at(-60), value=150)
    site.post("/labels", id="lower", time=at(-70), value=90)
    assert_states(site, high=("suspect", "limits"), lower=("unused", "no sample"))
    site.put(target={"name": "quality", "limits": [0, 200]})
    assert_states(site, high=("unused", "no sample"))
    assert site.put(target={"name": "quality", "limits": [0, 80]})["counts"]["suspect_labels"] == 2


def test_a_fault_label_that_runs_past_the_samples_does_not_retrain_with_each(site):
    rows = plants.faulty(0)
    samples = plants.as_samples(rows)
    site.put(inputs=plants.TAGS, target=None, method="ddlp-sfda")
    site.post("/samples", samples=samples[:240])
    for first, last, fault in ((0, 190, "normal"), (200, 900, "leak")):
        start, end = map(plants.iso, rows.times[[first, last]])
        site.post("/labels", time=start, end=end, fault=fault)
    for sample in samples[240:280:2]:
        site.post("/samples", samples=[sample])
        site.finish_jobs()
    assert [one["version"] for one in site.models()] == [2, 1]
