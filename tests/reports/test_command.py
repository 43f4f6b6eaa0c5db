"""The `report` command's faults and files."""

import os
import subprocess
import sys

import pytest

from tests.reports.ledger import result


@pytest.mark.parametrize(
    ("words", "code", "hint"),
    [
        (["--topic", "finanse"], "unknown_topic", "Did you mean 'finance'?"),
        (["--topic", ""], "unknown_topic", "The topics are finance."),
        (["--run", "yesterday"], "unknown_run", "The newest are 20260301T"),
        (["--where", "regoin=north"], "unknown_column", "Did you mean 'region'?"),
        (["--where", "north"], "usage", "COLUMN=VALUE"),
    ],
)
def test_bad_input_writes_nothing(ledger, words, code, hint):
    ledger.run(result("a", new=[{"id": "1", "region": "north"}]))
    done = ledger.command("--html", ledger.html, *words)
    assert (done.exit_code, done.problems) == (2, [code])
    assert hint in done.output
    assert not ledger.html.exists()


def test_an_empty_history(ledger):
    done = ledger.command("--html", ledger.html)
    assert (done.exit_code, done.problems) == (2, ["no_history"])


def test_each_format_needs_a_file_of_its_own(ledger):
    ledger.run(result("a"))
    assert ledger.command().exit_code == 2
    assert ledger.command("--html", ledger.html, "--xlsx", ledger.html).exit_code == 2


@pytest.mark.parametrize("target", ["state", "dbt_project.yml/report.html", "pipe"])
def test_an_unwritable_file_does_not_stop_the_other(ledger, target):
    ledger.run(result("a"))
    os.mkfifo(ledger.root / "pipe")
    done = ledger.command("--html", ledger.root / target, "--xlsx", ledger.xlsx)
    assert (done.exit_code, done.problems) == (4, ["output_not_written"])
    assert done.json["files"] == {"xlsx": str(ledger.xlsx)}


def in_a_process(ledger, before, after, *words):
    script = f"import sys; from runner.cli.main import main; {before}; code = main(sys.argv[1:]); {after}; exit(code)"
    arguments = [sys.executable, "-B", "-c", script, "report", "--env", "prod", *map(str, words)]
    return subprocess.run(arguments, cwd=ledger.root, capture_output=True, text=True)


def test_a_write_that_fails_halfway_leaves_the_old_files(ledger):
    ledger.run(result("a", new=[1]))
    ledger.report()
    before = {path: path.read_bytes() for path in ledger.html.parent.iterdir()}
    small_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))"
    done = in_a_process(ledger, small_disk, "pass", "--html", ledger.html, "--xlsx", ledger.xlsx)
    assert (done.returncode, done.stdout.count("output_not_written"), done.stderr) == (4, 2, "")
    assert {path: path.read_bytes() for path in ledger.html.parent.iterdir()} == before


@pytest.mark.parametrize(
    ("words", "unwanted"), [(["--help"], "polars"), (["--html", "r.html", "--xlsx", "r.xlsx"], "dbt")]
)
def test_it_imports_no_more_than_it_needs(ledger, words, unwanted):
    ledger.run(result("a", new=[1]))
    done = in_a_process(ledger, "pass", f"assert {unwanted!r} not in sys.modules", *words)
    assert done.returncode == 0, done.stdout + done.stderr
