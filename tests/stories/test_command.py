"""Flags, exit codes, output, and the Python API."""

import gc
import json
import logging
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest

import runner
from runner.cli.main import main
from runner.pipeline import evaluator as evaluator
from tests.support.shop import AMOUNT, COMMAND


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_result_has_the_documented_shape_and_standard_output_holds_nothing_else(shop):
    shop.failing(1)
    done = subprocess.run([COMMAND, "--env", "prod", "--json", "-", "--verbose"], capture_output=True, text=True)
    result = json.loads(done.stdout)
    assert (done.returncode, "Running with dbt" in done.stderr) == (1, True)
    assert list(result) == [
        "schema_version",
        "run_id",
        "env",
        "exit_code",
        "tests",
        "problems",
        "notices",
        "notifications",
        "models",
    ]
    assert result["tests"][0].pop("unique_id").startswith(f"test.shop.{AMOUNT}.")
    assert result["tests"][0].pop("trace")["records"] == 1
    assert result["tests"][0] == {
        "name": AMOUNT,
        "package": "shop",
        "table": "orders",
        "dbt_status": "fail",
        "verdict": "fail",
        "rows": {"total": 1, "excepted": 0, "known": 0, "new": 1, "fixed": 0, "inherited": 0},
        "snapshot": {"compared": None, "written": None},
        "topics": [],
        "message": None,
        "records": None,
        "held_back": [],
        "ran_in_part": False,
    }
    assert [set(notice) for notice in result["notices"]] == [{"code", "message", "file", "line"}]


def test_without_a_config_only_the_default_state_is_written(shop):
    shop.failing(1)
    (shop.root / "run-data-tests.yml").unlink()
    before = files_in(shop.root)
    result = shop.run(env=None)
    assert (result.json["env"], result.exit_code) == ("dev", 1)
    after = files_in(shop.root)
    assert {path.relative_to(shop.root).parts[:2] for path in after.keys() - before.keys()} == {(".data-tests", "dev")}
    assert before.items() <= after.items()


def test_a_dry_run_writes_and_sends_nothing_and_shows_what_it_would(shop, aws, monkeypatch):
    inbox = aws.inbox()
    monkeypatch.setenv("SNS_TOPIC_DATA", inbox.arn)
    shop.config(fallback="data")
    shop.failing(1, 2)
    shop.accept()
    shop.failing(2, 3)
    before = files_in(shop.root)
    result = shop.run("--dry-run")
    assert (result.exit_code, result.rows()) == (1, {"known": 1, "new": 1, "fixed": 1})
    assert [n["status"] for n in result.json["notifications"]] == ["dry_run"]
    assert "would shrink" in result.output and "|   - id=3" in result.output
    assert (files_in(shop.root), inbox.read()) == (before, [])


@pytest.mark.parametrize(
    ("words", "code", "says"),
    [
        (["--", "--target", "dev"], "usage", "--env"),
        (["--", "-xt", "dev"], "usage", "--env"),
        (["--", "--defer"], "usage", "state"),
        (["--", "-sorders"], "usage", "--select"),
        (["--", "--store-failures"], "usage", "by itself"),
        (["--", "--no-such-flag"], "usage", "no-such-flag"),
        (["--as-of", "03/04/2026"], "usage", "could mean"),
        (["--select", "nomethod:x"], "invalid_selection", "nomethod"),
        (["--select", "tag:none"], "no_tests_selected", "--allow-empty"),
        (["--project-dir", "elsewhere"], "no_dbt_project", "elsewhere"),
    ],
)
def test_bad_input_exits_2_and_still_writes_the_result(shop, words, code, says):
    result = shop.run(*words)
    assert (result.exit_code, result.problems) == (2, [code])
    assert says in result.message(code)


def test_a_mistyped_environment_gets_a_hint_and_no_state(shop):
    result = shop.run(env="prd")
    assert (result.exit_code, "Did you mean 'prod'" in result.output) == (2, True)
    assert not (shop.root / ".data-tests").exists()


@pytest.mark.parametrize(
    "words", [["--nope"], ["--env", "prod", "validate"], ["known", "accept", "--reason", "x"], ["nope"]]
)
def test_a_usage_error_exits_2(words, capsys):
    assert (main(words), "Error" in capsys.readouterr().err) == (2, True)


def test_a_bug_in_one_tests_judging_exits_3_and_the_others_are_judged(shop, monkeypatch):
    judge = evaluator.judge

    def faulty(evidence, *rest):
        if evidence.outcome.test.name == AMOUNT:
            raise KeyError("a bug")
        return judge(evidence, *rest)

    monkeypatch.setattr(evaluator, "judge", faulty)
    shop.failing(1)
    shop.singular("other", "select 1 as id")
    result = runner.run("prod")
    assert (result.exit_code, [problem.code for problem in result.problems]) == (3, ["internal_error"])
    assert {test.name: (test.verdict, test.rows is None) for test in result.tests} == {
        AMOUNT: ("fail", True),
        "other": ("fail", False),
    }


def test_the_python_api_prints_nothing_and_leaves_the_process_as_it_was(shop, tmp_path, monkeypatch, capfd):
    def process():
        handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
        root = logging.getLogger()
        return (
            Path.cwd(),
            dict(os.environ),
            gc.get_threshold(),
            gc.isenabled(),
            handlers,
            sys.stdout,
            root.level,
            root.handlers[:],
        )

    shop.failing(1)
    monkeypatch.chdir(tmp_path)
    before = process()
    result = runner.run(env="prod", project_dir=shop.root, select=["orders"], vars={"year": 2026})
    assert (result.exit_code, result.tests[0].rows.new, result.to_dict()["env"]) == (1, 1, "prod")
    assert (process(), tuple(capfd.readouterr())) == (before, ("", ""))
    other = subprocess.run([sys.executable, "-c", f"import duckdb; duckdb.connect({str(shop.warehouse.path)!r})"])
    assert other.returncode == 0  # the file is not left locked


def test_a_terminal_shows_whole_rows_and_a_log_only_keys(shop, monkeypatch):
    shop.failing(1)
    assert "id=1" in (log := shop.run().output) and "south" not in log and "\x1b" not in log
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    reader, writer = pty.openpty()
    process = subprocess.Popen([COMMAND, "--env", "prod"], stdout=writer, stderr=writer)
    os.close(writer)
    screen = b""
    with suppress(OSError):
        while chunk := os.read(reader, 4096):
            screen += chunk
    os.close(reader)
    assert (process.wait(), b"region=south" in screen, "━".encode() in screen) == (1, True, True)


def test_ci_gets_junit_a_summary_and_annotations(shop, tmp_path, monkeypatch):
    shop.failing(1)
    shop.accept()
    shop.singular("odd", "select '<b>|' || chr(10) || '::error::100%' || chr(1) as id", meta={"primary_key": "id"})
    shop.exceptions({"owner": ""})
    for name, value in {"ACTIONS": "true", "STEP_SUMMARY": tmp_path / "summary.md", "WORKSPACE": tmp_path}.items():
        monkeypatch.setenv(f"GITHUB_{name}", str(value))

    output = shop.run("--junit", tmp_path / "out/junit.xml").output

    suite = ElementTree.parse(tmp_path / "out/junit.xml").find("testsuite")
    cases = {case.get("name"): [child.tag for child in case] for case in suite}
    assert cases == {AMOUNT: ["system-out"], "odd": ["failure"], "missing_owner seeds/test_exceptions.csv:2": ["error"]}
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["3", "1", "1"]
    first, second = [line for line in output.splitlines() if line.lstrip().startswith("::")]
    assert first.startswith("::error file=shop/seeds/test_exceptions.csv,line=2,title=missing_owner::owner is empty")
    assert second.startswith("::error file=shop/tests/odd.sql,title=odd::1 new") and "100%25" in second
    summary = (tmp_path / "summary.md").read_text()
    assert ("<b>" in summary, "known accept odd" in summary) == (False, True)
    assert {line.count("|") for line in summary.splitlines() if line.startswith("|")} == {6}


def test_personal_data_is_in_the_state_only_as_a_keyed_hash(shop, aws, monkeypatch):
    inbox = aws.inbox()
    monkeypatch.setenv("SNS_TOPIC_DATA", inbox.arn)
    shop.config(fallback="data", show_columns="all")
    shop.columns(meta={"primary_key": ["id", "region"]}, amount=["not_null"], region={"config": {"tags": ["pii"]}})
    shop.singular(
        "chokes",
        "select * from {{ ref('orders') }} where cast(region as integer) > 0",
    )
    shop.singular("renames", "select upper(region) as loud, region as place from {{ ref('orders') }}")
    shop.exceptions({"entity_column": "region", "entity_key": "southern"})
    shop.failing(1)

    results = [shop.run(), shop.accept(AMOUNT), shop.run("known", "show", AMOUNT), shop.run("exceptions", "list")]
    results.append(shop.run("known", "revoke", AMOUNT, "--key", "region=south-west", "--reason", "x"))

    said = "".join(result.output + json.dumps(result.json) for result in results) + inbox.text()
    assert "SOUTH" not in said
    assert (
        "south" in said or "north" in said,
        "region=***" in said,
        inbox.arn in "".join(r.output for r in results),
    ) == (
        False,
        True,
        False,
    )
    for dataset in ("test_run", "test_run_result", "test_run_exception", "test_run_failing_row"):
        stored = str(shop.history(dataset).to_dicts())
        assert "south" not in stored and inbox.arn not in stored
    (key,) = shop.known()
    assert re.fullmatch(r'\{"id":"1","region":"[0-9a-f]{24}"}', key)
