"""Mixed load, sent until acknowledged and partly repeated later, and the audit of what is kept."""

import math
import random
import threading
import time
from collections import Counter, defaultdict

import httpx

from tests.support.process import SETTINGS, TAGS, Process, at
from tests.support.server import ADMIN_KEY

SENSORS = ["unit-1", "unit-2", "unit-3"]
RENAMED = "renamed"  # a sensor and its asset, which only the sender of renames feeds
ROWS = 200_000  # the load stops by itself before a sensor has used these up
PAUSES = {
    "samples": 0.02,
    "predict": 0.01,
    "label": 0.2,
    "import": 0.5,
    "revision": 0.2,
    "repeat": 0.05,
    "undo": 0.5,
    "rename": 1.0,
}
GIVE_UP_SECONDS = 300
REVISED_RESULTS = 3


class PrequentialLog:
    """What one sensor was told, by time."""

    def __init__(self, name, seed):
        self.name = name
        self.process = Process(ROWS, seed)
        self.samples, self.results, self.estimates = {}, {}, {}
        self.unlabeled = []
        self.revisions = {}  # of each result, their number
        self.retracted = set()
        self.posted = []  # the results that have an id
        self.repeatable = []  # acknowledged requests that entered or revised results
        self.sent = []  # ranges of rows that went to /samples
        self.imported = []  # rows whose results came in a file
        self.tags = list(TAGS)
        self._next = 0
        self._lock = threading.Lock()

    @property
    def standing(self):
        """How many of its results are not retracted."""
        return len(self.results) - len(self.retracted)

    def take(self, count):
        with self._lock:
            self._next += count
            return range(self._next - count, self._next)

    def note_samples(self, rows):
        self.samples |= {at(row): self.process.values[row].tolist() for row in rows}

    def file(self, rows, labeled=(), error=0, tags=None):
        """Its readings and results are off by `error`."""
        process, lines = self.process, [["time", *(tags or self.tags), "quality"]]
        for row in rows:
            result = process.lab[row] + error if row in labeled else ""
            lines.append([at(row), *(process.values[row] + error).tolist(), result])
        return "".join(",".join(map(str, line)) + "\n" for line in lines)


class Load:
    def __init__(self, urls, seed):
        self._urls = urls
        self._random = random.Random(seed)
        self._http = httpx.Client(headers={"Authorization": f"Bearer {ADMIN_KEY}"}, timeout=120)
        self._stop = threading.Event()
        self._senders = [threading.Thread(target=self._run, args=[kind]) for kind in PAUSES]
        self.ledgers = [PrequentialLog(name, seed + index) for index, name in enumerate(SENSORS)]
        self.renamed = PrequentialLog(RENAMED, seed + len(SENSORS))
        self.acknowledged = Counter(dict.fromkeys(PAUSES, 0))
        self.outdated_repeats = 0  # those that would have undone a later revision
        self.retries = []
        self.failures = []

    def __enter__(self):
        for name in SENSORS:
            self._send(f"/sensors/{name}", "PUT", json=SETTINGS)
        self._send(f"/sensors/{RENAMED}", "PUT", json=SETTINGS | {"asset": RENAMED})
        for sender in self._senders:
            sender.start()
        return self

    def __exit__(self, failure, *_):
        if failure:
            self.failures.append("the run was cut short")
        self._stop.set()
        for sender in self._senders:
            sender.join()
        self._http.close()

    def _run(self, kind):
        send = getattr(self, f"_send_{kind}")
        try:
            while not self._stop.wait(self._random.uniform(0, 2 * PAUSES[kind])):
                self.acknowledged[kind] += send(self._random.choice(self.ledgers))
        except Exception as error:
            self.failures.append(f"{kind}: {error!r}")

    def _send_samples(self, ledger):
        rows = ledger.take(5)
        samples = ledger.process.samples(rows.start, rows.stop)
        self._send("/samples", json={"sensor": ledger.name, "samples": samples})
        ledger.note_samples(rows)
        ledger.sent.append(rows)
        return len(rows)

    def _send_predict(self, ledger):
        [row] = ledger.take(1)
        answer = self._send("/predict", json={"sensor": ledger.name, **ledger.process.sample(row)})
        ledger.note_samples([row])
        ledger.estimates[at(row)] = answer
        ledger.unlabeled.append(row)
        return 1

    def _send_label(self, ledger):
        if not ledger.unlabeled:
            return 0
        label = ledger.process.label(ledger.unlabeled.pop())
        self._send_repeatable(ledger, "/labels", json={"sensor": ledger.name, **label})
        ledger.results[label["time"]], ledger.revisions[label["time"]] = label["value"], 1
        ledger.posted.append(label)
        return 1

    def _send_revision(self, ledger):
        """Corrects, retracts or restores one of the newest results."""
        if not ledger.posted:
            return 0
        label = self._random.choice(ledger.posted[-REVISED_RESULTS:])
        drawn, number = label["time"], ledger.revisions[label["time"]]
        if drawn in ledger.retracted:
            change = {"action": "restore", "revision": number}
        elif self._random.random() < 0.3:
            change = {"action": "retract"} | ({"revision": number} if number > 2 else {})
        else:
            change = {"value": label["value"] + number / 1000}
        self._send_repeatable(
            ledger, "/labels", json={"sensor": ledger.name, "id": label["id"], **change}
        )
        ledger.revisions[drawn] += 1
        if "value" in change:
            ledger.results[drawn] = change["value"]
        else:
            ledger.retracted ^= {drawn}
        return 1

    def _send_repeat(self, ledger):
        if not ledger.repeatable:
            return 0
        path, request = self._random.choice(ledger.repeatable)
        answer = self._send(path, **request)
        if path == "/labels":
            assert answer["labels"][0]["outcome"] == "unchanged", (request, answer)
            self.outdated_repeats += "detail" in answer["labels"][0]
        return 1

    def _send_repeatable(self, ledger, path, **request):
        self._send(path, **request)
        ledger.repeatable.append((path, request))

    def _send_import(self, ledger):
        rows, process = ledger.take(60), ledger.process
        results = {at(row): float(process.lab[row]) for row in rows[10::25]}
        content = ledger.file(rows, rows[10::25])
        self._send_repeatable(ledger, f"/sensors/{ledger.name}/import", content=content)
        ledger.note_samples(rows)
        ledger.results |= results
        ledger.revisions |= dict.fromkeys(results, 1)
        ledger.imported += rows[10::25]
        return 1

    def _send_undo(self, ledger):
        """Undoes a removal, and a wrong file that adds and replaces readings and results."""
        if not (ledger.sent and ledger.imported):
            return 0
        path, old = f"/sensors/{ledger.name}", self._random.choice(ledger.sent)
        new, corrected = ledger.take(60), self._random.choice(ledger.imported)
        content = ledger.file([*old, *new], new[10::25], error=self._random.random())
        content += f"{at(corrected)},,,,{self._random.random()}\n"
        wrong = self._send(f"{path}/import?replace=true", content=content)
        span = {"start": at(old[1]), "end": at(old[-2])}
        made = [wrong, self._send(f"{path}/samples", "DELETE", params=span)]
        for report in self._random.sample(made, 2):
            assert self._send(f"/imports/{report['import_id']}", "DELETE")["state"] == "undone"
        ledger.revisions[at(corrected)] += 2
        return 2

    def _send_rename(self, _):
        """Imports history under a tag's next name, renames the tag, and may undo that import."""
        ledger = self.renamed
        rows, old = ledger.take(300), ledger.tags[0]
        tags = [f"TI101 from {rows[0]}", *TAGS[1:]]
        content = ledger.file(rows, tags=tags)
        report = self._send(f"/assets/{RENAMED}/import?only=samples", content=content)
        settings, query = SETTINGS | {"asset": RENAMED, "inputs": tags}, f"{old}:{tags[0]}"
        self._send(f"/sensors/{RENAMED}", "PUT", json=settings, params={"rename_input": query})
        ledger.tags = tags
        if self._random.random() < 0.5:
            self._send(f"/imports/{report['import_id']}", "DELETE")
        else:
            ledger.note_samples(rows)
        return 1

    def _send(self, path, verb="POST", **request):
        """Only a lost connection and a 503 are worth another try. All else is a failure."""
        deadline = time.monotonic() + GIVE_UP_SECONDS
        while time.monotonic() < deadline and not self.failures:
            try:
                answer = self._http.request(verb, self._random.choice(self._urls) + path, **request)
            except httpx.ConnectError:
                self.retries.append("refused")
            except (httpx.NetworkError, httpx.RemoteProtocolError):
                self.retries.append("cut off")
            else:
                if answer.status_code != 503:
                    assert answer.status_code == 200, answer.text
                    return answer.json()
                self.retries.append("503")
            time.sleep(0.05)
        raise TimeoutError(f"{path} was never acknowledged")


def audit(http, ledger):
    """Each way in which what the service holds differs from what it acknowledged."""
    path = f"/sensors/{ledger.name}"
    samples = [
        (one["time"], [one["values"][tag] for tag in ledger.tags])
        for one in _read_all(http, path, "samples")
    ]
    results = [
        (one["time"], (one["value"], one["revision"], one["state"] == "retracted"))
        for one in _read_all(http, path, "labels")
    ]
    sent = {
        time: (value, ledger.revisions[time], time in ledger.retracted)
        for time, value in ledger.results.items()
    }
    counts = http.get(path).json()["counts"]
    faults = [
        *_differences("sample", ledger.samples, samples),
        *_differences("result", sent, results),
        *_estimate_faults(ledger.estimates, _read_all(http, path, "estimates")),
    ]
    if (counts["samples"], counts["labels"]) != (len(ledger.samples), ledger.standing):
        faults.append(f"the counts are wrong: {counts}")
    return [f"{ledger.name}: {fault}" for fault in faults]


def _read_all(http, path, name):
    query = {}
    while query is not None:
        page = http.get(f"{path}/{name}", params=query).raise_for_status().json()
        yield from page[name]
        query = page["next"] and {"start": page["next"]}


def _differences(kind, sent, stored):
    times = Counter(time for time, _ in stored)
    yield from (f"{kind} {time} is there {times[time]} times" for time in sent if times[time] != 1)
    yield from (f"{kind} {time} was not sent so" for time, one in stored if sent.get(time) != one)


def _estimate_faults(acknowledged, stored):
    """A retry that a newer model answers is a new estimate, so others may share its time."""
    by_time = defaultdict(list)
    for one in stored:
        by_time[one["time"]].append(one)
    for moment, answer in acknowledged.items():
        found = sum(_same_answer(answer, one) for one in by_time[moment])
        if found != 1:
            yield f"estimate {moment} is there {found} times"


def _same_answer(first, second):
    numbers = [(first[name] or 0, second[name] or 0) for name in ("value", "lower", "upper")]
    alike = all(first[name] == second[name] for name in ("model", "status"))
    return alike and all(math.isclose(*pair, rel_tol=1e-8) for pair in numbers)
