"""Times notifications for a site whose sensors all fall silent at once."""

import argparse
import tempfile
import time
from pathlib import Path
from unittest import mock

from nowlab.services.context import ServiceContext
from nowlab.services.monitoring import overview
from nowlab.services.monitoring.attention import RECENT_ESTIMATES
from nowlab.services.notifications.conditions import survey
from nowlab.services.notifications.episodes import Subscription, advance
from nowlab.services.notifications.outbox import Outbox
from nowlab_storage.clock import SECOND, now
from nowlab_storage.db.database import sqlite_url
from tests.support.site import Site


def timed(what, work, *arguments):
    began = time.process_time()
    result = work(*arguments)
    print(f"{what:<28}{time.process_time() - began:.3f} s of CPU time")
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", type=int, default=1000)
    names = [f"s{number}" for number in range(parser.parse_args().sensors)]
    with tempfile.TemporaryDirectory() as folder, Site(sqlite_url(Path(folder, "db"))) as site:
        samples = site.process.samples(0, RECENT_ESTIMATES)
        for name in names:
            site.put(name)
            site.post("/predict", name, samples=samples)
        context, wanted = ServiceContext(site.database), Subscription("r", 0, 0, ["bad"])
        with mock.patch.object(overview, "now", lambda: now() + 3600 * SECOND):
            timed("The first look", survey, context)
            found = timed("A further look", survey, context)
        timed("Opening the episodes", advance, site.database, wanted, found, 10)
        timed("Keeping them open", advance, site.database, wanted, found, 10)
        sent = []
        timed("The message", Outbox(site.database, "r", "r", "http://host/").deliver, sent.append)
    [letter] = sent
    print(f"{letter.title}: {len(letter.body)} characters")


if __name__ == "__main__":
    main()
