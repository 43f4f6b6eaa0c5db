"""A dbt program that is missing, crashes or hangs. A shell script stands in for it."""

import json
import os
import select
import signal
import subprocess
import time

import pytest

from runner.dbt import engines
from runner.dbt.in_process import compatibility
from tests.support.shop import COMMAND

LOG_LINE = json.dumps({"info": {"name": "MainReportVersion", "level": "info", "msg": "Running"}})


@pytest.fixture
def program(tmp_path):
    def written(script):
        path = tmp_path / "bin/dbt"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    return written


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        pytest.param(None, "There is no program 'no-such-dbt'", id="missing"),
        pytest.param("echo 'thread panicked' >&2; exit 101", "exit code 101", id="crashed"),
        pytest.param("kill -KILL $$", "killed by SIGKILL", id="killed"),
        pytest.param("echo hello", "did not answer as dbt does", id="not dbt"),
        pytest.param(f"echo '{LOG_LINE}'", "left no manifest.json", id="no artifacts"),
    ],
)
def test_a_broken_executable_is_a_problem_with_its_cause(shop, program, script, cause):
    result = shop.run("--dbt-executable", program(script) if script else "no-such-dbt")
    assert (result.exit_code, result.problems) == (3, ["dbt_executable_failed"])
    assert cause in result.message("dbt_executable_failed")


def test_a_secret_var_is_neither_on_the_command_line_nor_in_the_output(shop, program, tmp_path):
    dbt = program(f'echo "$@" > {tmp_path}/words; env | grep hunter22; exit 9')
    result = shop.run("--dbt-executable", dbt, "--verbose", "--vars", "{api_token: hunter22, year: 2026}")
    words = (tmp_path / "words").read_text()
    assert ("year: 2026" in words, "hunter22" in words) == (True, False)
    assert ("HIDDEN_VAR_0=" in result.output, "hunter22" in result.output) == (True, False)


@pytest.mark.parametrize(("stop", "exit_code"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)], ids=["term", "int"])
def test_a_signal_ends_dbt(shop, program, tmp_path, stop, exit_code):
    noted = tmp_path / "pid"
    dbt = program(f"echo $$ > {noted}.new; mv {noted}.new {noted}; exec sleep 300")
    with subprocess.Popen([COMMAND, *shop.arguments(["--dbt-executable", dbt])], stdout=subprocess.DEVNULL) as ours:
        while not noted.exists() and ours.poll() is None:
            time.sleep(0.05)
        ours.send_signal(stop)
        assert ours.wait(60) == exit_code
    with pytest.raises(ProcessLookupError):
        os.kill(int(noted.read_text()), 0)


def test_after_kill_9_dbt_is_ended_and_an_earlier_build_is_not_retried(shop, program, tmp_path):
    metadata = {"dbt_version": "1.12.0", "generated_at": "2026-01-01T00:00:00Z"}
    shop.write("target/run_results.json", json.dumps({"metadata": metadata, "results": [], "args": {"which": "build"}}))
    os.mkfifo(alive := tmp_path / "alive")
    dbt = program(f"seq 30000; sleep 300 > {alive}")  # it waits for its log to be read; its own child must end too
    command = [COMMAND, *shop.arguments(["build", "--dbt-executable", dbt])]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as ours, alive.open() as pipe:
        ours.kill()
        assert select.select([pipe], [], [], 60)[0]  # its writer has gone
    assert shop.run("retry").problems == ["no_build_to_retry"]


def test_a_flag_that_would_hide_dbts_log_is_refused(shop, program):
    result = shop.run("--dbt-executable", program("exit 9"), "--", "--log-format", "text")
    assert (result.exit_code, result.problems) == (2, ["usage"])


@pytest.fixture
def unfit_hooks(shop, monkeypatch, tmp_path):
    """The installed dbt lacks a hook, and the programs beside it are those in `bin`."""
    shop.executable = None
    shop.config()
    monkeypatch.setitem(compatibility.TO_TEST, "dbt.task.test:NoSuchHook", None)
    monkeypatch.setattr(engines.sysconfig, "get_path", lambda _: str(tmp_path / "bin"))


def test_where_the_hooks_do_not_fit_the_executable_is_used_with_a_notice(shop, unfit_hooks, program):
    manifest = {"metadata": {"dbt_version": "9.0.0", "project_name": "shop", "adapter_type": "duckdb"}, "macros": {}}
    folder = 'for word; do case $word in --target-path=*) out="${word#*=}";; esac; done; mkdir -p "$out"'
    program(f"{folder}; echo '{json.dumps(manifest)}' > \"$out/manifest.json\"; echo '{LOG_LINE}'")
    result = shop.run("--allow-empty")
    assert (result.exit_code, result.notices) == (0, ["dbt_executable_used"])


def test_with_neither_hooks_nor_an_executable_dbt_is_unsupported(shop, unfit_hooks, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    result = shop.run()
    assert (result.exit_code, result.problems) == (3, ["unsupported_dbt"])
