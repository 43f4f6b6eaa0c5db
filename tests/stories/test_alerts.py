import json
from datetime import timedelta

import pytest

from runner.pipeline import router as post
from tests.support.shop import AMOUNT


@pytest.fixture
def topics(aws, monkeypatch):
    inboxes = {name: aws.inbox() for name in ("finance", "data")}
    for name, inbox in inboxes.items():
        monkeypatch.setenv(f"SNS_TOPIC_{name.upper()}", inbox.arn)
    return inboxes.values()


def statuses(result):
    return {notification["topic"]: notification["status"] for notification in result.json["notifications"]}


def test_new_rows_then_silence_a_reminder_and_one_recovery(shop, topics, monkeypatch):
    finance, data = topics
    shop.columns(meta={"primary_key": "id", "notify": "finance"}, amount=["not_null"])
    shop.config(fallback="data")
    monkeypatch.setenv("GITHUB_REPOSITORY", "acme/shop")
    monkeypatch.setenv("GITHUB_RUN_ID", "42")
    shop.failing(1, 2)
    assert statuses(shop.run("--no-notify")) == {"finance": "disabled"}
    assert statuses(shop.run()) == {"finance": "sent"}
    assert "acme/shop/actions/runs/42" in finance.text()
    again = shop.run()
    assert (again.exit_code, statuses(again)) == (1, {"finance": "suppressed"})

    shop.failing(2)
    with monkeypatch.context() as laptop:
        laptop.delenv("SNS_TOPIC_FINANCE")
        shop.run("--no-notify")
    shop.failing(1, 2)
    shop.run()
    assert "2 new (1 since the last message)" in finance.text()

    later = post.now() + timedelta(hours=22)
    monkeypatch.setattr(post, "now", lambda: later)
    shop.run()
    shop.warehouse.sql("delete from orders")
    shop.run()
    assert finance.kinds() == ["reminder"]
    shop.failing()
    shop.run()
    shop.run()
    assert (finance.kinds(), data.read()) == (["recovery"], [])


def test_errors_and_problems_go_to_the_engineers_once(shop, topics):
    finance, data = topics
    shop.amount_test(meta={"notify": "finance"})
    shop.config(errors_to="data")
    shop.failing(1)
    shop.run()
    finance.read()

    shop.warehouse.sql("alter table orders rename to gone")
    shop.run()
    shop.run()
    assert (data.kinds(), finance.read()) == (["error"], [])
    shop.write("models/orders.sql", "{{")
    shop.run()
    shop.run()
    assert "could not parse" in data.text()
    shop.write("models/orders.sql", "select 1 as id")
    shop.config(errors_to="data", remind_aftr="1h")
    shop.run()
    assert "Did you mean 'remind_after'" in data.text()

    shop.config(errors_to="data")
    shop.warehouse.sql("alter table gone rename to orders")
    shop.run()
    shop.run()
    assert (data.kinds(), finance.read()) == (["recovery"], [])


def test_a_topic_that_fails_stops_no_other_and_is_tried_again(shop, aws, topics, monkeypatch):
    finance, data = topics
    absent = f"{finance.arn}-later"
    monkeypatch.setenv("SNS_TOPIC_OPS", absent)
    shop.amount_test(meta={"notify": ["ops", "finance", "typo"]})
    shop.config(fallback="data")
    shop.failing(1)

    result = shop.run()

    assert (result.exit_code, result.problems) == (4, ["unresolved_topic", "publish_failed"])
    assert statuses(result) == {"ops": "failed", "finance": "sent", "data": "sent"}
    assert absent not in result.output
    told = data.text()
    assert "id=1" in told and "'ops' was not told" in told and "SNS_TOPIC_TYPO" in told
    ops = aws.inbox(name=absent.rpartition(":")[2])
    assert statuses(shop.run())["ops"] == "sent"
    assert (ops.kinds(), finance.kinds()) == (["failure"], ["failure"])


def test_formats_fifo_regions_and_templates_in_meta(shop, aws, monkeypatch):
    ordered, abroad, chat = aws.inbox(fifo=True), aws.inbox("eu-west-1"), aws.inbox()
    monkeypatch.setenv("RUN_DATA_TESTS_VARS", json.dumps({"SNS_TOPIC_ORDERED": ordered.arn}))
    shop.write("dbt_project.yml", {"name": "shop", "profile": "shop", "vars": {"team": "chat"}})
    shop.amount_test(meta={"notify": ["ordered", "abroad", "{{ var('team') }}"]})
    formats = {"abroad": {"arn": abroad.arn, "format": "json"}, "chat": {"arn": chat.arn, "format": "chatbot"}}
    shop.config(prod={"topics": formats})
    shop.failing(1)

    assert shop.run().exit_code == 1

    assert "id=1" in ordered.text()
    assert json.loads(abroad.text())["tests"][0]["samples"] == [{"id": "1"}]
    assert "id=1" in json.loads(chat.text())["content"]["description"]
    preview = shop.run("routes")
    (route,) = preview.json["routes"]
    assert (route["rule"], route["topics"][0]["source"]) == (
        "meta.notify on the test",
        "RUN_DATA_TESTS_VARS's SNS_TOPIC_ORDERED",
    )
    assert chat.arn in preview.output


def test_routes_inherit_from_columns_sources_groups_and_the_models_that_a_test_reads(shop):
    amount = {"config": {"meta": {"notify": "column"}}, "data_tests": ["not_null"]}
    shop.columns(meta={"notify": "model"}, amount=amount, id=["unique"])
    tested = {"columns": [{"name": "id", "data_tests": ["unique"]}]}
    source = {"name": "raw", "config": {"meta": {"notify": "source"}}, "tables": [{"name": "items", **tested}]}
    grouped = {"name": "grouped", "config": {"group": "core"}, **tested}
    groups = [{"name": "core", "owner": {"name": "Core team"}}]
    shop.write(
        "models/more.yml", {"sources": [source], "groups": groups, "models": [grouped, {"name": "flights", **tested}]}
    )
    shop.write("models/grouped.sql", "select 1 as id")
    shop.write("models/ops/flights.sql", "select 1 as id")
    shop.singular("joined", "select 1 from {{ ref('orders') }}, {{ source('raw', 'items') }}")
    shop.singular("alone", "select 1")
    shop.config(
        routes=[{"group": "core", "notify": "group"}, {"path": "models/ops", "notify": "path"}], fallback="rest"
    )

    routes = shop.run("routes", env="ci").json["routes"]

    assert {route["test"]: sorted(topic["topic"] for topic in route["topics"]) for route in routes} == {
        AMOUNT: ["column"],
        "unique_orders_id": ["model"],
        "source_unique_raw_items_id": ["source"],
        "unique_grouped_id": ["group"],
        "unique_flights_id": ["path"],
        "joined": ["model", "source"],
        "alone": ["rest"],
    }


def test_warnings_and_tests_without_rows(shop, topics):
    _, data = topics
    shop.config(fallback="data")
    shop.amount_test(severity="warn")
    failing = "select id from {{ ref('orders') }} where amount is null"
    shop.singular("loud", failing, severity="warn", meta={"notify_on_warn": True})
    shop.singular("unstored", failing, store_failures=False)
    shop.failing(1, 2)
    shop.run()
    told = data.text()
    assert ("loud" in told, "It found 2 failures" in told, AMOUNT in told) == (True, True, False)
    for ids, kinds in (((1,), []), ((1, 2), ["failure"])):
        shop.failing(*ids)
        shop.run("--select", "unstored")
        assert data.kinds() == kinds


def test_surprising_defaults_have_a_notice_and_a_damaged_memory_sends_again(shop, topics):
    _, data = topics
    shop.write("run-data-tests.yml", {"fallback": "data"})
    shop.failing(1)
    assert (shop.run(env="dev").notices, data.read()) == (["delivery_off"], [])
    assert shop.run().notices == ["default_state"]
    (memory,) = (shop.root / ".data-tests/prod/alert_memory").rglob("rows-*.parquet")
    memory.write_bytes(b"damaged")
    assert "unreadable_memory" in shop.run().notices
    assert (shop.run().notices, data.kinds()) == ([], ["failure", "failure"])


def test_a_test_that_runs_again_and_still_fails_is_not_called_resolved(shop, topics):
    _, data = topics
    shop.config(fallback="data")
    shop.failing(1)
    shop.run()
    for old, new in (("orders", "gone"), ("gone", "orders")):
        shop.warehouse.sql(f"alter table {old} rename to {new}")
        shop.run()
    assert data.kinds() == ["failure", "error"]


def test_a_topics_problem_does_not_flap_between_runs_that_use_it_and_runs_that_do_not(shop, topics):
    _, data = topics
    shop.config(fallback="data")
    shop.amount_test(meta={"notify": "typo"})
    shop.singular("other", "select 1 as id where false")
    for words in ([], ["--select", "other"], ["--no-notify"], []):
        shop.run(*words)
    assert data.kinds() == ["error"]
    shop.amount_test(meta={"notify": "finance"})
    shop.run("--select", "other")
    assert data.kinds() == ["recovery"]
