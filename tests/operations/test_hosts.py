"""Hosts unlike the developer's: no AVX2, no cache folder, and what Windows cannot do."""

import asyncio
import json
import platform
import subprocess
import sys

import pytest
from fastapi.testclient import TestClient

from tests.support.process import Process
from tests.support.server import clean_environment

# Polars' own check then finds no AVX2.
HIDE_AVX2 = """
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

folders = PathFinder.find_spec("polars").submodule_search_locations
spec = PathFinder.find_spec("polars._cpu_check", folders)
check = sys.modules[spec.name] = module_from_spec(spec)
spec.loader.exec_module(check)
flags = check._read_cpu_flags() | {"avx2": False}
check._read_cpu_flags = lambda: flags
"""
SERVE_WITHOUT_FILES = """
import json, sys
import nowlab.cli, nowlab.connectors.runner, nowlab.demo.launch
import nowlab.backtest.child, nowlab.server.launch, nowlab.server.worker
from tests.support.site import Site

with Site(sys.argv[1]) as site:
    site.trained(rows=120)
    value, loaded = site.predict(120)["value"], "polars" in sys.modules
    uploads = [site.http.post(path, content=site.process.csv(50)) for path in sys.argv[2:]]
    print(json.dumps([value, loaded, [one.json() for one in uploads]]))
"""
WATCH_INPUT = """
import os, threading
from nowlab.runtime.lifeline import when_input_ends

ended = threading.Event()
when_input_ends(ended.set)
print(os.path.samestat(os.fstat(0), os.stat(os.devnull)), ended.is_set(), flush=True)
ended.wait()
"""
SUM_COMPILED = """
from nowlab_models.core.compiled import compiled

@compiled
def add(a, b):
    return a + b

print(add(1, 2), len(add.signatures), add.stats.cache_path)
"""


def python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, env=clean_environment(**variables), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="Polars checks only these processors")
def test_without_avx2_it_serves_and_a_file_is_refused_with_the_remedy(tmp_path):
    uploads = "/sensors/s/import", "/files/outline"
    output = python("-c", HIDE_AVX2 + SERVE_WITHOUT_FILES, f"sqlite:///{tmp_path}/db", *uploads)
    value, loaded, problems = json.loads(output)
    assert value == pytest.approx(Process().truth[120], abs=1)
    assert not loaded
    assert [(one["status"], "polars[rtcompat]" in one["detail"]) for one in problems] == [
        (501, True)
    ] * len(uploads)


def test_a_loop_is_compiled_with_no_folder_for_its_cache(tmp_path):
    (tmp_path / "loop.py").write_text(SUM_COMPILED)
    (blocked := tmp_path / "__pycache__").touch()  # not even root can make a folder in a file
    folders = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    assert python(tmp_path / "loop.py", **folders).split() == ["3", "1", "None"]


def test_a_child_watches_its_parent_without_blocking_on_standard_input():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WATCH_INPUT], text=True, **pipes) as child:
        assert child.stdout.readline().split() == ["True", "False"]
        child.stdin.close()
        assert child.wait(60) == 0


class LoopWithoutSubprocesses(asyncio.SelectorEventLoop):
    """As the selector loop is on Windows."""

    _make_subprocess_transport = asyncio.BaseEventLoop._make_subprocess_transport


@pytest.mark.slow
def test_a_backtest_starts_on_a_loop_that_has_no_subprocesses(sqlite_site):
    loop = {"loop_factory": LoopWithoutSubprocesses}
    http = TestClient(sqlite_site.app, headers=sqlite_site.http.headers, backend_options=loop)
    answer = http.post("/files/backtest?target=quality", content=Process().csv(50))
    [problem] = [one for one in map(json.loads, answer.iter_lines()) if one["event"] != "working"]
    assert "5 lab results" in problem["detail"]
