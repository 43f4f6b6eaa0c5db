"""A dbt 1.x program that starts at once: each start is a fork of a process that has imported dbt already.

The stories start dbt some three thousand times, which would take hours. It is still dbt's own command line, with the
caller's arguments, environment, folder, streams and signals. Run it with that dbt's Python:

    python warm_dbt.py FOLDER [ADAPTER ...]    # prints the path of the program, FOLDER/dbt, and serves it until ended
"""

import json
import os
import signal
import socket
import sys


def start(address, arguments):
    """What the program does."""
    server = socket.socket(socket.AF_UNIX)
    server.connect(address)
    socket.send_fds(server, [b"."], [0, 1, 2])
    server.sendall(json.dumps([arguments, dict(os.environ), os.getcwd()]).encode() + b"\n")  # noqa: PTH109
    answers = server.makefile()
    fork = int(answers.readline())
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda number, _: os.kill(fork, number))
    sys.exit(int(answers.read() or 128 + signal.SIGKILL))


def serve(folder, *adapters):
    import gc
    import importlib
    import shlex
    from pathlib import Path

    address, program = f"{folder}/socket", Path(folder, "dbt")
    _warm_up(Path(folder, "project"))
    for adapter in adapters:
        importlib.import_module(f"dbt.adapters.{adapter}")
    gc.freeze()
    gc.set_threshold(100_000, 20, 50)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nobody waits for the forks
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        program.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", "-I", __file__, address])} - "$@"\n')
        program.chmod(0o755)
        print(program, flush=True)
        while True:
            with listener.accept()[0] as caller:
                if os.fork() == 0:
                    try:
                        _be_dbt(caller)
                    finally:
                        os._exit(1)


def _warm_up(project):
    """Leaves dbt's macros parsed, and the code that it generates on first use."""
    import dbt.adapters.postgres  # noqa: F401
    from dbt.adapters.duckdb.connections import DuckDBConnectionManager
    from dbt.cli.main import dbtRunner
    from dbt.deprecations import reset_deprecations
    from dbt_common.tests import enable_test_caching

    enable_test_caching()
    postgres = {"type": "postgres", "port": 1, **dict.fromkeys(("host", "user", "password", "dbname", "schema"), "x")}
    files = {
        "dbt_project.yml": {"name": "warm", "profile": "warm"},
        "profiles.yml": {
            "warm": {"outputs": {"duckdb": {"type": "duckdb", "path": str(project / "w.duckdb")}, "postgres": postgres}}
        },
        "models/one.yml": {"models": [{"name": "one", "columns": [{"name": "id", "data_tests": ["not_null"]}]}]},
        "models/raw.yml": {"sources": [{"name": "raw", "schema": "main", "tables": [{"name": "one"}]}]},
    }
    texts = {
        "models/one.sql": "select 1 as id",
        "tests/two.sql": "{{ config(severity='warn') }} {{ log(three(), true) }} select * from {{ ref('one') }}",
        "macros/three.sql": "{% macro three() %}3{% endmacro %}",
        "seeds/four.csv": "id\n4\n",
    }
    for name, text in {**texts, **{name: json.dumps(content) for name, content in files.items()}}.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    places = [f"--project-dir={project}", f"--profiles-dir={project}"]
    for command, target in (("ls", "postgres"), *((each, "duckdb") for each in ("parse", "build", "compile", "test"))):
        # The static parser would start threads, which a fork waits for in vain.
        flags = ["--no-static-parser", "--log-level=none", "--no-send-anonymous-usage-stats"]
        assert dbtRunner().invoke([command, f"--target={target}", *places, *flags]).success
    DuckDBConnectionManager.close_all_connections()
    reset_deprecations()


def _be_dbt(caller):
    import atexit
    import threading
    import traceback

    from dbt.cli.main import cli

    for own, theirs in enumerate(socket.recv_fds(caller, 1, 3)[1]):
        os.dup2(theirs, own)
        os.close(theirs)
    arguments, environment, folder = json.loads(caller.makefile().readline())
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.argv = ["dbt", *arguments]
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts a background job with it ignored
    caller.sendall(b"%d\n" % os.getpid())
    threading.Thread(target=lambda: caller.recv(1) or os._exit(1), daemon=True).start()  # dies with the caller
    code = 1
    try:
        cli()
    except SystemExit as ended:
        code = ended.code or 0
    except BaseException:
        traceback.print_exc()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    caller.sendall(b"%d" % code)


if __name__ == "__main__":
    start(sys.argv[1], sys.argv[3:]) if sys.argv[2:3] == ["-"] else serve(*sys.argv[1:])
