"""Short ways to make the values that the rules take."""

from datetime import date, datetime, timezone

import polars as pl

from runner.config.settings import Settings
from runner.identity.keys import make_keys
from runner.model.data_test import DataTest, Kind
from runner.model.meta import Meta
from runner.model.outcome import Outcome
from runner.model.rows import FailingRows, KeySource, RowIdentity, ValueKind
from runner.model.slice import Slice
from runner.model.snapshot import Change, Draft, Header, Snapshot
from runner.model.statuses import DbtStatus
from runner.model.table import Table
from runner.model.waiver import Waiver
from runner.rules.verdict import Rules, judge
from runner.state.snapshots.format import ROW_SCHEMA

TODAY = date(2026, 6, 15)
NOON = datetime(2026, 6, 15, 12, tzinfo=timezone.utc)
SLICE = Slice("sql", "inputs")


def a_test(name="amount_is_set", meta=None, **fields):
    usual = {"kind": Kind.GENERIC, "table_name": "orders", "tables": (Table("orders", primary_key=("id",)),)}
    return DataTest(f"test.shop.{name}", "shop", name, meta=Meta(**(meta or {})), **{**usual, **fields})


def rows(kinds=None, **columns):
    texts = [
        pl.Series(name, [v if v is None else str(v) for v in values], pl.String) for name, values in columns.items()
    ]
    return FailingRows(pl.DataFrame(texts), {name: (kinds or {}).get(name, ValueKind.TEXT) for name in columns})


def a_draft(source=KeySource.TABLE, copies=None, weighted=False, accepted_at=NOON, arguments_hash=None, **columns):
    failing = rows(**columns)
    keys = make_keys(failing.values, failing.kinds, list(columns)).to_frame()
    stored = keys.with_columns(
        copies=pl.Series(copies or [1] * keys.height, dtype=pl.Int64),
        first_seen=accepted_at,
        accepted_at=accepted_at,
        accepted_by=pl.lit("finance"),
        reason=pl.lit("Backlog"),
        sql_hash=pl.lit(SLICE.sql_hash),
        inputs_hash=pl.lit(SLICE.inputs_hash),
    )
    identity = RowIdentity(tuple(sorted(columns)), source, weighted)
    header = Header("shop", "amount_is_set", identity, dict(failing.kinds), arguments_hash=arguments_hash)
    return Draft(header, stored.cast(ROW_SCHEMA).lazy())


def adding(key):
    def edit(latest):
        added = a_draft(id=[key])
        return Draft(added.header, pl.concat([latest.rows, added.rows])) if latest else added

    return edit


def as_snapshot(draft, version=1):
    rows = draft.rows.collect()
    return Snapshot(version, draft.header, Change("accept", "finance", NOON, "Backlog"), rows.height, rows.lazy())


def a_snapshot(**fields):
    return as_snapshot(a_draft(**fields))


def a_waiver(test=None, line=2, key=None, **fields):
    keys = {"entity_keys": (key,), "entity_column": "id"} if key is not None else {}
    return Waiver("exceptions.csv", line, test or a_test(), "By design", "finance", **{**keys, **fields})


def judged(failing, test=None, waivers=(), snapshot=None, status=None, settings=None, shrink=False, **outcome):
    count = failing.values.height if failing is not None else 0
    status = status or (DbtStatus.FAIL if count else DbtStatus.PASS)
    ran = Outcome(test or a_test(), DbtStatus(status), rows=failing, **{"failures": count, "slice": SLICE, **outcome})
    return judge(ran, waivers, snapshot, Rules(Settings("prod", **(settings or {})), TODAY, shrink))


def copies_in(draft):
    return dict(draft.rows.select("row_key", "copies").collect().iter_rows())
