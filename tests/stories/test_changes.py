"""How a team changes a project, through real dbt: a pull request, a rename, and one acceptance for every layer."""

import shutil

import pytest
import yaml

from tests.support.shop import AMOUNT, PROJECT

CENTS = "assert_whole_fives"
STAGED = "assert_totals_add_up"
DUCKDB_THEN_POSTGRES = ["shop", pytest.param("pg_shop", marks=pytest.mark.slow)]


def keyed(name, column, meta=None, **columns):
    described = [{"name": each, **yml} for each, yml in columns.items()]
    return {"name": name, "config": {"meta": {"primary_key": column, **(meta or {})}}, "columns": described}


@pytest.fixture(params=DUCKDB_THEN_POSTGRES)
def layers(request):
    """sales -> stg_orders -> orders -> report. A total that is a cent off fails a test in each of the three."""
    shop = request.getfixturevalue(request.param)
    shop.warehouse.sql(
        "drop table orders; create table sales (id integer, net integer, total integer, status text); "
        "insert into sales values (1, 100, 100, 'open'), (2, 200, 200, 'open'), (3, 300, 300, 'open')"
    )
    shop.write("dbt_project.yml", {**PROJECT, "models": {"+materialized": "table"}})
    shop.write("models/stg_orders.sql", f"select * from {shop.warehouse.profile.get('schema', 'main')}.sales")
    shop.write("models/orders.sql", "select id as order_id, total * 5 as cents, status from {{ ref('stg_orders') }}")
    shop.write("models/report.sql", "with o as (select * from {{ ref('orders') }}) select * from o")
    status = {"data_tests": ["not_null"]}
    models = [keyed("stg_orders", "id"), keyed("orders", "order_id", status=status), keyed("report", "order_id")]
    shop.write("models/orders.yml", {"models": models})
    shop.singular(STAGED, "select * from {{ ref('stg_orders') }} where total <> net")
    shop.singular(CENTS, "select order_id from {{ ref('orders') }} where cents % 25 <> 0 or status = 'lost'")
    shop.singular("assert_report", "select * from {{ ref('report') }} where cents % 50 <> 0")
    return shop


class TestDownstream:
    def test_one_acceptance_serves_every_layer_once(self, layers):
        layers.warehouse.sql("update sales set total = 101 where id = 1")
        stopped = layers.run("build")
        assert stopped.verdicts[CENTS] == "skipped"
        assert f"--run {stopped.json['run_id']} --downstream" in stopped.output
        assert "3 tests that it held back" in layers.accept(STAGED, "--downstream", "--until", "30d").output
        retried = layers.run("retry")
        assert (retried.exit_code, retried.rows(CENTS), retried.rows("assert_report")) == (0, *[{"known": 1}] * 2)
        assert f"{CENTS}: 1 record accepted as in {STAGED}: Backlog" in retried.message("accepted_downstream")
        theirs, ours = (layers.run("known", "show", name).json["rows"][0] for name in (STAGED, CENTS))
        assert (ours["key"], ours["reason"], ours["until"]) == ({"order_id": "1"}, "Backlog", theirs["until"])
        layers.run("known", "revoke", CENTS, "--all", "--reason", "Not for this layer")
        assert layers.run("build").rows(CENTS) == {"new": 1}

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("orders", "change", "test"),
        [
            ("id as order_id, total * 5 + id - 1 as cents, status", "select 1", CENTS),
            (None, "update sales set status = 'lost' where id = 1", CENTS),
            (None, "update sales set status = null where id = 1", "not_null_orders_status"),
            ("id + 0 as order_id, total * 5 as cents, status", "select 1", CENTS),
            (
                "id as order_id, net * 0 + 1 as cents, status",
                "update sales set total = net; delete from sales where id > 1",
                CENTS,
            ),
        ],
        ids=["other records", "other condition", "other column", "key not proved", "fixed upstream"],
    )
    def test_anything_else_still_stops_the_build(self, layers, orders, change, test):
        layers.warehouse.sql("update sales set total = 101 where id = 1")
        layers.run("build")
        layers.accept(STAGED, "--downstream")
        layers.warehouse.sql(change)
        if orders:
            layers.write("models/orders.sql", f"select {orders} from {{{{ ref('stg_orders') }}}}")
        built = layers.run("build")
        assert (built.exit_code, built.verdicts[test], built.verdicts["assert_report"]) == (1, "fail", "skipped")


class TestPullRequest:
    def test_slim_ci_fails_only_for_what_it_introduces(self, layers, monkeypatch, tmp_path):
        schema = f"{layers.warehouse.profile.get('schema', 'main')}_pr"
        profiles = yaml.safe_load((layers.root / "profiles.yml").read_text())
        profiles["shop"]["outputs"]["ci"]["schema"] = schema
        layers.write("profiles.yml", profiles)
        assert layers.run("build").exit_code == 0
        layers.warehouse.sql("update sales set total = 101 where id = 1")
        assert layers.run("build").verdicts[CENTS] == "skipped"
        shutil.copytree(layers.root / "target", tmp_path / "prod")
        before = {path: path.stat().st_mtime_ns for path in (layers.state / "prod").rglob("*")}
        monkeypatch.setenv("GITHUB_ACTIONS", "true")
        monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))

        def check(orders):
            layers.write(
                "models/orders.sql", f"select id as order_id, {orders}, status from {{{{ ref('stg_orders') }}}}"
            )
            slim = ("--select", "state:modified+", "--defer", "--state", tmp_path / "prod")
            return layers.run("build", "--baseline", "prod", *slim, env="ci")

        comment = check("total * 5 /* in fifths */ as cents")
        assert (comment.exit_code, comment.rows(CENTS)) == (0, {"known": 1, "inherited": 1})
        assert STAGED not in comment.verdicts
        assert "inherited  order_id=1" in comment.output

        broken = check(
            "total * 5 + id / 3 as cents"
            if "postgres" in str(layers.warehouse.profile)
            else "total * 5 + id // 3 as cents"
        )
        assert (broken.exit_code, broken.rows(CENTS)) == (1, {"known": 1, "inherited": 1, "new": 1})
        summary = (tmp_path / "summary.md").read_text()
        assert f"**Introduced:** 1 row, in {CENTS}" in summary
        assert "known accept" not in summary + broken.output
        assert {notification["status"] for notification in broken.json["notifications"]} <= {"disabled"}
        assert before == {path: path.stat().st_mtime_ns for path in (layers.state / "prod").rglob("*")}


@pytest.fixture(params=DUCKDB_THEN_POSTGRES)
def backlog(request, aws):
    """Orders 1 and 2 are known in three tests, and 3 is alerted."""
    shop = request.getfixturevalue(request.param)
    shop.inbox = aws.inbox()
    shop.config({"topics": {"finance": shop.inbox.arn}}, fallback="finance")
    shop.warehouse.sql("create table regions as select 'north' as name")
    shop.write("models/regions.sql", "select 1")
    to_regions = {"relationships": {"arguments": {"to": "ref('regions')", "field": "name"}}}
    shop.columns(amount=["not_null", {"not_null": {"name": "has_amount"}}], region=[to_regions])
    shop.failing(1, 2)
    shop.accept()
    shop.failing(1, 2, 3)
    assert shop.run().exit_code == 1
    assert len(shop.inbox.read()) == 1
    return shop


def rename_everything(shop, declared=True):
    def was(name):
        return {"renamed_from": name} if declared else {}

    shop.warehouse.sql(
        "create table sales as select id as sale_id, amount as total, region from orders; "
        "create table areas as select * from regions"
    )
    for old, new in (("orders", "sales"), ("regions", "areas")):
        (shop.root / f"models/{old}.sql").rename(shop.root / f"models/{new}.sql")
    to_areas = {"relationships": {"arguments": {"to": "ref('areas')", "field": "name"}}}
    named = {"not_null": {"name": "has_total", "config": {"meta": was("has_amount")}}}
    sales = keyed(
        "sales",
        "sale_id",
        was("orders"),
        sale_id={"config": {"meta": was("id")}},
        total={"config": {"meta": was("amount")}, "data_tests": ["not_null", named]},
        region={"data_tests": [to_areas]},
    )
    shop.write("models/orders.yml", {"models": [sales, {"name": "areas", "config": {"meta": was("regions")}}]})


class TestRename:
    def test_it_travels_in_the_pull_request_and_sends_nothing(self, backlog):
        shop = backlog
        shop.exceptions({"entity_column": "id", "entity_key": 77})
        rename_everything(shop)
        checked = shop.run("--baseline", "prod", env="ci")
        assert checked.exit_code == 0, checked.output
        assert [checked.rows(name) for name in checked.verdicts] == [{"known": 3, "inherited": 1}] * 3
        assert "Write not_null_sales_total" in checked.message("former_name")

        merged = shop.run()
        assert [merged.rows(name) for name in merged.verdicts] == [{"known": 2, "new": 1}] * 3
        assert (shop.inbox.read(), merged.problems, set(merged.notices)) == ([], [], {"former_name"})
        assert {each["test"] for each in shop.run("known", "list").json["snapshots"]} == set(merged.verdicts)
        explained = shop.run("explain", "not_null_sales_total", "--key", "sale_id=3")
        assert shop.run("explain", AMOUNT, "--key", "sale_id=3").json == explained.json
        assert f"{shop.history('test_run')['started_at'].sort()[1]:%Y-%m-%dT%H:%M:%S}" in str(explained.json)

        shop.accept("has_amount")
        shop.warehouse.sql("update sales set total = 1 where sale_id = 1")
        assert shop.run().rows("has_total") == {"known": 2, "fixed": 1}
        shop.warehouse.sql("update sales set total = null where sale_id = 1")
        (shop.state / "prod/history_summary/renames.parquet").unlink()
        assert shop.run().rows("has_total") == {"known": 2, "new": 1}, "the old name's rows are not copied again"

    @pytest.mark.slow
    def test_both_names_work_while_the_old_model_is_kept(self, backlog):
        shop = backlog
        shop.warehouse.sql("create table sales as select * from orders")
        shop.write("models/sales.sql", "select 1")
        sales = keyed("sales", "id", {"renamed_from": "orders"}, amount={"data_tests": ["not_null"]})
        shop.write("models/sales.yml", {"models": [sales]})
        assert shop.run("--baseline", "prod", env="ci").exit_code == 0
        both = shop.run()
        assert [both.rows(name) for name in (AMOUNT, "not_null_sales_amount")] == [{"known": 2, "new": 1}] * 2
        assert (shop.inbox.read(), both.notices) == ([], [])

    @pytest.mark.slow
    def test_without_it_only_a_test_with_the_same_keys_is_named(self, backlog):
        shop = backlog
        shop.columns(amount=[{"not_null": {"name": "amount_is_set"}}], region=["not_null"])
        shop.warehouse.sql("insert into orders values (50, 1, null), (51, 1, null)")
        run = shop.run()
        assert "known move has_amount amount_is_set" in run.message("orphan_snapshot")
        assert "not_null_orders_region" not in run.message("orphan_snapshot")
        assert "2 of these rows were known under the name" in str(shop.inbox.read())
        wrong = shop.run("known", "move", "has_amount", "not_null_orders_region")
        assert (wrong.exit_code, "add --yes" in wrong.output) == (2, True)
        assert shop.run("known", "move", "has_amount", "amount_is_set").exit_code == 0
        assert shop.run().rows("amount_is_set") == {"known": 2, "new": 1}


@pytest.mark.slow
def test_meta_in_yaml_adopts_a_backlog_and_lets_a_build_go_on(layers):
    layers.warehouse.sql("update sales set status = null where id = 1")
    layers.write(
        "models/orders.yml",
        "models:\n- name: orders\n  config: {meta: {primary_key: order_id, block_above: 1}}\n  columns:\n"
        "  - name: status\n    data_tests:\n    - not_null:\n        config:\n"
        "          meta: {known_failures: {adopt: {reason: Old orders, at_most: 1, before: '2999-01-15'}}}\n",
    )
    name = "not_null_orders_status"
    assert layers.run("build").rows(name) == {"known": 1}
    for last, verdict, report in ((2, "warn", "pass"), (3, "fail", "skipped")):
        layers.warehouse.sql(f"update sales set status = null where id <= {last}")
        built = layers.run("build")
        assert (built.verdicts[name], built.verdicts["assert_report"]) == (verdict, report)
