"""Loads a test's rows, and adds what its SQL leaves out of them."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from runner.dbt.engine import ResultHandle
from runner.evidence.examine import examine
from runner.evidence.inquiry import Inquiry
from runner.identity.built_in import name_built_in_columns
from runner.model.findings import ExitCode, Finding
from runner.model.project import DataTest
from runner.model.rows import FailingRows
from runner.privacy.columns import personal_columns
from runner.text.phrases import plural
from runner.triage.exceptions import covering_exception, fit_to_columns
from runner.triage.verdict import Rules, Suppressions


def load_rows(
    test: DataTest, handle: ResultHandle, suppressions: Suppressions, rules: Rules
) -> tuple[DataTest, FailingRows | Finding, tuple[Finding, ...]]:
    """The test, with the columns that turn out to be personal; its rows, or why there are none; and notices."""
    rows = handle.load()
    if isinstance(rows, Finding) or not rows.values.width:
        return test, rows, ()
    if rows.values.height != handle.row_count:  # a missing row would hide a new failure, or drop a known one
        message = (
            f"{test.name} is judged by its status only: dbt counted {plural(handle.row_count, 'row')}, and "
            f"{rows.values.height:,} were read. Run it again."
        )
        return test, Finding("rows_not_loaded", message, test.file, None, ExitCode.NOT_JUDGED, test.key), ()
    own_names, rows = rows.values.columns, name_built_in_columns(test, rows)
    if test.pii_columns:
        personal = personal_columns(test, handle.query, own_names)
        named = {name for own, name in zip(own_names, rows.values.columns, strict=True) if own in personal}
        test = replace(test, pii_columns=test.pii_columns | named)
    in_force = [exception for exception in suppressions.exceptions if not exception.expired(rules.as_of)]

    def excepted(some: FailingRows) -> pl.Series:
        fitting = fit_to_columns(test, in_force, some.values.columns, rules.as_of)[0]
        return covering_exception(some, fitting, rules.settings.timezone).is_not_null()

    reader = handle.reader if rules.settings.allows_extra_sql(test) else None
    rows, notices = examine(Inquiry(test, handle.query, reader, _wanted_columns(test, suppressions), excepted), rows)
    if (
        suppressions.snapshot
        and suppressions.snapshot.size
        and any(each.code == "extra_sql_failed" for each in notices)
    ):
        rows = replace(rows, gaps=None)  # dbt's rows alone give other gaps than those that were accepted
    return test, rows, notices


def _wanted_columns(test: DataTest, suppressions: Suppressions) -> frozenset[str]:
    """Those that keys and exceptions name, which the test need not select."""
    scope, snapshot = test.meta.scope, suppressions.snapshot
    named = (
        *test.meta.primary_key,
        *(exception.entity_column for exception in suppressions.exceptions),
        *((*scope.entity_columns, scope.day_column) if scope else ()),
        *(snapshot.header.carried if snapshot and snapshot.size else ()),
    )
    return frozenset(filter(None, named))
