"""Examines SQL on DuckDB in memory, without dbt."""

from dataclasses import replace
from datetime import date

import duckdb
import polars as pl

from runner.errors import TooManyRows, WarehouseError
from runner.evidence.context import QueryContext
from runner.evidence.examine import examine
from runner.evidence.look_up import look_up
from runner.identity.canonical_text import spell
from runner.identity.choice import choose_identity
from runner.model.connection import Query
from runner.model.project import DataTest, Kind, Table, Thresholds
from runner.model.rows import FailingRows
from runner.triage.known_rows import IS_NEW, Hashing, describe_rows, mark_rows
from runner.triage.watched import one_for_each_key
from runner.warehouse.dialects.duckdb import DuckDb
from tests.evidence.shop_data import BASE, KEYS, PERSONAL, load

TABLES = {
    f"main.{name}": Table(name, primary_key=key, pii_columns=frozenset(PERSONAL.get(name, ())))
    for name, key in KEYS.items()
}


class Bench:
    """It is the reader too, and notes the extra SQL in `asked`."""

    def __init__(self, state=BASE):
        self.connection, self.asked = duckdb.connect(config={"threads": 1}), []
        self.load(state)

    def load(self, state):
        self.connection.execute(load(state))

    def read(self, sql, most_rows=None):
        self.asked.append(sql)
        rows = self._rows(sql)
        if most_rows is not None and rows.values.height > most_rows:
            raise TooManyRows("too many")
        return rows

    def examine(self, sql, emptied=False, **options):
        """The rows, with the notices in `self.notices`."""
        context = self.context(sql, **options)
        own = self._rows(f"select * from ({context.query.sql}\n) where {not emptied}")
        rows, self.notices = examine(context, own)
        return rows

    def look_up(self, sql, keys, kinds, keep, own=None, **options):
        context = self.context(sql, **options)
        return look_up(context, own or self._rows(context.query.sql), keys, kinds, keep)

    def context(self, sql, wanted=(), excepted=None, tables=TABLES, test=None, **changes):
        test = DataTest("test.shop.t", "shop", "t", Kind.SINGULAR, **(test or {}))
        covers = lambda rows: rows.values.with_columns(_=excepted if excepted is not None else False)["_"]  # noqa: E731
        context = QueryContext(test, Query(self.compiled(sql), "duckdb", tables), self, frozenset(wanted), covers)
        return replace(context, **changes)

    def case(self, case, **options):
        thresholds = Thresholds(fail_calc=case.fail_calc) if case.fail_calc else Thresholds()
        return self.examine(case.sql, test={"thresholds": thresholds}, **options)

    def compiled(self, sql):
        """`{orders}` in the SQL is that table."""
        return sql.format(**{name: f"main.{name}" for name in KEYS})

    def _rows(self, sql):
        try:
            found = self.connection.sql(f"select * from ({sql})")
            kinds = {
                name.lower(): DuckDb().kind_of(str(kind)) for name, kind in zip(found.columns, found.types, strict=True)
            }
            texts = pl.DataFrame(found.select("columns(*)::varchar")).get_columns()
        except duckdb.Error as error:
            raise WarehouseError(str(error)) from error
        columns = [spell(text.alias(name), kind) for text, (name, kind) in zip(texts, kinds.items(), strict=True)]
        types = {name: str(each).lower() for name, each in zip(kinds, found.types, strict=True)}
        return FailingRows(pl.DataFrame(columns), kinds, types=types)


def is_told(accepted, now):
    """Whether the product's matcher finds a new row among those of `now`, once those of `accepted` are known."""
    test = DataTest("test.shop.t", "shop", "t", Kind.SINGULAR)
    identity = choose_identity(test, accepted.values.columns, accepted.meaning, accepted.gaps is not None, ())
    stored = describe_rows(accepted, identity, Hashing()).group_by("row_key")
    known = stored.agg(pl.col("copies").sum(), pl.col("gaps").first(), one_for_each_key(pl.col("watched")))
    known = known.with_columns(first_seen=None, accepted_at=None, until=pl.lit(None, pl.Date)).lazy()
    no_exception = pl.repeat(None, now.values.height, dtype=pl.UInt32, eager=True)
    marks, _ = mark_rows(now, identity, no_exception, known, Hashing(), test.meta, date(2026, 1, 1))
    return marks.select(IS_NEW.any()).item()
