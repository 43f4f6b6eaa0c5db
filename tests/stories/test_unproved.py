"""On real dbt: other tenants, S3 and the warehouse on a bad day, and a pipe that closes."""

import subprocess

import pytest

from runner.cli.main import main
from tests.support.proxy import Trouble
from tests.support.shop import AMOUNT, COMMAND


@pytest.fixture
def inboxes(aws, monkeypatch):
    made = {name: aws.inbox() for name in ("finance", "engineers")}
    for name, inbox in made.items():
        monkeypatch.setenv(f"SNS_TOPIC_{name.upper()}", inbox.arn)
    return made


def test_a_tenant_forgives_only_its_own_rows_and_a_copy_matches_in_any_schema(shop):
    for tenant, bad in (("acme", 5), ("beta", 1), ("pull_request", 5)):
        shop.warehouse.sql(
            f"create schema {tenant}; create table {tenant}.sales as select n as id, null::int as amount "
            f"from generate_series(1, {bad}) t (n)"
        )
    sales = {"name": "sales", "columns": [{"name": "amount", "data_tests": [{"not_null": {"name": "priced"}}]}]}
    shop.write(
        "models/raw.yml", {"sources": [{"name": "raw", "schema": "{{ var('tenant', 'acme') }}", "tables": [sales]}]}
    )
    shop.accept("priced", "--vars", "tenant: acme")

    beta = shop.run("--vars", "tenant: beta")
    assert (beta.rows("priced"), "another_tenant" in beta.notices, list(shop.versions("priced"))) == (
        {"new": 1},
        True,
        [1],
    )
    shop.run("known", "copy", "--from", "prod", "--to", "ci", env=None)
    assert shop.run("--vars", "tenant: pull_request", env="ci").rows("priced") == {"known": 5}


def test_one_tables_listing_that_fails_costs_only_its_tests_and_tells_only_engineers(shop, aws, proxy, inboxes):
    shop.config(fallback="finance", errors_to="engineers", prod={"state": f"s3://{aws.bucket()}"})
    shop.singular("other", "select 'region' as missing_column")
    shop.failing(1, 2)
    shop.accept()
    proxy.troubles.append(Trouble("GET", "table_name%3Dorders", 403, "AccessDenied"))
    result = shop.run()
    assert (result.exit_code, result.verdicts) == (3, {AMOUNT: "fail", "other": "forgiven"})
    assert (inboxes["engineers"].kinds(), inboxes["finance"].kinds()) == (["error"], [])


def test_an_audit_model_is_fixed_when_it_is_empty_and_a_relapse_is_told(pg_shop, inboxes):
    shop = pg_shop
    shop.config(fallback="finance")
    shop.columns()
    shop.singular("audit", "select id from {{ ref('orders') }}")
    shop.failing()
    shop.accept()
    shop.warehouse.sql("delete from orders")
    assert shop.run().rows("audit") == {"fixed": 1}
    shop.failing()
    assert (shop.run().rows("audit"), inboxes["finance"].kinds()) == ({"new": 1}, ["failure"])


@pytest.mark.parametrize(("flag", "step"), [("--target", "Use --env"), ("--defer", "Put it after --")])
def test_a_flag_of_dbt_is_answered_with_what_to_type(flag, step, capsys):
    assert (main([flag, "prod"]), step in capsys.readouterr().err) == (2, True)


def test_a_reader_that_has_gone_is_no_fault(shop):
    with subprocess.Popen([COMMAND, "routes"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
