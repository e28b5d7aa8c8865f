"""Temporary folders that do not outlive their process for good, even if it is killed.

A process holds a lock on its folder, which the kernel releases however it ends. Whoever next makes
a folder, or starts the service, removes those that nobody holds.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

PREFIX = "nowlab-scratch-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a new temporary folder, and removes it after the block.

    The folder is locked, so that no other process takes it for abandoned. Folders that dead
    processes left behind are removed first.
    """
    remove_abandoned_folders()
    while True:
        with ExitStack() as cleanup:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix=PREFIX)))
            with suppress(FileNotFoundError):
                cleanup.enter_context(_locked(folder, wait=True))
            if folder.exists():  # or another process removed it just before it was locked
                yield folder
                return


def remove_abandoned_folders() -> None:
    """Removes this user's scratch folders that no process has locked. Does nothing on Windows."""
    if sys.platform == "win32":
        return
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError), _locked(folder, wait=False):  # in use, gone, or another user's
            if folder.lstat().st_uid == os.getuid():
                shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path, wait: bool) -> Iterator[None]:
    """Holds an exclusive file lock on the folder during the block, except on Windows.

    If another process has the lock, this waits with `wait`, and else raises OSError.
    """
    if sys.platform == "win32":
        yield
        return
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(handle)
