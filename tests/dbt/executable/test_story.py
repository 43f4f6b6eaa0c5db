"""The main story through a real dbt executable (1.12 in `make test`), on state that the in-process engine wrote."""

from tests.dbt.executable.switch import ANY_DBT, in_the_matrix
from tests.support.shop import AMOUNT
from tests.support.warehouses import relations

# Jinja, a statement's end, and what dbt masks in its log: each must come back as it is.
ODD = '{{ 1 / 0 }} {% x; ref(\\"a\\") 007 hunter22 😀'


def files(shop):
    return {path for path in shop.root.rglob("*") if shop.state not in (path, *path.parents)}


def test_rows_accepted_in_process_are_known_and_only_the_new_one_is_alerted(shop, aws, monkeypatch):
    finance = aws.inbox()
    monkeypatch.setenv("SNS_TOPIC_FINANCE", finance.arn)
    monkeypatch.setenv("DBT_ENV_SECRET_PASSWORD", "hunter22")
    shop.executable = None
    shop.config(fallback="finance")
    shop.singular("odd", f"select id, {{% raw %}}'{ODD}'{{% endraw %}} as note from (select 1 as id) t")
    shop.failing(1, 2, 3)
    shop.accept()
    shop.failing(2, 3, 4)
    before = relations(shop.warehouse), files(shop)

    result = shop.run("--dbt-executable", ANY_DBT)

    assert (result.exit_code, result.verdicts) == (1, {AMOUNT: "fail", "odd": "forgiven"})
    assert result.rows() == {"known": 2, "new": 1, "fixed": 1}
    assert [line.strip() for line in finance.text().splitlines() if "id=" in line] == ["- id=4"]
    assert shop.known_ids() == {2, 3}
    assert (relations(shop.warehouse), files(shop)) == before


@in_the_matrix
def test_a_test_that_prepares_its_session_is_not_passed_in_another(pg_shop):
    sql = """{% do run_query("set timezone = 'Asia/Tokyo'") %}
        select 1 as id where (timestamptz '2026-01-01 20:00Z')::date > '2026-01-01'"""
    pg_shop.singular("stored", sql, store_failures=True)
    pg_shop.singular("limited", sql, limit=5)
    assert pg_shop.run("--select", "stored", "limited").verdicts == {"stored": "fail", "limited": "fail"}
