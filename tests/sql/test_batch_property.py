"""Generated tests on generated rows: a batch proves only what each test would show alone. BATCH_SEED tries others."""

import os
import random
from collections import Counter
from contextlib import closing

import duckdb
import polars as pl
import psycopg2
import pytest

from runner.dbt.scans import records_of
from runner.model.rows import FailingRows, ValueKind
from runner.sql.batch.plan import plan_batches
from runner.sql.batch.records import records_sql, rule_of
from runner.sql.batch.row_filter import RowFilter

TABLE = "(a integer, b integer, c integer, s text)"
_CONDITIONS = (
    "{x} is null",
    "{x} is not null",
    "{x} > {n}",
    "{x} = {y}",
    "not ({x} <> {n})",
    "{x} not in (0, 1, {n})",
    "{x} not in (0, null)",
    "{x} between {n} and {y}",
    "{x} < 0 or {y} > {n}",
    "{x} > {n} and {y} is null",
    "{x} is distinct from {y}",
    "coalesce({x}, {y}) * 2 > 5",
    "case when {x} > 1 and {y} > 1 then true end",
    "{x} = {n} -- or true\n",
    "(select {x} + {y}) > {n}",
)
_FAULTS = ("gone > 0", "max({x}) > 0", "{x} = = 1", "no_such_function({x}) > 0")
_SELECTS = (
    "select * from {rows}",
    "select * from {rows} where {condition}",
    "select a, b, c from {rows} where {condition}",
    "select b as a, c as b, a as c from {rows}",
    "select b as a, c as b, a as c from {rows} where {condition}",
    "select a - b as a, b, c from {rows}",
    "select coalesce(a, 9) as a, b, c from {rows}",
    "select a, b, count(*) as c from {rows} group by a, b",
    "select a, b, c from {rows} group by 1, 2, 3",
    "select a, b, c from {rows} group by rollup (a, b, c)",
    "select max(a) as a, min(b) as b, count(*) as c from {rows} where {condition}",
    "select a, b, row_number() over (order by a, b) as c from {rows}",
    "select distinct a, b, c from {rows}",
    "select distinct a, b, c from {rows} where {condition}",
    "select distinct on (a) a, b, c from {rows} order by 1, 2, 3",
    "select a, b, c from {rows} union all select null, 3, 3",
    "select a, b, c from {rows} order by 1, 2, 3 limit 1",
)
_REPEATS = (
    "select a as k, count(*) as n from {rows} where a is not null group by a having count(*) > 1",
    "select * from (select a, b from {rows} group by a, b having count(*) > 1) repeated",
    "select b as a, a as b from {rows} group by a, b having count(*) > 1",
    "select a + b as k from {rows} where {condition} group by 1 having count(*) > 1",
    "select a, max(b) as b from {rows} group by a having count(*) > 1",
    "select a, b from {rows} group by a, b having count(*) > 0",
    "select count(*) from (select a from {rows} group by a having count(*) > 1) repeated",
)


def generated_rows(chance):
    def values():
        return ", ".join(chance.choice(["null", "0", "1", "1", "2", "3"]) for _ in range(3))

    return ", ".join(f"({values()}, 'text')" for _ in range(chance.randint(1, 5)))


def generated_test(chance, table, faults):
    """Selects over selects, as CTEs and subqueries. Each part is broken with the probability `faults`."""

    def condition():
        x, y = chance.sample("abc", 2)
        return chance.choice(_FAULTS if chance.random() < faults else _CONDITIONS).format(
            x=x, y=y, n=chance.randint(0, 4)
        )

    rows, ctes = table, []
    for level in range(chance.choice([0, 1, 1, 2])):
        select = chance.choice(_SELECTS).format(rows=rows, condition=condition())
        if chance.random() < 0.5:
            ctes.append(f"{(rows := f'level_{level}')} as ({select})")
        else:
            rows = f"({select}) level_{level}"
    if chance.random() < 0.25:
        repeated = chance.choice(_REPEATS).format(rows=rows, condition=condition())
        return f"{'with ' * bool(ctes)}{', '.join(ctes)} {repeated}"
    selected = "gone" if chance.random() < faults else chance.choice(["*", "*", "a", "1", "a, b, c", "distinct a"])
    return f"{'with ' * bool(ctes)}{', '.join(ctes)} select {selected} from {rows} where {condition()}"


# Names that are also functions, keywords or aliases, with types whose comparisons depend on the other side's type.
AWKWARD = {
    '"user"': ("text", ["null", "'ann'"]),
    '"current_date"': ("date", ["null", "'2026-01-01'"]),
    "code": ("citext", ["'eur'", "'EUR'", "'usd'"]),
    '"Code"': ("char(4)", ["'eur'", "'EUR'"]),
    "o": ("real", ["null", "0.1", "1"]),
    "value_field": ("integer", ["null", "1", "2"]),
    "part_number": ("boolean", ["null", "true"]),
}
_LITERALS = ("'eur'", "'EUR'", "'eur '", "'0.1'", "0.1", "'01'", "1", "null", "('eur')", "'2026-1-1'", "true")
_ALIASES = ("value_field", "expression", "user", "code", '"Code"', "o", "x")
_AWKWARD_TESTS = (
    "select * from {table} o where o.{bare} is null",
    "select * from {table} as x where x.{name} {compared} {literal}",
    "select * from {table} where {bare} is null",
    "select * from {table} x where x is null",
    "select * from (select * from {table}) x where x.{bare} is null",
    "select * from (select * from {table}) x where x is not null",
    "select * from (select {name} from {table}) x where {bare} is null",
    "select * from (select {name} as {alias} from {table}) x where {alias} is null",
    "select * from (select o.{bare} as {alias} from {table} o) x where {alias} {compared} {literal}",
    "select * from (select {name} {compared} {literal} as {alias} from {table}) x where not({alias} = true)",
    "with x as (select {name}, {literal} as {alias} from {table}) select * from x where {name} {compared} {alias}",
    "with x as (select code, {literal} as {alias} from {table}) select * from x where code {compared} {alias}",
    "with x as (select distinct {name} as {alias} from {table}) select {alias} from x where {alias} in ({literal})",
    "with x as (select trim({name}) as {name} from {table}) select * from x where {name} {compared} {literal}",
    "with x as (select {name} as {alias} from {table} group by {name}) select * from x where {alias} in ({literal})",
    "select o.{bare} as {alias} from {table} o group by o.{bare} having count(*) > 1",
)


def awkward_test(chance, table):
    name = chance.choice(list(AWKWARD))
    return chance.choice(_AWKWARD_TESTS).format(
        table=table,
        name=name,
        bare=name.strip('"'),
        alias=chance.choice(_ALIASES + _ALIASES[:2] * 2),
        literal=chance.choice(_LITERALS),
        compared=chance.choice(["=", "<>"]),
    )


@pytest.fixture(params=["duckdb", "postgres"])
def database(request):
    if request.param == "duckdb":
        with duckdb.connect() as connection:
            yield request.param, connection
    else:
        warehouse = request.getfixturevalue("postgres")
        with closing(warehouse.server.connect(warehouse.database)) as connection:
            yield request.param, connection.cursor()


def answer(cursor, sql):
    try:
        cursor.execute(sql)
        return cursor.fetchall()
    except (duckdb.Error, psycopg2.Error):
        return None


def test_a_batch_that_answers_agrees_with_each_of_its_tests_alone(database):
    (adapter, cursor), seen = database, Counter()
    chance = random.Random(int(os.environ.get("BATCH_SEED", "0")))

    cursor.execute(f"create table main.t {TABLE}")
    for _ in range(40):
        cursor.execute(f"delete from main.t; insert into main.t values {generated_rows(chance)}")
        tests = {str(number): generated_test(chance, "main.t", faults=0.02) for number in range(16)}
        alone = {name: answer(cursor, f"select count(*) from (\n{sql}\n) t") for name, sql in tests.items()}
        for batch in plan_batches(tests, adapter, threads=2, most_bytes=10**6).batches:
            rows = answer(cursor, batch.sql)
            assert (rows is None) == any(alone[name] is None for name in batch.names), batch.sql
            if rows is not None:
                found = batch.tests_with_rows(rows)
                assert found.keys() == {name for name in batch.names if alone[name] != [(0,)]}, batch.sql
                assert all(most >= alone[name][0][0] for name, most in found.items()), batch.sql
                seen["by hashes"] += batch.sql.count("count(distinct hash")
                seen["with rows"] += len(batch.tests_with_rows(rows))
                seen["proven"] += len(batch.names) - len(batch.tests_with_rows(rows))
                seen["in a shared scan"] += sum(len(part) for part in batch.parts if len(part) > 1)
            seen["errors"] += rows is None
    assert (seen.pop("by hashes") >= 5) == (adapter == "postgres")
    assert len(seen) == 4
    assert min(seen.values()) >= 5, seen


def as_text(cursor, sql):
    if (rows := answer(cursor, sql)) is None:
        return None
    names = [column[0].lower() for column in cursor.description]
    texts = [[None if value is None else str(value) for value in row] for row in rows]
    values = pl.DataFrame(texts, dict.fromkeys(names, pl.String), orient="row")
    return FailingRows(values, dict.fromkeys(names, ValueKind.INTEGER))


def rows_by_scan(cursor, adapter, sql):
    """The test's own rows, made from its records. None if no scan can give them, and "error" if the scan fails."""
    rule = rule_of("test", sql, sql, adapter)
    if rule is None or not isinstance(rule.shape, RowFilter):
        return None
    found = as_text(cursor, records_sql([rule], None, None, adapter))
    return "error" if found is None else records_of(found, 0, rule.shape, has_every_column=True).rows()


def test_the_rows_that_are_made_from_a_scan_are_the_tests_own(database):
    (adapter, cursor), seen = database, Counter()
    chance = random.Random(int(os.environ.get("BATCH_SEED", "0")))
    cursor.execute(f"create table main.t {TABLE}")
    for _ in range(40):
        cursor.execute(f"delete from main.t; insert into main.t values {generated_rows(chance)}")
        for sql in (generated_test(chance, "main.t", faults=0.03) for _ in range(16)):
            if (made := rows_by_scan(cursor, adapter, sql)) is None:
                continue
            own = as_text(cursor, sql)
            assert (made == "error") == (own is None), sql
            if own is not None:
                assert made.values.columns == own.values.columns, sql
                assert Counter(made.values.rows()) == Counter(own.values.rows()), sql
            seen["error" if own is None else "grouped" if "group by" in sql else "plain"] += 1
    assert min(seen[kind] for kind in ("error", "grouped", "plain")) >= 3, seen


LOOK_UPS = (
    "with child as (select a as from_field from {rows} where a is not null), parent as (select b as to_field "
    "from main.t) select from_field from child left join parent on child.from_field = parent.to_field "
    "where parent.to_field is null",
    "with all_values as (select a as value_field from {rows}), set_values as (select 1 as value_field union all "
    "select 1 as value_field), validation_errors as ( -- not in the set\n select v.value_field from all_values v "
    "left join set_values s on v.value_field = s.value_field where s.value_field is null) "
    "select * from validation_errors",
)


@pytest.mark.parametrize("look_up", LOOK_UPS, ids=["relationships", "in a set"])
@pytest.mark.parametrize("rows", ["main.t", "(select * from main.t where c > 0) dbt_subquery"], ids=["all", "where"])
def test_a_look_up_has_the_same_rows_by_a_scan(database, look_up, rows):
    (adapter, cursor), sql = database, look_up.format(rows=rows)
    cursor.execute(f"create table main.t {TABLE}")
    cursor.execute("insert into main.t (a, b, c) values (1, 1, 1), (2, 1, 1), (2, null, 1), (3, 1, 0), (null, 1, 1)")
    own = Counter(as_text(cursor, sql).values.rows())
    assert own[("2",)] == 2
    assert Counter(rows_by_scan(cursor, adapter, sql).values.rows()) == own


def test_a_shared_scan_keeps_the_meaning_of_awkward_names_types_and_literals(database):
    """Each test is batched with a copy of itself, so it shares a scan if it can, and no other test's error hides it."""
    (adapter, cursor), seen = database, Counter()
    chance = random.Random(int(os.environ.get("BATCH_SEED", "0")))
    columns = {name: column for name, column in AWKWARD.items() if adapter == "postgres" or name != '"Code"'}
    cursor.execute("create extension citext" if adapter == "postgres" else "create type citext as text")
    cursor.execute(f"create table main.t ({', '.join(f'{name} {kind}' for name, (kind, _) in columns.items())})")
    for _ in range(20):
        rows = (", ".join(chance.choice(values) for _, values in columns.values()) for _ in range(chance.randint(1, 2)))
        cursor.execute(f"delete from main.t; insert into main.t values ({'), ('.join(rows)})")
        for sql in (awkward_test(chance, "main.t") for _ in range(30)):
            (batch,) = plan_batches({"test": sql, "copy": sql}, adapter, threads=1, most_bytes=10**6).batches
            if (counts := answer(cursor, batch.sql)) is not None:
                has_rows = answer(cursor, f"select count(*) from ({sql}) t") != [(0,)]
                assert ("test" in batch.tests_with_rows(counts)) == has_rows, sql
                seen[len(batch.parts), has_rows] += 1
    assert min(seen[parts, has_rows] for parts in (1, 2) for has_rows in (True, False)) >= 20, seen
