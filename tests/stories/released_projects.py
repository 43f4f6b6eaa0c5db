"""The project that wrote the released states of tests whose rows are not records."""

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
