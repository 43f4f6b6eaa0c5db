"""Short ways to make the values that the rules take."""

from datetime import date, datetime, timezone

import polars as pl

from runner.config.settings import Settings
from runner.identity.built_in import name_built_in_columns
from runner.identity.keys import make_keys
from runner.model.coverage import Coverage
from runner.model.enums import DbtStatus
from runner.model.exception_rule import ExceptionRule
from runner.model.meta import Meta
from runner.model.outcome import Outcome
from runner.model.project import DataTest, Kind, Table
from runner.model.rows import FailingRows, KeySource, Meaning, RowIdentity, Shape, ValueKind
from runner.model.snapshot import KNOWN_ROW, Change, Draft, Header, Snapshot
from runner.triage.absence import explain_absence, find_absent
from runner.triage.coverage import coverage_columns, coverages_in
from runner.triage.evidence import Alerted, Evidence, LookUps, RunContext, Suppressions
from runner.triage.matching import match_rows
from runner.triage.verdict import judge, judge_by_status

TODAY = date(2026, 6, 15)
NOON = datetime(2026, 6, 15, 12, tzinfo=timezone.utc)
COVERAGE = Coverage("sql", "inputs")


def a_test(name="amount_is_set", meta=None, **fields):
    usual = {"kind": Kind.GENERIC, "table_name": "orders", "tables": (Table("orders", primary_key=("id",)),)}
    return DataTest(f"test.shop.{name}", "shop", name, meta=Meta(**(meta or {})), **{**usual, **fields})


def rows(kinds=None, meaning=None, gaps=None, **columns):
    """Records of `orders` if they have its id, as the SQL of `not_null` would show."""
    by_id = Meaning(Shape.RECORDS, ("id",), True, (("id", "id"),)) if "id" in columns else Meaning()
    texts = [
        pl.Series(name, [v if v is None else str(v) for v in values], pl.String) for name, values in columns.items()
    ]
    return FailingRows(
        pl.DataFrame(texts),
        {name: (kinds or {}).get(name, ValueKind.TEXT) for name in columns},
        meaning or by_id,
        gaps and pl.Series(gaps, dtype=pl.List(pl.Float64)),
    )


def a_draft(
    source=KeySource.TABLE,
    copies=None,
    weighted=False,
    accepted_at=NOON,
    arguments_hash=None,
    until=None,
    where=COVERAGE,
    **columns,
):
    failing = rows(**columns)
    keys = make_keys(failing.values, failing.kinds, list(columns)).to_frame()
    stored = keys.with_columns(
        copies=pl.Series(copies or [1] * keys.height, dtype=pl.Int64),
        first_seen=accepted_at,
        accepted_at=accepted_at,
        accepted_by=pl.lit("finance"),
        reason=pl.lit("Backlog"),
        until=pl.lit(until),
        gaps=None,
        **dict.fromkeys(("watched", "record_time", "acceptances", "old_key", "downstream")),
        **coverage_columns(where),
    )
    identity = RowIdentity(tuple(sorted(columns)), source, weighted)
    header = Header("shop", "amount_is_set", identity, dict(failing.kinds), arguments_hash=arguments_hash)
    return Draft(header, stored.select(KNOWN_ROW.names()).cast(KNOWN_ROW).lazy())


def adding(key):
    def edit(latest):
        added = a_draft(id=[key])
        return Draft(added.header, pl.concat([latest.rows, added.rows])) if latest else added

    return edit


def as_snapshot(draft, version=1):
    rows = draft.rows.collect()
    return Snapshot(
        version,
        draft.header,
        Change("accept", "finance", NOON, "Backlog"),
        rows.height,
        rows.lazy(),
        coverages_in(rows.lazy()),
    )


def a_snapshot(**fields):
    return as_snapshot(a_draft(**fields))


def a_exception(test=None, line=2, key=None, **fields):
    keys = {"entity_keys": (key,), "entity_column": "id"} if key is not None else {}
    return ExceptionRule("exceptions.csv", line, test or a_test(), "By design", "finance", **{**keys, **fields})


def tried(
    failing,
    test=None,
    exceptions=(),
    snapshot=None,
    status=None,
    settings=None,
    shrink=False,
    table_rows=None,
    racing=None,
    as_of=TODAY,
    **outcome,
):
    """The evaluation, and the sorted rows. `table_rows` are the counts of the test's tables."""
    test, count = test or a_test(), failing.values.height if failing is not None else 0
    status = status or (DbtStatus.FAIL if count else DbtStatus.PASS)
    ran = Outcome(test, DbtStatus(status), **{"failures": count, "coverage": COVERAGE, **outcome})
    run = RunContext(Settings("prod", **(settings or {})), as_of, NOON, shrink, racing=racing)
    evidence = Evidence(ran, failing and name_built_in_columns(test, failing), Suppressions(exceptions, snapshot))
    if failing is None or not ran.completed:
        return judge_by_status(evidence, run), None
    match = match_rows(evidence, evidence.rows, run)
    absent = find_absent(match, Alerted(), evidence, run)
    result = judge(
        evidence, match, absent and explain_absence(absent, {}, evidence, run), LookUps(table_rows=table_rows), run
    )
    return result.evaluation, result.rows


def judged(*arguments, **options):
    return tried(*arguments, **options)[0]


def copies_in(draft):
    return dict(draft.rows.select("row_key", "copies").collect().iter_rows())
