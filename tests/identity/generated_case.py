"""A generated test with its data, and the changes to that data whose right outcome is known."""

from dataclasses import dataclass
from enum import Enum

# How the project describes `orders`. `file` is read through a table function, so dbt knows nothing of it.
KEYS = {"keyed": ("id",), "keyless": (), "key not unique": ("customer_id",), "file": ()}
COLUMNS = "id int, customer_id int, amount int, paid int, status text, code text, note text"
OTHER_TABLES = """
    create or replace table customers as select range::int as id, 0 as floor from range(1, 5);
    create or replace table visits as select range::int % 4 + 1 as customer_id, range::int as n from range(8);
    create or replace table regions as select 1 as id;
"""


class Expect(Enum):
    QUIET = "quiet"
    REPORTED = "reported"
    REPORTED_IF_EXACT = "reported if exact"


@dataclass(frozen=True)
class Change:
    name: str
    orders: list
    expect: Expect


@dataclass(frozen=True)
class Case:
    """`usual` is set for the common shapes of hand-written tests, which must have a guarantee."""

    name: str
    sql: str
    table: str
    orders: list
    changes: tuple
    usual: bool = False


def good_order(order_id, **values):
    usual = {"customer_id": 1, "amount": 20, "paid": 20, "status": "open", "code": f"c{order_id}", "note": "n"}
    return {"id": order_id, **usual, **values}


def load_sql(orders):
    def literal(value):
        return "null" if value is None else repr(value)

    rows = ", ".join(f"({', '.join(map(literal, order.values()))})" for order in orders)
    return f"create or replace table orders ({COLUMNS}); insert into orders values {rows};"
