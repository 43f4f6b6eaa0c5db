"""More tables that go bad with the shop's orders, for the generics that need data of a special kind."""

from datetime import datetime, timezone

from tests.evidence import shop_data

KEYS = shop_data.KEYS | {"facts": ("id",), "days": ("day",), "halves": (), "extra": (), "lacking": (), "shifting": ()}
EVER_BAD = (4, 6, 8, 10, 12, 14)
TODAY = datetime.now(timezone.utc).date()


def load(state):
    bad, is_worse = ", ".join(map(str, state.bad)) or "0", state.depth > shop_data.BASE.depth
    tables = {
        "facts": f"""
            select
                id,
                id + id % 2 as pair,
                case when id in ({bad}) then '' else 'text' end as words,
                case when id in ({bad}) then id end as stray,
                case when id in ({bad}) then 1 else 0 end as flag,
                case when id in ({bad}) then id - 1 else id end as twin,
                case when id + id % 2 not in ({bad}) then 1 end as in_pair,
                case when id in ({bad}) then 0 else id end as rising,
                case when id in ({bad}) then 0 else -id end as falling,
                id + (select count(*) from orders b where b.id <= o.id and b.id in ({bad})) as step,
                id * 10 as low,
                id * 10 + case when id in ({bad}) then 15 else 5 end as high,
                case when id in ({bad}) then 'WORD ' || (id - 1) else 'word ' || id end as cased,
                case when id in ({bad}) then {state.depth} * 100 else id % 2 end as spike,
                date '2020-01-01' + case when id in ({bad}) then 1 else id end as day,
                '{"worse" if is_worse else "bad"}' as favourite,
                1 as one,
                0 as zero
            from orders o""",
        "days": f"""
            select
                date '{TODAY}' - cast(n as integer) as day,
                100 + n % 3 + case when n in (select id * 10 from orders where id in ({bad}))
                    then {state.depth} * 1000 else 0 end as sales
            from generate_series(1, {state.orders * 2}) as numbers (n)""",
        "halves": "select id from shipped where id % 2 = 0",
        "extra": "select 1 as id" + "".join(f", 1 as c{each}" for each in state.bad),
        "lacking": "select 1 as id" + "".join(f", 1 as c{each}" for each in EVER_BAD if each not in state.bad),
        "shifting": "select 1 as id, " + ("true as kind" if is_worse else "cast('x' as text) as kind, 1 as late"),
    }
    made = (f"drop table if exists {name}; create table {name} as {sql}" for name, sql in tables.items())
    return "; ".join((shop_data.load(state), *made))
