import pytest

from tests.operations.probes import unfinished
from tests.operations.processes import Replica
from tests.support.server import wait_until


@pytest.mark.parametrize("path", ["/sensors/s/import", "/files/backtest?target=y"])
def test_a_killed_upload_is_removed_but_one_under_way_is_not(launcher, tmp_path, path):
    (temporary := tmp_path / "tmp").mkdir()
    killed, other = (Replica(launcher, tmp_path / n, env={"TMPDIR": str(temporary)}) for n in "ab")
    with killed, other, unfinished(other, path, 1000, b"time"):
        under_way = wait_until(lambda: list(temporary.glob("*/upload")), 20)
        with unfinished(killed, path, 1000, b"time"):
            wait_until(lambda: len(list(temporary.glob("*/upload"))) == 2, 20)
            killed.kill()
        killed.start()
        assert list(temporary.iterdir()) == [under_way[0].parent]
