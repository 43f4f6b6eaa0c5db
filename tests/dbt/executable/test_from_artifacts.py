"""`--from-artifacts`: the dbt program makes a run by itself, and the runner judges it."""

import json
import shutil
import subprocess

import pytest

import runner
from tests.dbt.executable.switch import EXECUTABLE, INSTALLED_DBT, in_the_matrix, is_v2
from tests.dbt.pipeline import load, with_pipeline
from tests.support.shop import AMOUNT, PROJECT


def dbt(shop, *words, into="artifacts"):
    """Runs dbt on a copy of the project that is then deleted, as a scheduler does. Returns its target folder."""
    copy, folder = shutil.copytree(shop.root, shop.root.parent / "worker"), shop.root.parent / into
    command = [EXECUTABLE or INSTALLED_DBT, *words, f"--target-path={folder}", "--no-send-anonymous-usage-stats"]
    target = [] if "--target" in words else ["--target", "prod"]
    done = subprocess.run([*command, *target], cwd=copy, capture_output=True, text=True)
    assert (folder / "run_results.json").exists(), done.stdout + done.stderr
    shutil.rmtree(copy)
    return folder


def edit(folder, change):
    document = json.loads((folder / "run_results.json").read_text())
    change(document)
    (folder / "run_results.json").write_text(json.dumps(document))


def judge(shop, folder, *words, **options):
    return shop.run("--from-artifacts", folder, *words, **options)


@pytest.fixture
def finance(shop, aws, monkeypatch):
    inbox = aws.inbox()
    monkeypatch.setenv("SNS_TOPIC_FINANCE", inbox.arn)
    shop.config(fallback="finance")
    return inbox


@in_the_matrix
def test_only_the_new_row_is_told_and_judging_the_run_again_sends_nothing(shop, finance):
    shop.failing(1, 2, 3)
    shop.exceptions({"entity_column": "id", "entity_key": "9"})
    shop.accept()
    shop.failing(2, 3, 4, 9)
    folder = dbt(shop, "test")

    result = judge(shop, folder)
    assert (result.exit_code, result.rows()) == (1, {"known": 2, "excepted": 1, "new": 1, "fixed": 1})
    assert [line.strip() for line in finance.text().splitlines() if "id=" in line] == ["- id=4"]
    again = judge(shop, folder)
    assert (again.exit_code, "judged_before" in again.notices, finance.read()) == (1, True, [])
    shop.accept(AMOUNT)
    assert runner.run("prod", from_artifacts=folder).exit_code == 0
    assert not (shop.root / "target").exists()


@in_the_matrix
@pytest.mark.parametrize(
    ("config", "then", "now", "verdict", "rows"),
    [
        pytest.param({}, (1,), (1, 2), "fail", {"known": 1, "new": 1}, id="more"),
        pytest.param({}, (1, 2), (1,), "forgiven", {"known": 1}, id="fewer"),
        pytest.param({}, (), (1,), "forgiven", {"known": 1}, id="a known row is back"),
        pytest.param({"error_if": ">2"}, (1, 2), (1, 2, 3), "fail", {"known": 1, "new": 2}, id="past the threshold"),
    ],
)
def test_data_that_has_changed_is_judged_as_it_is_now(shop, config, then, now, verdict, rows):
    shop.amount_test(**config)
    shop.failing(1)
    shop.accept()
    shop.failing(*then)
    folder = dbt(shop, "test")
    shop.failing(*now)
    result = judge(shop, folder)
    assert (result.verdicts[AMOUNT], result.rows(), result.notices[:1]) == (verdict, rows, ["rows_changed"])


@in_the_matrix
def test_a_failure_whose_rows_cannot_be_read_stands(shop):
    shop.failing(1)
    shop.accept()
    folder = dbt(shop, "test")
    shop.warehouse.sql("drop table orders")
    result = judge(shop, folder)
    assert (result.verdicts, result.problems, shop.known_ids()) == ({AMOUNT: "fail"}, ["rows_not_loaded"], {1})


@in_the_matrix
def test_only_a_test_with_a_later_result_of_the_same_query_is_left_out(shop, finance):
    shop.singular("other", "select id from {{ ref('orders') }} where id = 999")
    shop.singular("of_the_day", "select id from {{ ref('orders') }} where id = {{ var('day') }}")
    shop.failing()
    early = dbt(shop, "test", "--vars", "{day: 999}", into="early")
    shop.failing(1)
    late = dbt(shop, "test", "--vars", "{day: 5}", "--exclude", "other", into="late")
    assert judge(shop, late, "--vars", "{day: 5}").verdicts == {AMOUNT: "fail", "of_the_day": "pass"}
    finance.read()

    result = judge(shop, early, "--vars", "{day: 999}")
    assert (result.verdicts, finance.kinds()) == ({"other": "fail", "of_the_day": "fail"}, ["failure"])
    assert AMOUNT in result.message("later_result")


@in_the_matrix
def test_a_run_is_not_left_out_because_an_earlier_one_was_judged_after_it_ended(shop):
    shop.failing()
    early = dbt(shop, "test", into="early")
    shop.failing(1)
    late = dbt(shop, "test", into="late")
    assert [judge(shop, folder).exit_code for folder in (early, late, early)] == [0, 1, 0]


@in_the_matrix
def test_a_task_does_not_pass_because_a_later_one_found_the_same_failure(shop, finance):
    shop.failing(1)
    early, late = dbt(shop, "test", into="early"), dbt(shop, "test", into="late")
    assert ([judge(shop, folder).exit_code for folder in (late, early)], finance.kinds()) == ([1, 1], ["failure"])


@in_the_matrix
@pytest.mark.parametrize(
    ("macro", "always"),
    [
        ("get_test_sql(sql, calc, warn, error, limit)", "select 2 as failures, true should_warn, true should_error"),
        ("get_limit_subquery_sql(sql, limit)", "select 1 as id"),
    ],
)
def test_a_failure_that_the_sql_alone_does_not_show_stands(shop, macro, always):
    shop.write("macros/own.sql", f"{{% macro {macro} %}}{always}{{% endmacro %}}")
    result = judge(shop, dbt(shop, "test"))
    assert (result.verdicts, result.problems) == ({AMOUNT: "fail"}, ["rows_not_loaded"])


@in_the_matrix
def test_a_build_that_stopped_at_known_rows_is_no_success(shop):
    load(with_pipeline(shop), 1)
    folder = dbt(shop, "build")
    stopped = judge(shop, folder)
    assert (stopped.exit_code, stopped.test()["held_back"], stopped.notices[:1]) == (1, ["mart"], ["build_not_gated"])
    shop.accept(AMOUNT)
    forgiven = judge(shop, folder)
    assert (forgiven.verdicts, forgiven.problems) == ({AMOUNT: "forgiven"}, ["models_skipped"])


@in_the_matrix
def test_the_runs_own_vars_choose_the_state(shop):
    if is_v2():
        pytest.skip("It records no vars.")
    shop.config(prod={"state": f"{shop.state}/{{{{ var('tenant') }}}}"})
    folder = dbt(shop, "test", "--vars", "{tenant: acme}")
    assert (judge(shop, folder).exit_code, [path.name for path in shop.state.iterdir()]) == (0, ["acme"])


@in_the_matrix
def test_the_same_target_with_another_schema_is_refused(shop):
    shop.profile(schema="pull_request_7")
    folder = dbt(shop, "test")
    shop.profile()
    assert "model.shop.orders in warehouse.pull_request_7" in judge(shop, folder).message("wrong_artifacts")


def as_reused(document):
    for result in document["results"]:
        result.update(status="reused", failures=None)


@in_the_matrix
def test_a_reused_test_passes_only_if_it_last_did_and_has_no_known_rows(shop):
    """dbt State reuses a model's tests with the model, whatever they found."""
    shop.singular("alerted", "select id from {{ ref('orders') }} where id = 999")
    shop.singular("clean", "select id from {{ ref('orders') }} where id = 7")
    shop.failing(1)
    shop.accept(AMOUNT, "--rerun")
    shop.run()
    shop.singular("never_run", "select id from {{ ref('orders') }} where id = 999")
    shop.warehouse.sql("insert into orders values (7, 1, 'only a query would find it')")
    edit(folder := dbt(shop, "test"), as_reused)
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["nodes"]["test.shop.alerted"]["compiled_code"]
    (folder / "manifest.json").write_text(json.dumps(manifest))

    result = judge(shop, folder)
    assert result.verdicts == {AMOUNT: "forgiven", "alerted": "fail", "clean": "pass", "never_run": "fail"}
    assert (result.problems, shop.known_ids()) == ([], {1})


@in_the_matrix
def test_a_reused_test_does_not_pass_by_a_run_on_other_tables(shop):
    shop.config(prod={"target": "ci"})
    assert shop.run().exit_code == 0
    shop.config()
    shop.failing(1)
    edit(folder := dbt(shop, "test"), as_reused)
    assert judge(shop, folder).verdicts == {AMOUNT: "fail"}


@pytest.fixture
def written(shop):
    """The least that dbt would leave."""

    def write(arguments=(), manifest=()):
        metadata = {"dbt_version": "1.12.0", "generated_at": "2026-01-01T00:00:00Z", "invocation_id": "a"}
        args = {"which": "test", "target": "prod", **dict(arguments)}
        shop.write("dbt/run_results.json", json.dumps({"metadata": metadata, "args": args, "results": []}))
        metadata |= {"project_name": PROJECT["name"], "adapter_type": "duckdb", **dict(manifest)}
        return shop.write("dbt/manifest.json", json.dumps({"metadata": metadata, "macros": {}})).parent

    return write


@pytest.mark.parametrize(
    ("changes", "words", "code", "cause"),
    [
        ({"manifest": {"project_name": "bakery"}}, [], "wrong_artifacts", "project 'bakery', and this is 'shop'"),
        ({"arguments": {"target": "ci"}}, [], "wrong_artifacts", "used the dbt target 'ci'"),
        ({"arguments": {"target": None}}, [], "wrong_artifacts", "used the dbt target 'dev'"),
        ({"arguments": {"which": "generate"}}, [], "wrong_artifacts", "is `dbt generate`"),
        ({"manifest": {"invocation_id": "b"}}, [], "wrong_artifacts", "manifest.json of another dbt command"),
        ({"arguments": {"vars": {"day": 1}}}, ["--vars", "day: 2"], "wrong_artifacts", "the var 'day'"),
        ({"arguments": {"vars": {"token": "*****"}}}, [], "usage", "secret var 'token'"),
        ({}, ["--select", "orders"], "usage", "Give dbt the selection"),
    ],
    ids=["project", "target", "default target", "command", "two commands", "vars", "secret", "selection"],
)
def test_artifacts_of_something_else_are_refused_by_name(shop, written, changes, words, code, cause):
    result = judge(shop, written(**changes), *words)
    assert (result.exit_code, result.problems, cause in result.message(code)) == (2, [code], True)


@pytest.mark.parametrize("name", ["run_results.json", "manifest.json"])
@pytest.mark.parametrize("content", [None, '{"metadata": {"dbt_', "[]"], ids=["missing", "cut short", "not dbt's"])
def test_a_file_that_cannot_be_read_is_named(shop, written, name, content):
    path = written() / name
    path.unlink() if content is None else path.write_text(content)
    result = judge(shop, path.parent)
    assert (result.exit_code, name in result.message("unreadable_artifacts")) == (2, True)
