"""Any order of messages, retries and files, on two replicas, against a plain model of the lab."""

import itertools
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.process import at
from tests.support.site import Site

REPLICAS = st.integers(0, 1)
IDS = st.sampled_from([None, "A", "B"])
TIMES = st.sampled_from([at(0), at(60)])
VALUES = st.sampled_from([51.5, 53.5, 55.5])
PICK = st.integers(0, 99)


@dataclass
class Result:
    id: str
    named: bool
    states: list  # (time, value, retracted), one for each revision
    messages: list = field(default_factory=list)
    aliases: list = field(default_factory=list)

    def held(self, time, value):
        return any(state[:2] == (time, value) for state in self.states)


class Lab:
    """What must be stored, by docs/reference/labels.md. Methods say whether they accept."""

    def __init__(self):
        self.results = []

    def enter(self, sample, time, value, from_file=False):
        if sample:
            known = here = [one for one in self.results if one.id == sample]
            known = here = here or [one for one in self.results if sample in one.aliases]
            repeated = [one for one in self.results if one.held(time, value)]
            if from_file and not here and repeated:
                repeated[0].aliases.append(sample)
                return True
        else:
            known = [one for one in self.results if from_file or not one.named]
            here = [one for one in known if not one.named and one.states[-1][0] == time]
        if any(one.held(time, value) for one in known):
            return True
        if not here:
            taken = {one.id for one in self.results}
            ids = (time, *(f"{time} #{number}" for number in range(2, 99)))
            made = sample or next(one for one in ids if one not in taken)
            self.results.append(Result(made, bool(sample), [(time, value, False)]))
            return True
        result = min(here, key=lambda one: one.states[-1][2])
        old_time, old_value, retracted = result.states[-1]
        if retracted or (time != old_time and value != old_value):
            return False
        result.states.append((time, value, False))
        return True

    def act(self, result, message):
        if message in result.messages:
            return True
        if message.get("revision", len(result.states)) != len(result.states):
            return False
        time, value, retracted = old = result.states[-1]
        if message["action"] == "correct":
            new = message.get("time", time), message.get("value", value), retracted
            if retracted and new != old:
                return False
        else:
            new = time, value, message["action"] == "retract"
        result.states += [new] if new != old else []
        result.messages.append(message)
        return True


class TwoReplicas(RuleBasedStateMachine):
    def __init__(self, sites, name):
        super().__init__()
        self.sites, self.name, self.lab, self.acknowledged = sites, name, Lab(), []
        sites[0].put(name)

    def post(self, replica, message, accepted):
        request = "/labels", {"json": {"sensor": self.name, **message}}
        answer = self.sites[replica].http.post(request[0], **request[1])
        assert answer.status_code == (200 if accepted else 409), answer.text
        self.acknowledged += [request] if accepted else []

    @rule(replica=REPLICAS, sample=IDS, time=TIMES, value=VALUES)
    def enter(self, replica, sample, time, value):
        accepted = self.lab.enter(sample, time, value)
        self.post(replica, {"id": sample, "time": time, "value": value}, accepted)

    @precondition(lambda self: self.lab.results)
    @rule(
        replica=REPLICAS,
        pick=PICK,
        change=st.one_of(
            st.sampled_from([{"action": "retract"}, {"action": "restore"}]),
            st.fixed_dictionaries({"value": VALUES}, optional={"time": TIMES}),
            st.fixed_dictionaries({"time": TIMES}),
        ),
        behind=st.sampled_from([None, None, 0, 1]),
    )
    def revise(self, replica, pick, change, behind):
        result = self.lab.results[pick % len(self.lab.results)]
        message = {"id": result.id, "action": "correct"} | change
        if behind is not None:
            message["revision"] = len(result.states) - behind
        self.post(replica, message, self.lab.act(result, message))

    @rule(replica=REPLICAS, sample=IDS, rows=st.dictionaries(TIMES, VALUES, min_size=1))
    def import_file(self, replica, sample, rows):
        rows = sorted(rows.items())[: 1 if sample else None]
        lines = [("time", "quality", "Sample ID"), *((*row, sample) for row in rows)]
        content = "\n".join(",".join(map(str, line[: 3 if sample else 2])) for line in lines)
        refusals = [not self.lab.enter(sample, *row, from_file=True) for row in rows]
        request = f"/sensors/{self.name}/import?replace=true", {"content": content}
        report = self.sites[replica].http.post(request[0], **request[1]).raise_for_status().json()
        assert len(report.get("rejected", [])) == sum(refusals)
        self.acknowledged += [] if any(refusals) else [request]

    @precondition(lambda self: self.acknowledged)
    @rule(replica=REPLICAS, pick=PICK)
    def retry(self, replica, pick):
        """The model is not told: nothing may change."""
        path, request = self.acknowledged[pick % len(self.acknowledged)]
        self.sites[replica].http.post(path, **request).raise_for_status()

    @invariant()
    def every_revision_is_stored(self):
        site = self.sites[len(self.acknowledged) % 2]
        stored = {
            one["id"]: (
                [(old["time"], old["value"]) for old in one["revisions"]],
                (one["time"], one["value"], one["state"] == "retracted"),
            )
            for one in site.get(f"/sensors/{self.name}/labels")["labels"]
        }
        assert stored == {
            one.id: ([state[:2] for state in one.states], one.states[-1])
            for one in self.lab.results
        }


@pytest.mark.slow
def test_what_is_stored_follows_the_model_in_any_order(site, database_url):
    names = (f"s{number}" for number in itertools.count())
    with Site(database_url) as replica:
        run_state_machine_as_test(
            lambda: TwoReplicas([site, replica], next(names)),
            settings=settings(max_examples=15, stateful_step_count=30),
        )
