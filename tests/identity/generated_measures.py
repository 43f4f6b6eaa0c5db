"""Generates tests of a number: an aggregate, a bound that it must keep, a grouping, and a way to write the check.

    select customer_id from orders group by customer_id having not (sum(amount) between 300 and 400)

How far each group is from passing is worked out in Python. Nothing here reads the product.
"""

from fractions import Fraction

from tests.identity.generated_case import Case, Change, Expect, good_order


def _amounts(orders):
    return [order["amount"] for order in orders]


AGGREGATES = {
    "count(*)": len,
    "count(status)": lambda orders: sum(order["status"] is not None for order in orders),
    "count(distinct code)": lambda orders: len({order["code"] for order in orders}),
    "sum(amount)": lambda orders: sum(_amounts(orders)),
    "avg(amount)": lambda orders: Fraction(sum(_amounts(orders)), len(orders)),
    "max(amount)": lambda orders: max(_amounts(orders)),
    "min(amount)": lambda orders: min(_amounts(orders)),
    "max(amount) - min(amount)": lambda orders: max(_amounts(orders)) - min(_amounts(orders)),
    "sum(amount) - sum(paid)": lambda orders: sum(order["amount"] - order["paid"] for order in orders),
    "sum(case when status is null then 1 else 0 end)": lambda orders: sum(not order["status"] for order in orders),
    "count(*) filter (where amount > 15)": lambda orders: sum(amount > 15 for amount in _amounts(orders)),
    "100.0 * count(status) / count(*)": lambda orders: Fraction(
        100 * sum(bool(o["status"]) for o in orders), len(orders)
    ),
}
# When the number M fails against the bound B, and the range (low, high) in which it passes, relative to B.
RULES = {
    "M > B": (None, 0),
    "M < B": (0, None),
    "B > M": (0, None),
    "not (M <= B)": (None, 0),
    "M - B > 0": (None, 0),
    "M != B": (0, 0),
    "M is distinct from B": (0, 0),
    "M not between B and B + 1": (0, 1),
    "(M < B or M > B + 1)": (0, 1),
    "not (M >= B and M <= B + 1)": (0, 1),
    "abs(M - B) > 1": (-1, 1),
}
# KEY is the grouping column with its comma, and GROUP its `group by`. Both are empty for the whole table.
_TOTALS = "(select KEY AGG as m from {orders} GROUP)"
USUAL_STYLES = {
    "having": "select KEY AGG as m from {orders} GROUP having RULE(AGG)",
    "having, without the number": "select KEY 'bad' as verdict from {orders} GROUP having RULE(AGG)",
    "filter": f"with totals as {_TOTALS} select * from totals where RULE(m)",
    "verdict column": "select * from (select KEY not (RULE(AGG)) as ok from {orders} GROUP) t where ok = false",
    "bound in a table": f"select t.* from {_TOTALS} t "
    "cross join (select max(floor) + BOUND as b from main.customers) x where RULE(m, b)",
    "union of checks": f"select KEY m, 'a' as why from {_TOTALS} t where RULE(m) "
    f"union all select KEY m, 'b' from {_TOTALS} t where m is null",
}
STYLES = {
    **USUAL_STYLES,
    "case": "select * from (select KEY case when RULE(AGG) then 'bad' else 'ok' end as v from {orders} GROUP) t "
    "where v = 'bad'",
    "bound in a subquery": f"select * from {_TOTALS} t where RULE(m, (select max(floor) + BOUND from main.customers))",
    "limit": f"select * from {_TOTALS} t where RULE(m) order by all limit 1",
    "distinct verdict": f"select distinct 'bad' as verdict from {_TOTALS} t where RULE(m)",
    "count of groups": f"select count(*) as n from {_TOTALS} t where RULE(m) having count(*) > 0",
    "exists": f"select 'bad' as verdict where exists (select 1 from {_TOTALS} t where RULE(m))",
    "first group": f"select * from {_TOTALS} t where RULE(m) qualify row_number() over (order by KEY m) = 1",
    "except the good": f"select KEY 1 as one from {_TOTALS} t except select KEY 1 from {_TOTALS} t where not (RULE(m))",
}


def measure_case(chance, table, style=None):
    """The bound is set just past the first customer's number, or the table's, so that the test fails."""
    aggregate, rule = chance.choice(list(AGGREGATES)), chance.choice(list(RULES))
    style, grouped = style or chance.choice(list(STYLES)), chance.random() < 0.5
    orders = [_any_order(chance, n, n % 3 + 1) for n in range(1, 16)]

    def numbers(orders):
        groups = {}
        for order in orders:
            groups.setdefault(order["customer_id"] if grouped else 1, []).append(order)
        return {group: AGGREGATES[aggregate](members) for group, members in groups.items()}

    low, high = RULES[rule]
    too_low = high is None or (low is not None and chance.random() < 0.5)
    bound = int(numbers(orders)[1]) + (3 if too_low else -3)

    def gaps(orders):
        """How far each group is under its range, and over it."""
        found = {}
        for group, number in numbers(orders).items():
            found[group, "under"] = 0 if low is None else max(bound + low - number, 0)
            found[group, "over"] = 0 if high is None else max(number - bound - high, 0)
        return found

    changes, accepted = [], gaps(orders)
    for _ in range(40):
        name, after = _any_edit(chance, orders)
        if len(changes) < 4 and any(gap > accepted.get(side, 0) for side, gap in gaps(after).items()):
            changes.append(Change(f"{name}: {numbers(orders)} becomes {numbers(after)}", after, Expect.REPORTED))

    sql = STYLES[style]
    for call, number, against in (
        ("RULE(AGG)", "(AGG)", "(BOUND)"),
        ("RULE(m)", "m", "(BOUND)"),
        ("RULE(m, b)", "m", "b"),
        (
            "RULE(m, (select max(floor) + BOUND from main.customers))",
            "m",
            "(select max(floor) + BOUND from main.customers)",
        ),
    ):
        sql = sql.replace(call, rule.replace("B", against).replace("M", number))
    for word, text in {"AGG": aggregate, "BOUND": str(bound), "KEY": "customer_id," * grouped}.items():
        sql = sql.replace(word, text)
    sql = sql.replace("GROUP", "group by customer_id" * grouped)
    return Case(f"{aggregate} > {rule} > {style}", sql, table, orders, tuple(changes), style in USUAL_STYLES)


def _any_order(chance, order_id, customer_id):
    status = chance.choice(["open", "open", None])
    return good_order(order_id, customer_id=customer_id, amount=chance.randint(10, 20), status=status)


def _any_edit(chance, orders):
    edited = chance.sample(orders, chance.choice([1, 1, 4, 12]))
    kept = [order for order in orders if order not in edited]
    values = chance.choice(
        [{"amount": chance.choice([-50, 9, 21, 400])}, {"status": None}, {"status": "open"}, {"code": "same"}]
    )
    arrived = [_any_order(chance, 100 + n, chance.randint(1, 4)) for n in range(len(edited))]
    return chance.choice(
        [
            (f"{len(edited)} orders go", kept),
            (f"{len(edited)} orders arrive", orders + arrived),
            (f"{len(edited)} orders get {values}", kept + [order | values for order in edited]),
        ]
    )
