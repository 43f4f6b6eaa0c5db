"""Tables in which a bad order is bad in every way, so that one change of data serves tests of every shape."""

from dataclasses import dataclass

KEYS = {
    "orders": ("id",),
    "customers": ("id",),
    "lines": ("order_id", "place"),
    "people": ("email",),
    "events": (),  # the orders again, without a key
    "notes": (),
    "shipped": (),  # the good orders only
}
PERSONAL = {"people": ("email", "salary")}


@dataclass(frozen=True)
class State:
    orders: int
    bad: tuple[int, ...]
    # How far out the bad orders' numbers are.
    depth: int = 5
    # The day in January 2020 of the newest order.
    last_day: int = 20


BASE = State(100, (4, 6, 8))
HEALTHY = State(120, (4, 6, 8))
BETTER = State(100, (4, 6), depth=4, last_day=21)
SWAPPED = State(100, (10, 12, 14))
WORSE = State(90, (4, 6, 8, 10, 12), depth=9, last_day=19)


def load(state):
    """SQL that DuckDB and Postgres both take. The rows come in another order for each state."""
    is_bad = f"n in ({', '.join(map(str, state.bad)) or 'null'})"
    tables = {
        "orders": f"""
            select
                cast(n as integer) as id,
                case when {is_bad} then 999 else n % 5 + 1 end as customer_id,
                case when {is_bad} then 'lost' when n % 3 = 0 then 'open' else 'paid' end as status,
                case when n % 2 = 0 then 'north' else 'south' end as region,
                cast(case when {is_bad} then -{state.depth} else 10 end as numeric(10, 2)) as amount,
                case when {is_bad} then n + {state.depth} * cast(0.1 as float8) else 0 end as loss,
                case when {is_bad} then null else 'note ' || n end as note,
                case when {is_bad} then 'twice' else 'code ' || n end as code,
                timestamp '2020-01-{state.last_day}' as placed_at
            from generate_series(0, {state.orders}) as numbers (n) where n > 0
            order by (n * {state.orders + state.depth}) % 7, n""",
        "customers": "select n as id, 'customer ' || n as name from generate_series(1, 5) as numbers (n)",
        "lines": """
            select id as order_id, place, case when status = 'lost' then 0 else 5 end as price
            from orders, (values (1), (2)) as places (place)""",
        "people": "select 'p' || id || '@example.com' as email, amount * 1111 as salary, note from orders",
        "events": "select * from orders",
        "notes": "select id, note from orders",
        "shipped": "select * from orders where status != 'lost'",
    }
    return "; ".join(f"drop table if exists {name}; create table {name} as {sql}" for name, sql in tables.items())
