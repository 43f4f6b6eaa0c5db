"""Works out what a test's rows mean, and fetches what they leave out."""

from __future__ import annotations

from dataclasses import replace
from importlib import import_module

from runner.errors import WarehouseError
from runner.evidence.context import QueryContext
from runner.identity.built_in import built_in_identity
from runner.model.connection import Query
from runner.model.findings import Finding, notice
from runner.model.rows import FailingRows, Guarantee, Meaning, Shape, ValueKind
from runner.privacy.database_errors import masked_error
from runner.text.phrases import one_line

_UNREAD = "Its SQL is too long or could not be followed, so its rows are known by their values alone."
_LONGEST_CAUSE = 200


def examine(context: QueryContext, rows: FailingRows) -> tuple[FailingRows, tuple[Finding, ...]]:
    """dbt's rows with their meaning and the columns that it needs. No SQL runs for a test without rows."""
    if not rows.values.columns:
        return rows, ()
    # Here, so that a run in which every test passes never imports sqlglot.
    from runner.evidence.extra_query import ExtraQuery
    from runner.evidence.shapes import interpret
    from runner.sql.tree import Unfollowable

    findings: tuple[Finding, ...] = ()
    # Each attempt asks for less than the one before. After a fault, what the rows hold is not all that is watched.
    for reader, watches in ((context.reader, True), (context.reader, False), (None, False)):
        extra = None
        try:
            extra = ExtraQuery(replace(context, reader=reader), rows, watches=watches)
            examined, notices = interpret(extra)
            return examined, (*findings, *notices)
        except (Unfollowable, RecursionError):
            if extra is None:
                break
        except Exception as error:  # no SQL, however odd, may cost a test its rows
            findings = findings or ((_extra_sql_failed(context, error),) if reader else ())
    meaning = replace(_without_sql(context, rows), guarantee=Guarantee.NONE, blind_spot=_UNREAD)
    return replace(rows, meaning=meaning), findings


def import_sql_readers(adapter: str) -> None:
    """Does now the slow imports that the first test with rows would wait for."""
    import_module("runner.evidence.shapes")
    import_module("runner.sql.batch.records")
    from runner.sql.parse import parse

    parse(Query("select 1", adapter))  # sqlglot imports a dialect when it is first used


def _without_sql(context: QueryContext, rows: FailingRows) -> Meaning:
    if built_in := built_in_identity(context.test, rows.values.columns):
        return Meaning(Shape.VALUES, built_in.columns, weighted=built_in.weighted)
    if set(rows.kinds.values()) == {ValueKind.BOOLEAN}:
        return Meaning(Shape.CONSTANT)
    return Meaning()


def _extra_sql_failed(context: QueryContext, error: Exception) -> Finding:
    test = context.test
    said = masked_error(test, str(error)) if isinstance(error, WarehouseError) else type(error).__name__
    cause = one_line(said, _LONGEST_CAUSE)
    message = (
        f"{test.name}: the select that finds what its rows are of did not work ({cause}), so only dbt's own rows "
        "are used. Run it again, or set meta.extra_sql to false."
    )
    return notice("extra_sql_failed", message, test.file)
