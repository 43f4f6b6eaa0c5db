"""With no snapshot and no exception, `build` does to every node what the dbt program does. `make test-build`."""

import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.dbt.pipeline import MART, load, mart, plain_dbt, results, statuses, with_pipeline
from tests.support.shop import AMOUNT, COMMAND, PROJECT

pytestmark = pytest.mark.slow
FLIGHTS = Path(__file__).parents[2] / "dbt_fixture_project"
ORDERS = "{{ ref('orders') }}"


def seen(root):
    """What dbt's artifacts say of each node, and the SQL that built each model."""
    said = {name: (r["status"], r["failures"], r["compiled_code"]) for name, r in results(root).items()}
    return said, sorted(path.relative_to(root) for path in (root / "target").rglob("*.sql"))


def test_the_flights_project(each_shop):
    shop = each_shop
    for folder in ("models", "seeds", "tests"):
        shutil.rmtree(shop.root / folder, ignore_errors=True)
        shutil.copytree(FLIGHTS / folder, shop.root / folder)
    shop.write(
        "dbt_project.yml", (FLIGHTS / "dbt_project.yml").read_text().replace("profile: flights", "profile: shop")
    )
    # The raw seeds stand in for sources, so no model waits for them. They are loaded first, and then left alone.
    plain_dbt(shop.root, "seed", "-t", "prod")
    shutil.rmtree(shop.root / "target")
    plain_dbt(shop.root, "build", "-t", "prod", "--exclude", "path:seeds/raw")
    by_dbt = seen(shop.root)
    shutil.rmtree(shop.root / "target")
    exceptions = shop.root / "seeds/test_exceptions.csv"
    exceptions.write_text(exceptions.read_text().splitlines()[0] + "\n")

    shop.installed("build", "--exclude", "path:seeds/raw")

    said, files = seen(shop.root)
    assert [(name, each[:2], by_dbt[0][name][:2]) for name, each in said.items() if each != by_dbt[0][name]] == []
    assert (said.keys(), files) == (by_dbt[0].keys(), by_dbt[1])
    assert {"success", "pass", "fail"} <= set(statuses(shop.root).values())


def with_every_kind_of_node(shop):
    with_pipeline(shop)
    load(shop, 1)
    shop.amount_test(severity="warn")
    hooks = {"on-run-start": ["create table if not exists main.hooked (n integer)"], "on-run-end": ["select 1"]}
    shop.write("dbt_project.yml", {**PROJECT, **hooks})
    shop.write("seeds/regions.csv", "name\nnorth\n")
    checked = {"unique_key": "id", "strategy": "check", "check_cols": "all"}
    shop.write("snapshots/past.yml", {"snapshots": [{"name": "past", "relation": "ref('orders')", "config": checked}]})
    models = {
        "growing": "{{ config(materialized='incremental', post_hook='insert into main.hooked values (1)') }}"
        f"select id from {ORDERS}",
        "inlined": f"{{{{ config(materialized='ephemeral') }}}} select * from {ORDERS}",
        "gated": "select * from {{ ref('inlined') }}",
        "behind_gate": "select * from {{ ref('gated') }}",
        "joined": "select * from {{ ref('growing') }}, {{ ref('regions') }}",
        "broken": f"select nonsense from {ORDERS}",
        "behind_broken": "select * from {{ ref('broken') }}",
        "miscounted": f"select count(*) as n from {ORDERS}",
        "behind_miscounted": "select * from {{ ref('miscounted') }}",
    }
    for name, sql in models.items():
        shop.write(f"models/{name}.sql", sql)
    given = [{"input": "ref('orders')", "rows": [{"id": 1}]}]
    unit_tests = [
        {"name": "miscounts", "model": "miscounted", "given": given, "expect": {"rows": [{"n": 2}]}},
        {"name": "copies", "model": "mart", "given": given, "expect": {"rows": [{"id": 1}]}},
    ]
    amount = [{"name": "amount", "data_tests": [{"not_null": {"config": {"severity": "warn"}}}]}]
    exposure = {"name": "board", "type": "dashboard", "owner": {"name": "Sales"}, "depends_on": ["ref('behind_gate')"]}
    described = {"models": [{"name": "inlined", "columns": amount}], "unit_tests": unit_tests, "exposures": [exposure]}
    shop.write("models/more.yml", described)
    shop.singular("gate", "select id from {{ ref('gated') }}", store_failures=True)
    shop.singular("of_two", "select id from {{ ref('growing') }}, {{ ref('regions') }}")
    shop.singular("never_reached", "select * from {{ ref('broken') }}")


def test_snapshots_incremental_models_unit_tests_and_hooks(each_shop):
    shop = each_shop
    with_every_kind_of_node(shop)
    plain_dbt(shop.root, "build", "-t", "prod")
    by_dbt = seen(shop.root)
    shutil.rmtree(shop.root / "target")
    load(shop, 1, 2)

    result = shop.installed("build", "--full-refresh")

    def without_counts(said):
        return {name: (status, sql) for name, (status, _, sql) in said.items()}

    said, files = seen(shop.root)
    assert (without_counts(said), files) == (without_counts(by_dbt[0]), by_dbt[1])
    assert {"success", "pass", "warn", "fail", "error", "skipped"} <= set(statuses(shop.root).values())
    assert {test["name"]: test["held_back"] for test in result.json["tests"] if test["held_back"]} == {
        "gate": ["behind_gate"],
        "of_two": ["joined"],
        "miscounts": ["behind_miscounted", "miscounted"],
    }
    assert (result.exit_code, result.problems) == (3, ["model_failed"])
    counts = [shop.warehouse.sql(f"select count(*) from {name}") for name in ("growing", "main_dbt_test__audit.gate")]
    assert (counts, shop.warehouse.sql("select count(*) from hooked")) == ([[(3,)], [(3,)]], [(2,)])


def test_dbt_retry_goes_on_from_our_build(shop):
    load(with_pipeline(shop), 1)
    shop.run("build")
    shop.warehouse.sql("update orders set amount = 1")
    retried = plain_dbt(shop.root, "retry", "-t", "prod")
    assert (retried.returncode, statuses(shop.root)) == (0, {AMOUNT: "pass", "mart": "success"}), retried.stdout


def test_our_retry_goes_on_from_dbts_build_with_its_deferral(shop):
    load(with_pipeline(shop), 1)
    plain_dbt(shop.root, "run", "-t", "prod")
    shutil.move(shop.root / "target", shop.root / "deferred")
    shop.profile(schema="pull_request")
    plain_dbt(shop.root, "build", "-t", "prod", "--select", AMOUNT, "mart", "--defer", "--state", "deferred")
    shop.exceptions({})
    assert (shop.run("retry").exit_code, statuses(shop.root)) == (0, {AMOUNT: "pass", "mart": "success"})

    shop.write("models/mart.sql", f"select id + 1 as id from {ORDERS}")
    changed = shop.run("build", "--select", "state:modified,mart", "--defer", "--state", "deferred")
    assert [model["name"] for model in changed.json["models"]] == ["mart"]
    assert shop.warehouse.sql("select min(id) from pull_request.mart") == [(2,)]


def test_fail_fast_stops_at_a_new_row_and_a_retry_builds_the_rest(shop):
    load(with_pipeline(shop), 1)
    stopped = shop.run("build", "--fail-fast", "--threads", 1)
    assert (stopped.exit_code, stopped.problems, stopped.test()["held_back"]) == (1, [], ["mart"])
    shop.accept("--all")
    assert (shop.run("retry").exit_code, mart(shop)) == (0, {1})


def test_a_retry_after_ctrl_c_builds_what_was_never_reached(pg_shop):
    shop = with_pipeline(pg_shop)
    load(shop, 1)
    shop.columns()
    quick = (shop.root / "models/orders.sql").read_text()
    shop.write("models/orders.sql", quick + " where pg_sleep(60) is not null")
    sleeping = "select 1 from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job has it ignored
    with subprocess.Popen([COMMAND, "build", "--env", "prod"], stdout=subprocess.DEVNULL) as process:
        signal.signal(signal.SIGINT, before)
        while process.poll() is None and not shop.warehouse.sql(sleeping):
            time.sleep(0.2)
        process.send_signal(signal.SIGINT)
    assert (process.returncode, results(shop.root)[MART]["status"]) == (130, "skipped")
    shop.write("models/orders.sql", quick)
    assert (shop.run("retry").exit_code, mart(shop)) == (0, {1})


def test_a_retry_runs_the_batches_that_failed(pg_shop):
    shop = with_pipeline(pg_shop, config={"event_time": "loaded_at"})
    shop.warehouse.sql(
        "insert into raw_orders select n, n - 2, now() at time zone 'UTC' - (5 - n) * interval '1 day' "
        "from generate_series(1, 5) n"
    )
    (begin,) = shop.warehouse.sql("select min(loaded_at)::date::text from raw_orders")[0]
    batched = {"materialized": "incremental", "incremental_strategy": "microbatch", "unique_key": "id"}
    batched |= {"event_time": "loaded_at", "batch_size": "day", "begin": begin}
    select = "select id, 1 / amount as amount, loaded_at from {{ source('raw', 'orders') }}"
    shop.write("models/orders.sql", f"{{{{ config({json.dumps(batched)}) }}}} {select}")
    first = shop.run("build")
    assert (first.problems, statuses(shop.root)["orders"]) == (["model_failed"], "partial success")

    shop.warehouse.sql("update raw_orders set amount = 1")
    assert (shop.run("retry").exit_code, mart(shop)) == (0, {1, 2, 3, 4, 5})


@pytest.mark.parametrize(
    "words",
    [
        ("--empty", "--warn-error-options", "{error: [NoNodesForSelectionCriteria]}"),
        ("--sample", "3 days"),
        ("--event-time-start", "2026-01-01", "--event-time-end", "2026-01-02 12:00:00"),
    ],
    ids=["empty", "sample", "event times"],
)
def test_a_retry_keeps_the_flags_of_its_build(shop, words):
    def recorded():
        arguments = json.loads((shop.root / "target/run_results.json").read_text())["args"]
        return {name: value for name, value in arguments.items() if name not in ("select", "invocation_command")}

    with_pipeline(shop).write("models/mart.sql", "select nonsense")
    shop.run("build", "--full-refresh", "--threads", 1, "--vars", "day: 2026-01-01", "--", *words)
    before = recorded()
    assert (shop.run("retry").problems, recorded()) == (["model_failed"], before)
