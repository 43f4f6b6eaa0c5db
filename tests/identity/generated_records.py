"""Generates tests of records: a way to find the bad orders, passed through some layers, then a way to report them.

    finder    from orders o where o.amount < 0
    layer     with step_0 as (select o.* from orders o where o.amount < 0)
    reporter  select o.id from step_0 o order by o.id limit 3

Which orders are truly bad is worked out in Python, from the finder's `is_bad`. Nothing here reads the product.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.identity.generated_case import Case, Change, Expect, good_order


@dataclass(frozen=True)
class Finder:
    """`source` has the alias `o`. `breaks` makes an order bad, and `worse` makes a bad one far worse or bad anew."""

    condition: str
    is_bad: Callable
    breaks: dict
    worse: tuple = ()
    source: str = "{orders} o"
    usual: bool = False
    # Whether an order is bad by itself, whatever the other orders hold.
    alone: bool = field(default=True, kw_only=True)


def _negative(condition, source="{orders} o", **options):
    return Finder(condition, lambda o, _: o["amount"] < 0, {"amount": -5}, ({"amount": -5000},), source, **options)


def _orphan(condition, source="{orders} o", **options):
    worse = ({"customer_id": 77777},)
    return Finder(condition, lambda o, _: o["customer_id"] > 4, {"customer_id": 9}, worse, source, **options)


def _unpaid(condition, source="{orders} o", **options):
    worse = ({"paid": 900_000}, {"paid": 21})
    return Finder(condition, lambda o, _: o["paid"] != 20, {"paid": 19}, worse, source, **options)


def _either(condition, source="{orders} o", **options):
    def is_bad(order, _):
        return order["amount"] < 0 or order["status"] is None

    worse = ({"amount": -5000}, {"status": None}, {"amount": 20, "status": None})
    return Finder(condition, is_bad, {"amount": -5}, worse, source, **options)


def _lost(condition, source="{orders} o", **options):
    return Finder(
        condition, lambda o, _: o["status"] != "open", {"status": "lost"}, ({"status": "x"},), source, **options
    )


def _repeated(condition, source="{orders} o", **options):
    def is_bad(order, orders):
        return sum(other["code"] == order["code"] for other in orders) > 1

    return Finder(condition, is_bad, {"code": "same"}, (), source, alone=False, **options)


_BOTH = "(select * from {orders} where amount < 0 %s select * from {orders} where status is null) o"
FINDERS = {
    "comparison": _negative("o.amount < 0", usual=True),
    "not between": _negative("o.amount not between 0 and 100", usual=True),
    "negated": _negative("not (o.amount >= 0)", usual=True),
    "case": _negative("case when o.amount < 0 then 1 else 0 end = 1"),
    "flag column": _negative("not o.ok", "(select *, amount >= 0 as ok from {orders}) o", usual=True),
    "is false": _negative("(o.amount >= 0) is not true"),
    "coalesce": _negative("coalesce(o.amount, -1) < 0 and o.note <> 'test'", usual=True),
    "own id in a subquery": _negative("o.id in (select id from {orders} where amount < 0)"),
    "self join": _negative("b.amount < 0", "{orders} o join {orders} b on b.id = o.id"),
    "exists": _negative("exists (select 1 from {orders} b where b.id = o.id and b.amount < 0)"),
    "except the good": _negative("", "(select * from {orders} except select * from {orders} where amount >= 0) o"),
    "intersect": _negative("", "(select * from {orders} intersect select * from {orders} where amount < 0) o"),
    "lateral": _negative("x.debt > 0", "{orders} o, lateral (select -o.amount as debt) x"),
    "join": _negative("o.amount < c.floor", "{orders} o join main.customers c on c.id = o.customer_id", usual=True),
    "rule in the join": _negative(
        "", "{orders} o join main.customers c on c.id = o.customer_id and o.amount < c.floor"
    ),
    "join that fans out": _negative("o.amount < 0", "{orders} o join main.visits v on v.customer_id = o.customer_id"),
    "scalar subquery": _negative("o.amount < (select max(floor) from main.customers)"),
    "null": Finder("o.status is null", lambda o, _: o["status"] is None, {"status": None}, usual=True),
    "not in a list": _lost("o.status not in ('open', 'paid')", usual=True),
    "pattern": _lost("o.status not like 'op%'", usual=True),
    "two columns": _unpaid("o.paid <> o.amount", usual=True),
    "absolute difference": Finder(
        "abs(o.paid - o.amount) > 0.5", lambda o, _: o["paid"] != 20, {"paid": 19}, ({"paid": 900_000},), usual=True
    ),
    "is distinct from": _unpaid("o.paid is distinct from o.amount"),
    "or": _either("(o.amount < 0 or o.status is null)", usual=True),
    "not and": _either("not (o.amount >= 0 and o.status is not null)", usual=True),
    "case of rules": _either("case when o.amount < 0 then 'a' when o.status is null then 'b' end is not null"),
    "union all": _either("", _BOTH % "union all", usual=True),
    "union": _either("", _BOTH % "union"),
    "left join": _orphan("c.id is null", "{orders} o left join main.customers c on c.id = o.customer_id", usual=True),
    "right join": _orphan("c.id is null", "main.customers c right join {orders} o on c.id = o.customer_id"),
    "full join": _orphan("c.id is null", "{orders} o full join main.customers c on c.id = o.customer_id", usual=True),
    "anti join": _orphan("", "{orders} o anti join main.customers c on c.id = o.customer_id"),
    "not exists": _orphan("not exists (select 1 from main.customers c where c.id = o.customer_id)", usual=True),
    "not in a subquery": _orphan("o.customer_id not in (select id from main.customers)", usual=True),
    "in an except": _orphan("o.customer_id in (select customer_id from {orders} except select id from main.customers)"),
    "repeated, by subquery": _repeated("o.code in (select code from {orders} group by 1 having count(*) > 1)"),
    "repeated, by window": _repeated("o.n > 1", "(select *, count(*) over (partition by code) as n from {orders}) o"),
    "repeated, by self join": _repeated("", "{orders} o join {orders} b on b.code = o.code and b.id <> o.id"),
}

# FOUND stands for `from … where …`, AND adds a condition to it, and BAD is the bad orders as a subquery.
KEEP_EVERY_ORDER = {
    "all columns": "select o.* FOUND",
    "named columns": "select o.id, o.customer_id, o.amount, o.status, o.code, o.note FOUND",
}
LAYERS = {
    **KEEP_EVERY_ORDER,
    "distinct rows": "select distinct o.* FOUND",
    "ordered": "select o.* FOUND order by o.amount",
    "limit": "select o.* FOUND order by o.id limit 3",
    "limit without order": "select o.* FOUND limit 3",
    "fetch first": "select o.* FOUND order by o.id desc fetch first 3 rows only",
    "percent": "select o.* FOUND order by o.id limit 50%",
    "offset": "select o.* FOUND order by o.id offset 2",
    "limit and offset": "select o.* FOUND order by o.id limit 2 offset 1",
    "sample": "select * from BAD o using sample reservoir(3 rows) repeatable (1)",
    "tablesample": "select * from BAD o tablesample reservoir(3 rows) repeatable (1)",
    "distinct on": "select distinct on (o.customer_id) o.* FOUND order by o.customer_id, o.id",
    "qualify": "select o.* FOUND qualify row_number() over (partition by o.customer_id order by o.id) = 1",
    "top by rank": "select o.* FOUND qualify rank() over (order by o.id) <= 3",
    "numbered": "select * from (select o.*, row_number() over (order by o.id) as place FOUND) o where place <= 3",
    "first by window": "select o.* FOUND qualify o.id = min(o.id) over (partition by o.customer_id)",
    "first by lag": "select o.* FOUND qualify lag(o.id) over (order by o.id) is null",
    "first by subquery": "select o.* FOUND AND o.id = (select min(id) from BAD x)",
    "first of each by subquery": "select o.* FOUND AND o.id in (select min(id) from BAD x group by customer_id)",
    "first by limit": "select o.* FOUND AND o.id in (select id from BAD x order by id limit 2)",
    "first by not exists": "select o.* FOUND AND not exists (select 1 from BAD x where x.id < o.id)",
    "first by counting": "select o.* FOUND AND (select count(*) from BAD x where x.id < o.id) < 2",
    "first by all": "select o.* FOUND AND o.id <= all (select id from BAD x)",
    "first by join": "select o.* from BAD o join (select min(id) as first_id from BAD x) m on m.first_id = o.id",
    "first by left join": "select o.* from BAD o left join BAD x on x.id < o.id where x.id is null",
    "first by except": "select * from BAD o except select o.* from BAD o join BAD x on x.id < o.id",
    "first by lateral": (
        "select o.* from (select distinct customer_id from {orders}) k, "
        "lateral (select * from BAD x where x.customer_id = k.customer_id order by x.id limit 1) o"
    ),
}
USUAL_REPORTERS = {
    **KEEP_EVERY_ORDER,
    "key": "select o.id FOUND",
    "renamed key": "select o.id as order_id, o.amount as value FOUND",
    "value": "select o.amount FOUND",
    "count": "select count(*) as n FOUND having count(*) > 0",
    "count, then filter": "select * from (select count(*) as n FOUND) t where n > 0",
    "count by group": "select o.customer_id, count(*) as n FOUND group by o.customer_id",
    "groups with any": "select o.customer_id FOUND group by 1 having count(*) > 0",
    "labelled union": "select o.id, 'a' as why FOUND union all select id, 'b' from {orders} where note is null",
}
REPORTERS = {
    **LAYERS,
    **USUAL_REPORTERS,
    "constant": "select 1 as one FOUND",
    "one constant": "select 1 as one FOUND limit 1",
    "distinct constant": "select distinct 'bad' as verdict FOUND",
    "another column as id": "select o.customer_id as id FOUND",
    "key made coarse": "select o.id // 1000 as id FOUND",
    "key made coarse, distinct": "select distinct o.id // 1000 as id FOUND",
    "distinct value": "select distinct o.customer_id FOUND",
    "group without a count": "select o.customer_id FOUND group by o.customer_id",
    "group by all": "select o.customer_id, o.status FOUND group by all",
    "rollup": "select o.customer_id FOUND group by rollup (o.customer_id)",
    "example of each group": "select o.customer_id, min(o.id) as id FOUND group by 1",
    "largest groups": "select o.customer_id, count(*) as n FOUND group by 1 order by n desc, 1 limit 1",
    "list of ids": "select list(o.id order by o.id)[1:2] as ids FOUND having count(*) > 0",
    "one example": "select min(o.id) as id FOUND having min(o.id) is not null",
    "count of groups": "select count(distinct o.customer_id) as n FOUND having count(distinct o.customer_id) > 0",
    "count of a limit": "select count(*) as n from (select o.id FOUND limit 3) t having count(*) > 0",
    "capped count": "select * from (select least(count(*), 3) as n FOUND) t where n > 0",
    "count as a verdict": "select * from (select case when count(*) > 0 then 'bad' end as v FOUND) t where v = 'bad'",
    "count in a subquery": "select 'bad' as verdict where (select count(*) FOUND) > 0",
    "exists": "select 'bad' as verdict where exists (select 1 FOUND)",
    "their parents": "select k.id from main.regions k where exists (select 1 FOUND)",
    "their groups": "select distinct customer_id from {orders} where customer_id in (select o.customer_id FOUND)",
    "with a total": "select o.id, count(*) over () as total FOUND",
    "with a row number": "select row_number() over (order by o.id) as id FOUND",
    "with the time": "select o.id, now() as checked_at FOUND",
    "union of values": "select o.customer_id FOUND union select id from main.customers where floor is null",
    "union, then limit": "select o.id FOUND union all select id from {orders} where note is null order by 1 limit 3",
    "limit, then union": "(select o.id FOUND order by 1 limit 3) union all select id from {orders} where note is null",
    "except of values": "select o.customer_id FOUND except select id from main.customers where floor is null",
    "intersect of values": "select customer_id from {orders} intersect select o.customer_id FOUND",
}


def record_case(chance, table, finder=None, reporter=None, layers=None):
    """The parts that are not named are drawn."""
    finder, reporter = finder or chance.choice(list(FINDERS)), reporter or chance.choice(list(REPORTERS))
    if layers is None:
        choices = list(chance.choice([KEEP_EVERY_ORDER, KEEP_EVERY_ORDER, LAYERS]))
        layers = chance.choices(choices, k=chance.choice([0, 0, 1, 1, 2]))
    rule, steps = FINDERS[finder], []
    source, condition = rule.source, rule.condition
    for layer in layers:
        select = _filled(LAYERS[layer], source, condition)
        if chance.random() < 0.7:
            steps.append(f"step_{len(steps)} as ({select})")
            source, condition = f"step_{len(steps) - 1} o", ""
        else:
            source, condition = f"({select}) o", ""
    sql = f"with {', '.join(steps)} " * bool(steps) + _filled(REPORTERS[reporter], source, condition)
    usual = rule.usual and reporter in USUAL_REPORTERS and set(layers) <= set(KEEP_EVERY_ORDER)

    # Two customers have several bad orders each, so that one can hide behind another.
    orders = [good_order(10 * n, customer_id=n % 2 + 1 if n <= 10 else n % 2 + 3) for n in range(1, 15)]
    for order in chance.sample(orders[:10], 6):
        order.update(rule.breaks)
    name = " > ".join([finder, *layers, reporter])
    return Case(name, sql, table, orders, tuple(_changes(chance, rule, orders, table, usual)), usual)


def _filled(template, source, condition):
    found = f"from {source}" + f" where {condition}" * bool(condition)
    template = template.replace("FOUND AND", "FOUND and" if condition else "FOUND where")
    return template.replace("BAD", "(select o.* FOUND)").replace("FOUND", found)


def bad_ids(rule, orders):
    return {order["id"] for order in orders if rule.is_bad(order, orders)}


def _changes(chance, rule, orders, table, usual):
    known = bad_ids(rule, orders)
    bad = [order for order in orders if order["id"] in known]
    model, victim = chance.choice(bad), chance.choice([order for order in orders if order["id"] not in known])

    def having(*edited):
        return list({order["id"]: order for order in (*orders, *edited)}.values())

    def mended(order):
        return order | {name: good_order(order["id"])[name] for name in rule.breaks}

    grown = {
        "a bad order is copied to the end": having(model | {"id": 999}),
        "a bad order is copied to the start": having(model | {"id": 1}),
        "a bad order is copied to the middle": having(model | {"id": 75}),
        "a good order breaks": having(victim | rule.breaks),
    }
    for name, after in grown.items():
        assert bad_ids(rule, after) > known
        yield Change(name, after, Expect.REPORTED)
    for new_id in (model["id"] + 1, 999):
        after = having(mended(model), model | {"id": new_id})
        assert bad_ids(rule, after) == known - {model["id"]} | {new_id}
        yield Change(f"one is mended, and order {new_id} is like it", after, Expect.REPORTED_IF_EXACT)
    for values in rule.worse:
        after = having(model | values)
        assert bad_ids(rule, after) == known
        yield Change(f"a known order gets {values}", after, Expect.REPORTED_IF_EXACT)
    if usual and table == "keyed" and rule.alone:
        after = having(*(order | {"code": "edited"} for order in bad), mended(model), good_order(500))
        yield Change("one is mended, a good one arrives, and another column is edited", after, Expect.QUIET)
