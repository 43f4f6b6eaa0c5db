"""`build` and `retry`: known rows let the pipeline run, and new rows stop it."""

import pytest

import runner
from tests.dbt.pipeline import MART, load, mart, results, statuses, with_pipeline
from tests.support.shop import AMOUNT


def test_known_rows_build_the_mart_a_new_row_stops_it_and_accept_and_retry_is_the_cure(each_shop):
    shop = with_pipeline(each_shop)
    load(shop, 1, 2)
    assert shop.run("build").exit_code == 1
    shop.accept("--all")

    forgiven = shop.run("build", "--fail-fast")
    assert (forgiven.exit_code, forgiven.verdicts, mart(shop)) == (0, {AMOUNT: "forgiven"}, {1, 2})
    assert "built     mart  model, " in forgiven.output

    load(shop, 1, 2, 3)
    stopped = shop.run("build")
    assert (stopped.exit_code, stopped.rows(), mart(shop)) == (1, {"known": 2, "new": 1}, {1, 2})
    assert "skipped   mart" in stopped.output
    assert {model["name"]: model["status"] for model in stopped.json["models"]} == {
        "orders": "success",
        "mart": "skipped",
    }
    assert stopped.test()["held_back"] == ["mart"]

    shop.accept("--all")
    assert (shop.run("retry").exit_code, mart(shop)) == (0, {1, 2, 3})
    assert statuses(shop.root) == {AMOUNT: "pass", "mart": "success"}
    assert "Nothing to retry" in shop.run("retry").output


def test_a_model_that_errs_is_told_once_and_the_tests_behind_it_are_not_fixed(shop, aws):
    engineers = aws.inbox()
    with_pipeline(shop).config(errors_to="engineers", prod={"topics": {"engineers": engineers.arn}})
    shop.write("models/orders.sql", "select id, {{ var('amount', 'amount') }} from {{ source('raw', 'orders') }}")
    load(shop, 1)
    shop.run("build")
    shop.accept("--all")
    engineers.read()

    broken = shop.run("build", "--vars", "amount: nonsense")
    assert (broken.exit_code, broken.problems, broken.verdicts) == (3, ["model_failed"], {AMOUNT: "skipped"})
    assert "The model orders could not be built" in engineers.text()
    assert list(shop.versions()) == [1]

    assert (shop.run("retry").problems, engineers.read()) == (["model_failed"], [])  # with the build's vars
    assert (shop.run("retry", "--vars", "amount: amount").exit_code, engineers.kinds()) == (0, ["recovery"])


@pytest.mark.parametrize("retries", [0, 1])
def test_a_retry_waits_for_a_test_whose_arguments_were_changed_and_outlives_a_run(shop, retries):
    def allow(*ids):
        shop.columns(id=[{"accepted_values": {"arguments": {"values": ids, "quote": False}}}])

    with_pipeline(shop)
    load(shop, 1, 2)
    allow(999)
    shop.run("build")
    for _ in range(retries):
        shop.run("retry")
    allow(999, 1)
    shop.run("--write-artifacts")
    assert (shop.run("retry").exit_code, results(shop.root)[MART]["status"]) == (1, "skipped")
    assert shop.run("retry", env="ci").problems == ["no_build_to_retry"]


def test_a_build_that_dies_leaves_no_older_results_to_retry(shop):
    load(with_pipeline(shop))
    assert runner.run("prod", build=True, select="orders", exclude=AMOUNT).exit_code == 0  # no test is no fault
    shop.write("models/mart.sql", "{{ ref('orders' }}")
    assert shop.run("build").problems == ["dbt_parse_failed"]
    assert shop.run("retry").problems == ["no_build_to_retry"]


def test_a_limit_under_the_threshold_does_not_open_the_gate(shop):
    load(with_pipeline(shop), 1, 2, 3)
    shop.amount_test(limit=1, warn_if=">2", error_if=">2")
    result = shop.run("build")
    assert (result.verdicts, statuses(shop.root)["mart"]) == ({AMOUNT: "fail"}, "skipped")


def test_a_dry_run_builds_nothing(shop):
    result = shop.run("build", "--dry-run")
    assert (result.exit_code, result.problems, (shop.root / "target").exists()) == (2, ["usage"], False)


@pytest.mark.parametrize(
    ("amount", "cause"),
    [
        ("1 / (n - 2)", "1 of its 3 batches failed: division by zero"),
        ("gone", 'Its batches failed: column "gone" does not exist'),
    ],
    ids=["one batch", "every batch"],
)
def test_a_failed_microbatch_gives_its_cause(pg_shop, amount, cause):
    days = "select n, date '2026-01-01' + n as day from generate_series(1, 3) n"
    pg_shop.write("models/days.sql", "{{ config(event_time='day', materialized='table') }}" + days)
    batched = {"materialized": "incremental", "incremental_strategy": "microbatch", "unique_key": "id"}
    batched |= {"event_time": "day", "batch_size": "day", "begin": "2026-01-02"}
    select = f"select n as id, {amount} as amount, day from {{{{ ref('days') }}}}"
    pg_shop.write("models/daily.sql", f"{{{{ config({batched}) }}}} {select}")
    window = "--event-time-start", "2026-01-02", "--event-time-end", "2026-01-05"
    assert cause in pg_shop.run("build", "--select", "+daily", "--", *window).message("model_failed")
