"""Installs the programs that tests need and the machine lacks."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

TOOLS = Path(tempfile.gettempdir()) / f"run-data-tests-tools-{os.getuid()}"


@contextmanager
def one_installer_at_a_time():
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def install_with_apt(*packages):
    """Only as root: a test never asks for a password."""
    if shutil.which("apt-get") and os.geteuid() == 0:
        environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        for command in (["update"], ["install", "-y", "--no-install-recommends", *packages]):
            subprocess.run(["apt-get", "-qq", *command], env=environment, check=False, capture_output=True)


def unavailable(reason):
    """CI must never be green because something was not tested."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
