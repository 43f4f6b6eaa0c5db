"""The project that wrote the released states of tests whose rows are not records."""

import yaml

from tests.support.shop import AMOUNT

TOO_FEW = "select count(*) >= 1000 as expression from {{ ref('orders') }} having not (count(*) >= 1000)"
ACCEPTED = ("known_region", "too_few")
TOLD = (AMOUNT, "cheap", "in_regions")


def with_shapes(shop, aws, monkeypatch):
    """Orders 1 to 3 are bad in every way. The rows of ACCEPTED were accepted, and those of TOLD were alerted."""
    inbox = aws.inbox(name="released-shapes")
    monkeypatch.setenv("SNS_TOPIC_FINANCE", inbox.arn)
    shop.config(fallback="finance")
    shop.columns(
        amount=["not_null"],
        region=[
            {"accepted_values": {"name": "known_region", "arguments": {"values": ["north"]}}},
            {"relationships": {"name": "in_regions", "arguments": {"to": "ref('regions')", "field": "name"}}},
        ],
    )
    shop.write("models/regions.sql", "select 'north' as name")
    shop.warehouse.sql("create table regions as select 'north' as name")
    shop.singular("too_few", TOO_FEW)
    shop.singular("cheap", "select count(*) as n from {{ ref('orders') }} having sum(amount) < 50")
    shop.failing(1, 2, 3)
    return inbox


NO_AMOUNT = "from {{ ref('orders') }} where amount is null"
# Their rows get another key, other gaps or no guarantee in format 3.
FORMS = {
    "first_two": f"select * {NO_AMOUNT} order by id limit 2",
    "how_many": f"select count(*) as n {NO_AMOUNT} having count(*) > 0",
    "running": f"select id {NO_AMOUNT} qualify sum(id) over (order by id) < 4",
    "recent": f"select id {NO_AMOUNT} and placed >= date '{{{{ var('ds', '2026-01-01') }}}}'",
    "by_phone": "select 1 as found from {{ ref('people') }} where pay < 0",
    "same_name": "select name, count(*) as n_records from {{ ref('people') }} group by name having count(*) > 1",
    "top_pay": "select 1 as found from {{ ref('people') }} having min(pay) < 0",
}


def with_forms(shop, aws, monkeypatch):
    """Each of FORMS was accepted, and its copy `told_…` was alerted. Orders 1 to 3 and two people are bad."""
    inbox = aws.inbox(name="released-forms")
    inbox.read()  # two stories share it, since a memory is found by its topic's address
    monkeypatch.setenv("SNS_TOPIC_FINANCE", inbox.arn)
    shop.config(fallback="finance")
    shop.columns()
    personal = [{"name": name, "config": {"meta": {"pii": True}}} for name in ("phone", "name", "pay")]
    shop.write("models/people.sql", "select 1 as phone")
    people = {"name": "people", "config": {"meta": {"primary_key": "phone"}}, "columns": personal}
    shop.write("models/people.yml", {"models": [people]})
    for name, sql in FORMS.items():
        shop.singular(name, sql), shop.singular(f"told_{name}", sql)
    shop.failing(1, 2, 3)
    shop.warehouse.sql(
        "alter table orders add placed date; update orders set placed = date '2026-01-01' + id; create table people as "
        "from (values ('555-0101', 'Ann Lee', -7), ('555-0102', 'Ann Lee', -9), ('555-0103', 'Bo', 5)) "
        "t (phone, name, pay)"
    )
    return inbox


def with_every_dataset(shop, aws, monkeypatch):
    """The project of `with_forms` once `people` was renamed from `staff`, with its orders grouped by region."""
    inbox = with_forms(shop, aws, monkeypatch)
    shop.config(fallback="finance", groupings={"region": {"column": "region"}})
    people = yaml.safe_load((shop.root / "models/people.yml").read_text())
    people["models"][0]["config"]["meta"]["renamed_from"] = "staff"
    shop.write("models/people.yml", people)
    return inbox
