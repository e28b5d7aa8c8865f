"""A version knows what it learned from, and that alone decides retraining and warnings."""

import pytest

from nowlab.services.labels import result_windows
from nowlab.services.serving import inference
from nowlab_storage.historian import history_changes
from tests.support import plants
from tests.support.control import sqlite_only
from tests.support.process import SETTINGS, START, TAGS, Process, at
from tests.support.site import codes

ROWS = 120
MODES = ["held", "pinned", "adaptive"]


def start(site, mode, **settings):
    site.trained(rows=ROWS, adapt="bias" if mode == "held" else "all", **settings)
    if mode != "adaptive":
        site.post("/models/approve" if mode == "held" else "/models/pin", version=1)


def warned(site, sensor="s"):
    return "results_changed" in codes(site.predict(ROWS, sensor, store=False))


def newest(site, sensor="s"):
    return max(one["version"] for one in site.models(sensor))


def replace_samples(site, first, last, factor=2.0, sensor="s"):
    samples = site.process.samples(first, last)
    for sample in samples:
        sample["values"][TAGS[0]] *= factor
    site.post("/samples", sensor, samples=samples, replace=True)


def import_corrected(site):
    corrected = Process()
    corrected.values[:, 0] *= 2
    site.http.post("/sensors/s/import?replace=true", content=corrected.csv(ROWS)).raise_for_status()


def exclude(site, first, last, **fields):
    period = {"start": at(first), "end": at(last), **fields}
    return site.call("POST", "/sensors/s/exclusions", period)


WITHDRAWALS = {
    "replaced": lambda site: replace_samples(site, 41, 49),
    "imported": import_corrected,
    "removed": lambda site: site.call("DELETE", "/sensors/s/samples", start=at(41), end=at(49)),
    "oldest retracted": lambda site: site.post("/labels", id="S0", action="retract"),
    "oldest excluded": lambda site: exclude(site, 0, 15, tag="quality"),
    "tag excluded": lambda site: exclude(site, 41, 49, tag=TAGS[0]),
    "fault": lambda site: site.post("/labels", time=at(41), end=at(49), fault="leak"),
}


@sqlite_only
@pytest.mark.parametrize(
    ("way", "mode"), [(way, MODES[index % 3]) for index, way in enumerate(WITHDRAWALS)]
)
def test_a_version_warns_at_once_and_until_a_sound_one_serves(site, way, mode):
    start(site, mode)
    assert not warned(site)
    WITHDRAWALS[way](site)
    assert warned(site)
    site.finish_jobs()
    assert warned(site) == (mode != "adaptive")
    assert site.http.post("/models/promote", json={"sensor": "s", "version": 1}).status_code == (
        200 if mode == "held" else 409  # an approval that stands is a repeat
    )
    if mode != "adaptive":
        site.post(
            "/models/approve", version=site.models(method="lwpls", state="standby")[0]["version"]
        )
        assert not warned(site)


def test_a_change_that_is_undone_leaves_no_warning(site):
    start(site, "held")
    made = exclude(site, 41, 49)
    replace_samples(site, 61, 69)
    site.finish_jobs()
    site.call("DELETE", f"/sensors/s/exclusions/{made['id']}")
    site.finish_jobs()
    assert warned(site)
    replace_samples(site, 61, 69, factor=1.0)
    site.finish_jobs()
    assert not warned(site)


def with_gaps(site):
    """A held version that lacks one sample, and a reading of the sample of a result."""
    site.put(adapt="bias")
    samples = [one for one in site.process.samples(0, ROWS) if one["time"] != at(45)]
    del samples[30]["values"][TAGS[1]]
    site.post("/samples", samples=samples)
    site.post("/labels", labels=site.process.labels(0, ROWS))
    site.finish_jobs()


@sqlite_only
def test_late_samples_and_results_are_learned_with_no_warning(site):
    with_gaps(site)
    site.post("/samples", samples=[site.process.sample(30), site.process.sample(45)])
    assert not warned(site)
    site.finish_jobs()
    assert (newest(site), warned(site)) == (2, False)
    site.post("/labels", **site.process.label(15))
    assert not warned(site)


@sqlite_only
def test_a_correction_shows_although_it_also_fills_a_gap(site):
    with_gaps(site)
    replace_samples(site, 41, 51)
    assert warned(site)


@sqlite_only
@pytest.mark.parametrize("way", ["sent", "imported", "excluded"])
def test_a_correction_amid_a_stretch_shows_although_the_stretch_has_grown(site, way):
    with_gaps(site)
    site.post("/samples", samples=[site.process.sample(45)])
    if way == "sent":
        replace_samples(site, 43, 44)
    elif way == "imported":
        site.http.post("/sensors/s/import?replace=true", content=f"time,{TAGS[0]}\n{at(43)},1\n")
    else:
        exclude(site, 43, 43, tag=TAGS[0])
    assert warned(site)
    site.finish_jobs()
    assert warned(site)


@sqlite_only
def test_a_late_event_in_place_of_carried_values_is_no_correction(site):
    def events(rows, tags):
        return [
            {"id": tag, "v": site.process.sample(row)["values"][tag], "q": True, "t": stamp}
            for row in rows
            for stamp in [int(START.timestamp() + 60 * row) * 1000]
            for tag in tags
        ]

    site.put(adapt="bias", hold="1h", asset="column")
    site.put("t", asset="column", inputs=["LI104"])
    sent = events(range(ROWS), TAGS[1:]) + events({*range(ROWS)} - {48, 49, 50}, TAGS[:1])
    site.call("POST", "/gateways/kepware", {"values": sorted(sent, key=lambda one: one["t"])})
    site.post("/labels", labels=site.process.labels(0, ROWS))
    replace_samples(site, 41, 45, factor=1.001)  # before it was trained
    site.finish_jobs()
    site.call("POST", "/gateways/kepware", {"values": events([48], TAGS[:1])})
    for level in (1, 2):
        site.post(
            "/samples", "t", replace=True, samples=[{"time": at(49), "values": {"LI104": level}}]
        )
    assert not warned(site)
    site.finish_jobs()
    assert (newest(site), warned(site)) == (2, False)
    replace_samples(site, 49, 50)
    assert warned(site)


@sqlite_only
def test_readings_that_come_back_withdraw_nothing(site):
    site.put(adapt="bias")
    site.post("/samples", samples=site.process.samples(0, ROWS))
    leak = {"id": "leak", "time": at(41), "end": at(49), "fault": "leak"}
    site.post("/labels", labels=[*site.process.labels(0, ROWS), leak])
    made = exclude(site, 61, 69)
    site.finish_jobs()
    site.call("DELETE", f"/sensors/s/exclusions/{made['id']}")
    site.post("/labels", **leak | {"end": at(45)})
    assert not warned(site)
    site.post("/labels", **leak | {"time": at(39), "end": at(45)})
    assert warned(site)


def test_a_renamed_tag_warns_only_once_it_is_corrected(site):
    start(site, "held")
    renamed = SETTINGS | {"adapt": "bias", "inputs": ["T9", *TAGS[1:]]}
    site.call("PUT", "/sensors/s", renamed, rename_input=f"{TAGS[0]}:T9")
    site.finish_jobs()
    assert not warned(site)
    site.post("/samples", samples=[{"time": at(40), "values": {"t9": 1}}], replace=True)
    assert warned(site)


@sqlite_only
def test_an_old_withdrawal_outlasts_many_later_ones(site, monkeypatch):
    monkeypatch.setattr(history_changes, "KEPT_WITHDRAWALS", 1)
    start(site, "held")
    for first in (41, 500, 600):
        exclude(site, first, first + 5)
    assert warned(site)


def test_readings_that_a_sensor_does_not_depend_on_leave_its_version_alone(site):
    start(site, "adaptive", asset="column")
    site.put("t", asset="column", inputs=["LI104"])
    late = [
        {"time": at(50), "values": {"LI104": 1}},
        {"time": at(50.5), "values": {"LI104": 1}},
        site.process.sample(0) | {"time": at(-50_000)},
    ]
    site.call("POST", "/samples", {"asset": "column", "samples": late})
    exclude(site, -3000, -2000)
    site.finish_jobs()
    assert (newest(site), warned(site)) == (1, False)


@sqlite_only
def test_samples_far_from_any_result_count_if_training_read_them(site):
    site.process = Process(rows=1500)
    site.put()
    site.post("/samples", samples=site.process.samples(0, 1500))
    site.post("/labels", labels=[*site.process.labels(0, ROWS), site.process.label(1490)])
    site.post("/labels", labels=site.process.labels(1410, 1490, every=30))
    site.finish_jobs()
    exclude(site, 400, 420)
    site.finish_jobs()
    assert newest(site) == 2


@sqlite_only
def test_results_that_leave_the_training_window_are_not_withdrawn(site, monkeypatch):
    start(site, "pinned")
    monkeypatch.setattr(result_windows, "WINDOW_RESULTS", 11)
    monkeypatch.setattr(result_windows, "WINDOW_STEP", 1)
    site.post("/labels", **site.process.label(115))
    assert not warned(site)


@sqlite_only
def test_a_result_that_was_never_learned_can_be_put_right(site):
    site.put(adapt="bias")
    site.post("/samples", samples=site.process.samples(0, 200))
    site.process.lab[150] += 50
    misdated = site.process.label(5) | {"time": at(-900)}
    site.post("/labels", labels=[*site.process.labels(0, 200), misdated])
    site.finish_jobs()
    site.post("/labels", labels=[{"id": one, "action": "retract"} for one in ("S5", "S150")])
    assert not warned(site)


@sqlite_only
def test_a_pinned_transfer_warns_of_its_sources_samples(site):
    site.trained("old")
    site.put(method="lle-gfk")
    site.post("/samples", samples=site.process.samples(0, ROWS))
    site.post("/models", method="lle-gfk", source="old")
    site.finish_jobs()
    site.post("/models/pin")
    assert not warned(site)
    replace_samples(site, 41, 49, sensor="old")
    assert warned(site)


def test_labels_stay_with_their_asset_unless_the_next_has_the_same_history(site):
    start(site, "held", asset="column")
    site.post("/labels", id="calm", time=at(1), end=at(5), fault="normal")
    for asset, process in (("sister", Process(seed=1)), ("copy", site.process)):
        site.call("PUT", f"/assets/{asset}", {"tags": TAGS})
        site.call("POST", "/samples", {"asset": asset, "samples": process.samples(0, ROWS)})
    site.put(asset="sister")
    site.finish_jobs()
    assert (site.counts()["labels"], site.counts()["fault_labels"]) == (0, 0)
    assert site.predict(ROWS, store=False)["status"] == "bad"
    site.post("/labels", **Process(seed=1).label(10))  # the same id is another result here
    site.put(asset="column")
    site.put(asset="copy")
    values = [one["value"] for one in site.get("/sensors/s/labels")["labels"]]
    assert values == site.process.lab[:ROWS:10].tolist()


@sqlite_only
@pytest.mark.parametrize("sister", ["offset", "later", "one tag shared", "other names"])
def test_own_samples_are_not_merged_into_a_sisters(site, sister):
    start(site, "adaptive")
    names = [f"B.{tag}" for tag in TAGS] if sister == "other names" else TAGS
    rows = enumerate(Process(seed=1).values[:ROWS].tolist(), 500 * (sister == "later"))
    theirs = [
        {"time": at(row + 0.1), "values": dict(zip(names, one, strict=True))} for row, one in rows
    ]
    if sister == "one tag shared":
        theirs += [
            {"time": at(row), "values": {TAGS[2]: site.process.values[row, 2]}}
            for row in range(ROWS)
        ]
    site.call("PUT", "/assets/sister", {"tags": names})
    site.call("POST", "/samples", {"asset": "sister", "samples": theirs})
    before = site.rows("/assets/sister")
    refused = site.http.put("/sensors/s", json=SETTINGS | {"inputs": names, "asset": "sister"})
    assert refused.status_code == 409 and "other equipment" in refused.json()["detail"]
    site.put(asset="column")  # as the refusal advises
    site.put(asset="sister", inputs=names)
    assert site.counts()["labels"] == 0
    assert [row[:3] for row in site.rows("/assets/sister")] == before


@sqlite_only
def test_own_samples_join_an_asset_that_has_only_other_tags(site):
    start(site, "held")
    site.put("t", asset="column", inputs=["LI104"])
    site.post("/samples", "t", samples=[{"time": at(50.5), "values": {"LI104": 1}}])
    site.put(asset="column", adapt="bias")
    site.finish_jobs()
    assert (site.counts()["labels"], warned(site)) == (12, False)


@sqlite_only
@pytest.mark.parametrize("pinned", [1, 2])
def test_a_held_sensor_returns_to_its_approved_version_when_a_pin_ends(site, pinned):
    start(site, "held")
    site.post("/labels", **site.process.label(115))
    site.finish_jobs()
    site.post("/models/pin", version=pinned)
    site.post("/models/unpin")
    site.finish_jobs()
    answer = site.predict(ROWS)
    assert answer["model"]["version"] == 1 and not codes(answer) & {"pinned", "not_approved"}


@sqlite_only
def test_no_model_runs_under_the_lock_of_a_move_or_a_job(site, monkeypatch):
    start(site, "adaptive")
    site.predict(ROWS)
    estimate, locked = inference.estimate, []

    def watched(*arguments):
        locked.append(site.database._writer.locked())
        return estimate(*arguments)

    monkeypatch.setattr(inference, "estimate", watched)
    site.post("/models", method="lwpls")
    site.finish_jobs()
    site.post("/models/rollback")
    assert locked == [False] * 4


@sqlite_only
def test_a_batch_whose_samples_come_after_its_result_is_learned(site):
    rows, results = plants.batch_run(13, seed=0)
    samples = plants.as_samples(rows)
    site.put(inputs=plants.TAGS, batch={}, method="linear")
    site.post("/samples", samples=[one for one in samples if one["batch"] != "b5"])
    site.post("/labels", labels=plants.as_labels(results[:8] + results[9:]))
    site.finish_jobs()
    site.post("/samples", samples=samples)
    site.finish_jobs()
    assert [one["labels"] for one in site.models(method="linear")] == [12, 11]
