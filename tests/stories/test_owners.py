"""Groupings, `notify_by` and held-back models with real dbt, with the messages read back from SNS."""

import shlex

import pytest

REGION = {
    "column": "region",
    "lookup": {"model": "stores", "match": {"store_id": "id"}},
    "notify": {"N": "north", "S": "south"},
}


@pytest.fixture
def inboxes(aws, monkeypatch):
    made = {name: aws.inbox() for name in ("north", "south", "data")}
    for name, inbox in made.items():
        monkeypatch.setenv(f"SNS_TOPIC_{name.upper()}", inbox.arn)
    return made


def with_stores(shop, region=REGION, stores=None):
    shop.warehouse.sql(
        'drop table orders; create table orders (id integer, amount integer, "Store_Id" integer, sku text);'
        "create table stores (id integer, region text); insert into stores values (1, 'N'), (2, 'S'), (3, 'W');"
        "insert into orders values (1, -11, 1, 'a'), (2, -22, 2, 'b'), (3, -33, 3, 'b'), (4, 4, 1, 'a')"
    )
    shop.write("models/stores.sql", stores or "select 1 as id, 'N' as region")
    shop.columns(meta={"primary_key": "id", "notify_by": "region"}, sku=["unique"])
    shop.singular("amount_is_positive", "select id from {{ ref('orders') }} where amount < 0")
    shop.config(fallback="data", groupings={"region": region})


def test_each_team_hears_of_its_own_rows_and_its_command_accepts_only_those(each_shop, inboxes):
    shop = each_shop
    with_stores(shop)
    run = shop.run()
    assert (run.exit_code, run.problems, run.rows("amount_is_positive")) == (1, [], {"new": 3})
    north, south, data = (inbox.text() for inbox in inboxes.values())
    assert all(each in north for each in ("For:   region N", "id=1, amount=-11", "sku=a"))
    assert "id=2, amount=-22" in south
    assert all(each in data for each in ("id=3, amount=-33", "sku=b"))  # its copies are in two regions
    assert not any(each in north for each in ("id=2", "id=3", "sku=b"))
    assert "-11" not in run.output + str(run.json["notifications"]).replace(run.json["run_id"], "")

    explained = shop.run("explain", "amount_is_positive", "--key", "id=2").output
    assert ("south was told of it" in explained, "north was told" in explained) == (True, False)

    (command,) = [line for line in north.splitlines() if "known accept" in line]
    assert shop.run(*shlex.split(command.replace("WHY", "Later --until 9d"))[1:], env=None).exit_code == 0
    after = shop.run()
    assert (shop.known_ids("amount_is_positive"), after.rows("unique_orders_sku")) == ({1}, {"new": 1, "known": 1})
    assert "accepted, not fixed" in inboxes["north"].text()
    assert inboxes["south"].read() == inboxes["data"].read() == []
    ending = [shop.run("known", "list", "--expiring", days).json["snapshots"] for days in ("8d", "9d")]
    assert [[each["ends"][0]["keys"] for each in listed] for listed in ending] == [[], [1, 1]]


def test_rows_that_lack_the_groupings_column_go_to_the_usual_topic(shop, inboxes):
    with_stores(shop)
    shop.singular(
        "has_sales", "select count(*) as n from {{ ref('orders') }} having count(*) < 9", meta={"notify_by": "region"}
    )
    assert shop.run("--select", "has_sales").notices == ["grouping_not_applied"]
    assert [len(inbox.read()) for inbox in inboxes.values()] == [0, 0, 1]


def test_routes_shows_it_and_validate_finds_what_is_wrong(shop, inboxes, monkeypatch):
    with_stores(shop)
    routes = shop.run("routes")
    assert {each["notify_by"] for each in routes.json["routes"]} == {"region"}
    assert [(each["value"], each["topics"][0]["topic"]) for each in routes.json["groupings"]] == [
        ("N", "north"),
        ("S", "south"),
    ]

    shop.write(
        "models/stores.yml",
        {"models": [{"name": "stores", "columns": [{"name": "region", "config": {"tags": ["pii"]}}]}]},
    )
    lost = {"column": "name", "lookup": {"model": "store", "match": {"store_id": "id"}}}
    shop.config(fallback="data", groupings={"region": REGION, "store": lost})
    monkeypatch.delenv("SNS_TOPIC_SOUTH")
    checked = shop.run("validate")
    assert (checked.exit_code, checked.problems) == (2, ["invalid_grouping", "invalid_grouping", "unresolved_topic"])
    assert all(each in checked.output for each in ("stores.region is personal", "Did you mean 'stores'?"))


def test_a_look_up_that_would_copy_a_personal_column_is_refused(shop, inboxes):
    with_stores(shop, {**REGION, "column": "id"})
    shop.columns(meta={"primary_key": "id", "notify_by": "region"}, store_id={"config": {"tags": ["pii"]}})
    assert "is personal" in shop.run().message("invalid_grouping")


def test_a_column_that_is_personal_under_another_name_is_refused_too(shop, inboxes):
    with_stores(shop, stores="select id, manager as region from {{ ref('staff') }}")
    shop.write("models/staff.sql", "select 1 as id, 'Ann' as manager")
    shop.write(
        "models/staff.yml",
        {"models": [{"name": "staff", "columns": [{"name": "manager", "config": {"tags": ["pii"]}}]}]},
    )
    run = shop.run()
    assert "stores.region is personal" in run.message("invalid_grouping")
    assert (run.test("amount_is_positive")["topics"], inboxes["north"].read()) == (["data"], [])


def test_the_team_of_a_held_model_is_told_once_and_again_when_it_is_built(shop, inboxes):
    def build(amount):
        return shop.run("build", "--vars", f"amount: '{amount}'")

    shop.write("models/orders.sql", "select 1 as id, cast({{ var('amount') }} as integer) as amount")
    shop.columns(meta={"primary_key": "id", "notify": "north"}, amount=["not_null"])
    for name, team in (("revenue", "south"), ("margin", "south"), ("totals", "north")):
        shop.write(
            f"models/{name}.sql", f"{{{{ config(meta={{'notify': '{team}'}}) }}}} select * from {{{{ ref('orders') }}}}"
        )
    shop.config(fallback="data", remind_after="1s")
    build("null")
    told, cause = inboxes["south"].text(), inboxes["north"].text()
    assert "2 tables not refreshed" in told
    assert "Table: margin, revenue\nCause: The check not_null_orders_amount fails on orders (team north)." in told
    assert "Not refreshed because of this: margin, revenue, totals." in cause
    assert "NOT REFRESHED" not in cause
    build("null")
    assert inboxes["south"].read() == []
    build("1")
    build("1")
    assert "2 tables refreshed again" in inboxes["south"].text()
