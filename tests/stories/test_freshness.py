"""A stale source is a failing check like any other."""

import json

from tests.dbt.pipeline import load, mart, statuses, with_pipeline
from tests.support.shop import AMOUNT

FRESH = "source_freshness_raw_orders"
LIMITS = {"warn_after": {"count": 6, "period": "hour"}, "error_after": {"count": 1, "period": "day"}}


def with_limits(shop, **config):
    return with_pipeline(shop, config={"loaded_at_field": "loaded_at", "freshness": LIMITS, **config})


def test_a_stale_source_is_told_once_and_recovers(pg_shop, aws):
    shop, loaders = with_limits(pg_shop, meta={"notify": "loaders"}), aws.inbox()
    shop.config(prod={"topics": {"loaders": loaders.arn}})
    only = ("--freshness", "--select", "source:raw")

    load(shop, hours_ago=50)
    stale = shop.run(*only)
    assert (stale.exit_code, stale.verdicts) == (1, {FRESH: "fail"})
    assert "Its newest data is 2 days 2 hours old" in loaders.text()
    load(shop, hours_ago=51)
    assert (shop.run(*only).exit_code, loaders.read()) == (1, [])
    load(shop)
    assert (shop.run(*only).verdicts, loaders.kinds()) == ({FRESH: "pass"}, ["recovery"])


def test_a_stale_source_holds_back_its_models_until_it_is_excepted(shop):
    load(with_limits(shop), hours_ago=50)
    stopped = shop.run("build", "--freshness")
    assert (stopped.exit_code, stopped.verdicts) == (1, {FRESH: "fail", AMOUNT: "skipped"})
    assert stopped.test(FRESH)["held_back"] == ["mart", "orders"]
    assert [each["status"] for each in json.loads((shop.root / "target/sources.json").read_text())["results"]] == [
        "error"
    ]
    assert (shop.run("retry").exit_code, statuses(shop.root)["mart"]) == (1, "skipped")

    for_a_while = {"exception_kind": "temporary", "expires_on": "2999-01-01"}
    shop.exceptions({"target_kind": "freshness", "target_key": "raw.orders", **for_a_while})
    excepted = shop.run("retry")
    assert (excepted.exit_code, excepted.verdicts[FRESH], mart(shop)) == (0, "forgiven", set())
    assert shop.run().verdicts == {AMOUNT: "pass"}  # without the flag, no source is checked
    assert "--freshness checked nothing" in shop.run("--freshness", "--select", "orders").message("selects_nothing")


def test_a_source_that_cannot_be_checked_is_an_error(shop):
    with_limits(shop, loaded_at_field="nonsense")
    result = shop.run("--freshness", "--select", "source:raw")
    assert (result.exit_code, result.verdicts) == (3, {FRESH: "error"})
