"""Each guarantee holds through the real run and `known accept`, on generated SQL and data.

| Guarantee | Must be reported                                                  | Accepted for good |
| exact     | Any other bad record, and a known one whose watched values worsen | Yes               |
| counted   | More bad records, or a worse measure                              | Yes               |
| none      | Nothing                                                           | No                |

With a guarantee, the same data is quiet in any order. `make test-guarantees` tries many more cases than `make test`.
"""

import os
import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import cycle

import duckdb
import pytest

from runner.commands.known.views import list_snapshots
from runner.errors import Fault
from runner.model.project import Project, Table
from runner.model.request import Location
from runner.workspace import Workspace
from tests.identity.generated_case import KEYS, OTHER_TABLES, Case, Change, Expect, good_order, load_sql
from tests.identity.generated_measures import STYLES, USUAL_STYLES, measure_case
from tests.identity.generated_records import FINDERS, REPORTERS, USUAL_REPORTERS, bad_ids, record_case
from tests.support.desk import Desk

OTHERS = {
    "main.customers": Table("customers", primary_key=("id",)),
    "main.regions": Table("regions", primary_key=("id",)),
    "main.visits": Table("visits"),
}


@dataclass
class Trial:
    """`guarantee` is None if the test passes, so that there is nothing to accept."""

    guarantee: str | None
    faults: list = field(default_factory=list)


def try_case(case, folder, monkeypatch, most_changes=None):
    """Accepts the case's rows, and then judges each change by itself, in a dry run."""
    folder.mkdir(exist_ok=True)
    file = folder / "orders.parquet"
    sql = case.sql.replace("{orders}", f"read_parquet('{file}')") if case.table == "file" else case.sql
    desk = Desk(folder, monkeypatch, sql, KEYS[case.table])
    desk.lookups = OTHERS
    desk.sql(OTHER_TABLES)
    monkeypatch.setattr(Workspace, "parse", lambda _: Project("shop", folder, (desk.test,)))

    def dbt_fails(orders):
        desk.sql(load_sql(orders) + f"copy orders to '{file}'" * (case.table == "file"))
        return bool(desk.warehouse.connection.execute(sql.format(orders="main.orders")).fetchall())

    if not dbt_fails(case.orders):
        return Trial(None)
    if (verdict := desk.run(no_notify=True).verdict) != "fail":
        return Trial(None, [f"{verdict} before anything was accepted"])
    for_good = _accepts(desk)
    if not for_good and not _accepts(desk, until="7d"):
        return Trial("none", ["it can't be accepted even with --until"])
    (listed,) = list_snapshots(Location("prod", desk.config)).fields["snapshots"]
    trial = Trial(listed["guarantee"])
    if for_good != (trial.guarantee != "none"):
        trial.faults.append(f"accepted without --until: {for_good}")
    if trial.guarantee == "none":
        trial.faults += ["a usual shape has no guarantee"] * (case.usual and case.table != "file")
        return trial

    changes = [c for c in case.changes if c.expect is not Expect.REPORTED_IF_EXACT or trial.guarantee == "exact"]
    if most_changes:
        changes = random.Random(case.name).sample(changes, min(most_changes, len(changes)))
    else:
        changes.append(Change("nothing changes", case.orders, Expect.QUIET))
    for change in (*changes, Change("the rows are stored in reverse", case.orders[::-1], Expect.QUIET)):
        if dbt_fails(change.orders):  # where dbt passes, nothing is being forgiven
            verdict = desk.run(dry_run=True).verdict
            if (verdict, desk.exit_code) != (("forgiven", 0) if change.expect is Expect.QUIET else ("fail", 1)):
                trial.faults.append(f"{verdict} with exit {desk.exit_code} when {change.name}")
    return trial


def _accepts(desk, **options):
    try:
        return bool(desk.accept(**options).fields["changes"])
    except Fault:
        return False


def assert_holds(case, trial):
    assert not trial.faults, f"{trial.guarantee}, on a {case.table} table: {case.sql}"


def _orders(*changed):
    """One order for each set of values, and two that are good."""
    return [good_order(n, **values) for n, values in enumerate((*changed, {}, {}), 1)]


def _named(name, sql, before, after, usual=False):
    change = Change("it gets worse", _orders(*after), Expect.REPORTED)
    return Case(name, sql, "keyed", _orders(*before), (change,), usual)


_OF = {n: {"customer_id": n} for n in (1, 2, 3, 4, 9)}
_SAME = {"code": "same"}
_SEVENTY, _SAME_IDS = {"id": 70} | _SAME, "select id from {orders} where code = 'same'"
NAMED = [
    *(
        _named(f"{name} of a key that repeats", sql, [_SEVENTY], [_SEVENTY, _SEVENTY | {"amount": 3}], usual=True)
        for name, sql in {
            "except": f"{_SAME_IDS} except select id from main.customers",
            "intersect": f"{_SAME_IDS} intersect select id from {{orders}} where id > 60",
            "inner union": f"select id from ({_SAME_IDS} union select id from {{orders}} where id < 0) t where id > 60",
        }.items()
    ),
    _named(
        "except", "select customer_id from {orders} except select id from main.customers", [_OF[9]], [_OF[9]] * 2, True
    ),
    _named(
        "except both ways",
        "(select customer_id from {orders} except select id from main.customers) "
        "union all (select id from main.customers except select customer_id from {orders})",
        [_OF[9]],
        [_OF[9]] * 2,
        usual=True,
    ),
    _named(
        "full join of totals",
        "select coalesce(a.customer_id, b.customer_id) as customer_id, a.n, b.n as expected "
        "from (select customer_id, count(*) as n from {orders} group by 1) a "
        "full outer join (select customer_id, count(*) as n from main.visits group by 1) b "
        "on a.customer_id = b.customer_id where a.n is distinct from b.n",
        [_OF[1]],
        [_OF[1]] * 2,
        usual=True,
    ),
    _named(
        "a count of an except",
        "select count(*) from (select * from {orders} except select * from {orders} where code <> 'same') t "
        "having count(*) > 0",
        [_SAME],
        [_SAME] * 2,
        usual=True,
    ),
    _named("duplicates", "select code from {orders} group by 1 having count(*) > 1", [_SAME] * 2, [_SAME] * 3, True),
    _named(
        "duplicates by row number",
        "select * from {orders} qualify row_number() over (partition by code) > 1",
        [_SAME] * 2,
        [_SAME] * 3,
        usual=True,
    ),
    _named(
        "second copies",
        "select * from {orders} qualify row_number() over (partition by code order by id) = 2",
        [_SAME] * 2,
        [_SAME] * 3,
    ),
    _named(
        "a group judged by its rank",
        "select customer_id from (select customer_id, rank() over (order by count(*) desc) as place "
        "from {orders} group by 1) t where customer_id = 2 and place > 1",
        [_OF[1]] * 4 + [_OF[2]] * 5,
        [_OF[1]] * 4 + [_OF[2]] * 2,
    ),
    _named(
        "two children become none",
        "select c.id from main.customers c left join {orders} o on o.customer_id = c.id "
        "where c.id = 2 group by 1 having count(o.id) != 1",
        [_OF[2]] * 2,
        [],
        usual=True,
    ),
]


def cases_of_each(reporters, finders, styles, layers=None):
    """Each reporter and each style once, with the finders and the kinds of table in rotation."""
    chance, tables = random.Random(1), cycle(["keyed", "keyless", "keyed", "key not unique", "file"])
    for reporter, finder in zip(reporters, cycle(finders)):
        yield record_case(chance, next(tables), finder, reporter, layers)
    for style in styles:
        yield measure_case(chance, next(tables), style)


def drawn_case(seed):
    chance = random.Random(seed)
    table = chance.choices(list(KEYS), weights=[10, 6, 1, 1])[0]
    return (record_case if chance.random() < 0.75 else measure_case)(chance, table)


QUICK = [
    *NAMED,
    *cases_of_each(["limit", "distinct on", "qualify", "first by subquery", "count"], ["comparison"], [], layers=[]),
    *cases_of_each(USUAL_REPORTERS, ["or", "join", "union all", "full join", "two columns"], USUAL_STYLES, layers=[]),
    *map(drawn_case, (*range(10), 62, 489)),
]


@pytest.mark.parametrize("case", QUICK, ids=lambda case: case.name)
def test_the_guarantee_holds(case, tmp_path, monkeypatch):
    assert_holds(case, try_case(case, tmp_path, monkeypatch, most_changes=2))


@pytest.mark.slow
@pytest.mark.parametrize("case", list(cases_of_each(REPORTERS, FINDERS, STYLES)), ids=lambda case: case.name)
def test_the_guarantee_holds_for_each_form(case, tmp_path, monkeypatch):
    assert_holds(case, try_case(case, tmp_path, monkeypatch))


def test_each_finder_finds_the_truly_bad_orders():
    warehouse = duckdb.connect()
    for name, finder in FINDERS.items():
        case = record_case(random.Random(name), "keyed", name, "key", layers=[])
        for orders in (case.orders, case.changes[-1].orders):
            found = warehouse.execute(OTHER_TABLES + load_sql(orders) + case.sql.format(orders="orders")).fetchall()
            assert {order_id for (order_id,) in found} == bad_ids(finder, orders), name


@pytest.mark.slow
def test_many_drawn_cases(tmp_path):
    first, count = (int(os.environ.get(f"GUARANTEES_{name}", usual)) for name, usual in (("SEED", 0), ("CASES", 500)))
    tally, broken = Counter(), []
    for seed in range(first, first + count):
        with pytest.MonkeyPatch.context() as monkeypatch:
            trial = try_case(case := drawn_case(seed), tmp_path / str(seed), monkeypatch)
        tally[trial.guarantee or "passed"] += 1
        broken += [f"seed {seed}, {trial.guarantee}, {case.table}: {trial.faults}\n  {case.sql}"] * bool(trial.faults)
    print(f"\n{dict(tally)}; {len(broken)} broke their guarantee")
    assert not broken, "\n".join(broken)
    assert min(tally["exact"], tally["counted"], tally["none"]) > count / 20
