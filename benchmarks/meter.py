"""Runs a command, and prints its exit code, seconds and peak megabytes. The command's output goes to standard error.

On Linux a process's peak starts at that of its parent. So the parent is this small script, and not the benchmark.
"""

import os
import sys
import time

started = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - started, peak / 1e6)
