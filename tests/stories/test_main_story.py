"""Accept, fix and break, from the installed command, with the state on S3 and alerts read back from a queue."""

import io
import shlex

import polars as pl
import pytest

from tests.support.shop import AMOUNT
from tests.support.warehouses import relations


@pytest.mark.parametrize(
    ("fixture", "no_speedups"),
    [("shop", ""), ("pg_shop", ""), ("pg_shop", "1")],
    ids=["duckdb", "postgres", "postgres without speed-ups"],
)
def test_only_the_new_row_is_alerted_and_a_relapse_is_new(request, aws, monkeypatch, fixture, no_speedups):
    shop, bucket, finance = request.getfixturevalue(fixture), aws.bucket(), aws.inbox()
    monkeypatch.setenv("RUN_DATA_TESTS_NO_SPEEDUPS", no_speedups)
    monkeypatch.setenv("SNS_TOPIC_FINANCE", finance.arn)
    shop.amount_test(meta={"notify": "finance"})
    shop.config(prod={"state": f"s3://{bucket}/qc"}, batch_tests=not no_speedups)
    before = relations(shop.warehouse)
    run = shop.installed if no_speedups else shop.run  # or dbt would walk pytest's deep stack, for minutes

    def stored(version):
        key = (
            f"qc/prod/test_known_failure/table_name=orders/test_name={AMOUNT}/snapshot_version={version}/part-0.parquet"
        )
        data = aws.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read()
        return sorted(pl.read_parquet(io.BytesIO(data))["row_key"])

    shop.failing(1, 2, 3)
    assert shop.installed().exit_code == 1
    printed = shlex.split(finance.text().splitlines()[-1].replace("WHY", "'Old orders'"))
    assert shop.installed(*printed[1:], env=None).exit_code == 0

    green = run()
    assert (green.exit_code, green.verdicts, green.rows()) == (0, {AMOUNT: "forgiven"}, {"known": 3})
    assert finance.kinds() == ["recovery"]

    shop.failing(2, 3, 4)
    broken = shop.installed()
    assert (broken.exit_code, broken.rows()) == (1, {"known": 2, "new": 1, "fixed": 1})
    assert broken.test()["snapshot"] == {"compared": 1, "written": 2}
    assert [line.strip() for line in finance.text().splitlines() if "id=" in line] == ["- id=4"]
    assert stored(2) == ['{"id":"2"}', '{"id":"3"}']

    shop.failing(1, 2, 3)
    assert run().rows() == {"known": 2, "new": 1}
    assert "- id=1" in finance.text()
    assert relations(shop.warehouse) == before


@pytest.mark.parametrize(
    ("fault", "exit_code", "cause"),
    [
        ("wrong password", 3, "password authentication failed"),
        ("broken model", 3, "models/orders.sql"),
        ("missing table", 3, "does not exist"),
        ("mistyped selection", 2, "'ordrs' selects nothing"),
        ("mistyped selector", 2, "nightly"),
    ],
)
def test_a_fault_gives_its_cause_and_changes_no_snapshot(pg_shop, fault, exit_code, cause):
    shop = pg_shop
    shop.failing(1, 2)
    shop.accept()
    shop.failing()
    if fault == "wrong password":
        shop.profile(password="not-the-password", retries=0)
    elif fault == "broken model":
        shop.write("models/orders.sql", "select {{ ref('orders' }}")
    elif fault == "missing table":
        shop.warehouse.sql("drop table orders")
    words = {"mistyped selection": ["--select", "ordrs"], "mistyped selector": ["--selector", "nightly"]}

    result = shop.run(*words.get(fault, []))

    assert result.exit_code == exit_code
    assert cause in result.output
    assert "not-the-password" not in result.output
    assert list(shop.versions()) == [1]
