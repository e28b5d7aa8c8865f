import pytest

from tests.support.process import TAGS, at
from tests.support.site import codes


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"inputs": ["a"], "metod": "auto"}, "metod"),
        ({"inputs": []}, "inputs"),
        ({"inputs": ["a", " A"]}, "twice"),
        ({"inputs": ["a"], "target": "A"}, "target"),
        ({"inputs": [{"name": "a", "limits": [2, 1]}]}, "limit"),
        ({"inputs": ["a"], "method": "magic"}, "lwpls"),
        ({"inputs": ["a"], "method": "lwpls", "params": {"magic": 1}}, "magic"),
        ({"inputs": ["a"], "timezone": "Mars/Olympus"}, "timezone"),
        ({"inputs": ["a"], "lab_delay": "soon"}, "lab_delay"),
        ({"inputs": ["a"], "running": {"tag": "b"}}, "above, below or both"),
    ],
)
def test_bad_settings_are_refused_by_name(site, settings, named):
    response = site.http.put("/sensors/s", json=settings)
    assert response.status_code == 422
    assert response.headers["content-type"] == "application/problem+json"
    assert named in response.json()["detail"]
    assert site.get("/sensors") == {"sensors": []}


def test_the_same_settings_again_change_nothing(site):
    site.trained()
    assert site.put()["pending_jobs"] == 0
    assert [entry["action"] for entry in site.get("/audit", sensor="s")["entries"]] == [
        "model.trained",
        "sensor.created",
    ]


def test_changing_the_tags_keeps_the_history_and_retrains(site):
    site.trained()
    view = site.put(inputs=["new", "fi102", "TI101"])
    assert (view["counts"]["samples"], view["counts"]["labels"], view["pending_jobs"]) == (
        300,
        30,
        1,
    )
    assert "retraining" in codes(site.predict(300))
    site.finish_jobs()
    answer = site.predict(301)
    assert answer["model"]["version"] == 2
    assert answer["value"] == pytest.approx(site.process.truth[301], abs=1)
    first = site.get("/sensors/s/samples", limit=1)["samples"][0]["values"]
    assert list(first.values()) == [*site.process.values[0], None]


def test_a_new_method_takes_over_without_a_gap(site):
    site.trained()
    site.put(method="tsvr")
    meanwhile = site.predict(300)
    assert meanwhile["model"] == {"method": "lwpls", "version": 1}
    assert "retraining" in codes(meanwhile)
    site.finish_jobs()
    assert site.predict(301)["model"]["method"] == "tsvr"
    assert [model["member_of"] for model in site.models(method="lwpls")] == ["tsvr", None]


def test_another_target_never_gets_the_old_ones_model_or_results(site):
    site.trained()
    assert site.put(target="density")["counts"]["labels"] == 0
    assert site.predict(300)["value"] is None
    assert site.put(target="quality")["counts"]["labels"] == 30


def test_a_renamed_target_keeps_its_results(site):
    site.trained()
    settings = {"inputs": TAGS, "target": "Q"}
    assert site.call("PUT", "/sensors/s", settings, rename_target=True)["counts"]["labels"] == 30


def test_results_posted_before_a_target_was_named_belong_to_it(site):
    site.put(target=None)
    site.post("/labels", time=at(0), value=1.0)
    assert site.put()["counts"]["labels"] == 1


def test_a_sensor_made_again_starts_empty(site):
    site.trained()
    site.predict(300)
    site.call("DELETE", "/sensors/s")
    assert site.http.get("/sensors/s").status_code == 404
    assert set(site.put()["counts"].values()) == {0}
    assert codes(site.predict(301)) == {"warming_up"}


def test_the_learned_ranking_names_the_driving_tag_and_its_delay(site):
    site.trained(rows=600)
    top = site.get("/sensors/s")["learned"]["tags"][0]
    assert top["tag"] == "TI101"
    assert top["dead_time"] + top["lag"] == pytest.approx(180, abs=70)
