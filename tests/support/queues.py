"""Lines up threads without guessing how long they take."""

from tests.support.server import wait_until


def wait_for_followers(commits, count):
    """Until so many writes wait behind the leaders of a `GroupCommit`."""
    wait_until(lambda: sum(map(len, [*commits._waiting.values()])) == count, 60, "the writers")
