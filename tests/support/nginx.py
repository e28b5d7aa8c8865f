"""A throwaway nginx on loopback, with the settings that docs/reference/operations.md gives."""

import re
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.programs import require
from tests.support.server import free_port, wait_until

MANUAL = Path(__file__).parents[2] / "docs/reference/operations.md"
FRAME = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    log_format upstreams "$status $upstream_addr $request_uri";
    access_log access.log upstreams;
    {folders}
    {documented}
}}
"""
FOLDERS = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"


@contextmanager
def nginx(folder, first, second):
    """Yields the address under which it shares requests between two servers."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    require(program, "install nginx")
    port, documented = free_port(), re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.S)[1]
    for old, new in {
        "10.0.0.1:8000": first.port,
        "10.0.0.2:8000": second.port,
        "8080": port,
    }.items():
        documented = documented.replace(f" {old};", f" 127.0.0.1:{new};")
    folders = "".join(f"{name}_temp_path {name};" for name in FOLDERS)
    folder.mkdir()
    (folder / "nginx.conf").write_text(FRAME.format(folders=folders, documented=documented))
    url = f"http://127.0.0.1:{port}/nowlab"

    def answers():
        assert process.poll() is None, (folder / "error.log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health/live").is_success

    with subprocess.Popen(
        [program, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]
    ) as process:
        try:
            wait_until(answers, what="nginx")
            yield url
        finally:
            process.kill()
