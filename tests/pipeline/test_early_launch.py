"""The command starts a dbt executable before its own slow imports, but only on input that it has found good."""

import os
import subprocess
import sys

import pytest

from runner.dbt.executable.program import Program

SPY = """
import sys
from runner.cli.main import main
from runner.dbt.executable.launch import Launch
listing = Launch.listing
Launch.listing = lambda *given: (print("Polars is imported:", "polars" in sys.modules), listing(*given))[1]
main(sys.argv[1:])
"""


@pytest.fixture
def starts(monkeypatch):
    commands, run = [], Program.run
    monkeypatch.setattr(Program, "run", lambda *given: (commands.append(given[1][0]), run(*given))[1])
    return commands


def test_dbt_starts_before_polars_is_imported(shop):
    words = shop.arguments(["--dbt-executable", "false"])
    done = subprocess.run([sys.executable, "-c", SPY, *words], cwd=shop.root, capture_output=True, text=True)
    assert done.stdout.splitlines()[0] == "Polars is imported: False"


def test_a_signal_that_an_import_would_swallow_still_ends_the_run(shop):
    swallow = """
import signal, sys
from runner.cli.main import console
class Finder:
    def find_spec(self, name, *_):
        if name == "runner.cli.run":
            try:
                signal.raise_signal(signal.SIGTERM)
            except KeyboardInterrupt:
                pass
sys.meta_path.insert(0, Finder())
console()
"""
    words = shop.arguments(["--dbt-executable", "false"])
    assert subprocess.run([sys.executable, "-c", swallow, *words], cwd=shop.root).returncode == 143


def test_ctrl_c_inside_an_exec_still_gives_our_exit_code(tmp_path):
    (tmp_path / "stopped.py").write_text(
        "from runner.cli import main, start\n"
        "start.start_run = lambda *_: exec('raise KeyboardInterrupt')\n"
        "main.console()\n"
    )
    assert subprocess.run([sys.executable, "-m", "stopped"], cwd=tmp_path).returncode == 130


def test_the_run_goes_on_with_the_dbt_that_was_started(shop, starts):
    result = shop.run("--dbt-executable", "false")
    assert (result.problems, starts) == (["dbt_executable_failed"], ["compile"])


@pytest.mark.parametrize(
    ("config", "words"),
    [
        pytest.param({"max_rows": "many"}, [], id="bad config"),
        pytest.param({"prod": {"target": "nowhere"}}, [], id="unknown target"),
        pytest.param({}, ["--as-of", "soon"], id="bad date"),
        pytest.param({}, ["--", "--target", "dev"], id="reserved flag"),
    ],
)
def test_bad_input_starts_no_dbt(shop, starts, config, words):
    shop.config(**config)
    result = shop.run("--dbt-executable", "false", *words)
    assert (result.exit_code, starts) == (2, [])


@pytest.mark.parametrize(
    ("text", "exit_code", "cause"),
    [
        pytest.param("dbt_executable: no-such-dbt", 3, "There is no program 'no-such-dbt'", id="good"),
        pytest.param("routes: [", 2, "YAML", id="bad"),
    ],
)
def test_a_config_in_a_pipe_is_read_once(shop, text, exit_code, cause):
    reading, writing = os.pipe()
    os.write(writing, text.encode())
    os.close(writing)
    result = shop.run("--config", f"/dev/fd/{reading}", "--project-dir", shop.root)
    os.close(reading)
    assert (result.exit_code, cause in result.output) == (exit_code, True)
