"""Starts a server as a process, and waits until it is ready."""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager

# No client or server may report home, or look for a cloud's metadata service.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
    "DO_NOT_TRACK": "1",
}


@contextmanager
def serving(command, port, says="", **environment):
    """Ready once the port answers and the log holds `says`."""
    with tempfile.NamedTemporaryFile() as log, open(log.name, errors="replace") as written:  # noqa: PTH123
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | OFFLINE | environment)
        try:
            output, deadline = "", time.monotonic() + 600
            while says not in (output := output + written.read()) or not _answers(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command} did not start:\n{output[-3000:]}")
                time.sleep(0.2)
            yield
        finally:
            process.kill()
            process.wait()


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
