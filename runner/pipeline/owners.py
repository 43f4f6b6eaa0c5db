"""Gives a judged test's rows their groups and their topics, and keeps for each topic what its alerts need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from runner.alerts.bad_rows import Observed, alerted_rows, observe
from runner.alerts.concerns import ConcernKind, urgency_of
from runner.alerts.decision import Urgency
from runner.alerts.groupings import lookup_table, personal_problem
from runner.alerts.heads_up import endings_of
from runner.alerts.shares import Owners, observe_shares
from runner.alerts.topics import Topic
from runner.dbt.engine import ResultHandle
from runner.errors import WarehouseError, unexpected
from runner.evidence.groups import PersonalColumn, Records, TableCache
from runner.model.evaluation import Evaluation
from runner.model.findings import ExitCode, Finding, notice
from runner.model.frames import nulls
from runner.model.grouping import Grouping
from runner.model.project import DataTest, Table
from runner.pipeline.router import AlertRouter
from runner.privacy.database_errors import masked_error
from runner.text.phrases import one_line
from runner.triage.evidence import Alerted, RunContext
from runner.triage.known_rows import IS_NEW
from runner.triage.verdict import EvaluatedRows

_LONGEST_CAUSE = 200


@dataclass(frozen=True)
class RowOwners:
    """Lasts for one run, and may be called from many threads. Nothing that it finds changes a verdict."""

    router: AlertRouter
    _cache: TableCache = field(default_factory=TableCache)

    def observe(
        self,
        result: EvaluatedRows,
        handle: ResultHandle | None,
        alerted: Alerted,
        rekeyed: pl.DataFrame | None,
        run: RunContext,
    ) -> tuple[EvaluatedRows, Observed]:
        """The result with its rows' groups and topics, and what alerts need of it."""
        result = self._with_groups(result, handle) if run.settings.groupings else result
        route, usual = self.router.route(result.evaluation.test)
        if route.grouping and _can_divide(result, route.grouping):
            try:
                return self._divided(result, rekeyed, run)
            except (Exception, pl.exceptions.PanicException) as error:  # the usual topics must still be told
                fault = _not_found(run.settings.groupings[route.grouping], result.evaluation, error, routes=True)
                result = _noting(result, [fault], [route.grouping])
        evaluation, rows = result.evaluation, result.rows
        if not (usual or route.grouping or alerted.rows.height):
            return result, Observed()
        whole = observe(evaluation, rows, alerted, result.absent, rekeyed)
        is_lost = rows is not None and route.grouping in rows.failed_groupings
        return result, replace(whole, endings=endings_of(evaluation, rows, run), owners_unknown=is_lost)

    def _divided(
        self, result: EvaluatedRows, rekeyed: pl.DataFrame | None, run: RunContext
    ) -> tuple[EvaluatedRows, Observed]:
        rows, test = result.rows, result.evaluation.test
        assert rows is not None
        route, usual = self.router.route(test)
        groups = rows.groups.to_dict() if rows.groups is not None else {}
        values = groups.get(route.grouping, nulls(rows.marks.height, pl.String))
        topics: dict[str | None, tuple[Topic, ...]] = {None: usual}
        topics.update(self.router.owners(route).items())
        owners = Owners.of(values.alias(route.grouping), rows.marks["row_key"], topics)
        result = replace(result, rows=replace(rows, topics=owners.names()))
        told = {
            topic.id: partial(self._told, test, topic, rekeyed)
            for topic in self.router.audience(test)
            if self.router.is_remembered(ConcernKind.ROWS.key(test.key), topic)
        }
        shares = observe_shares(result, owners, told, rekeyed, run, route.grouping in groups)
        with_rows = {topic.id: topic for each in owners.topics.values() for topic in each}
        unowned = owners.values.is_null() & rows.marks.select(IS_NEW).to_series()
        return result, Observed(shares=shares, topics=tuple(with_rows.values()), has_unowned_rows=unowned.any())

    def _told(self, test: DataTest, topic: Topic, rekeyed: pl.DataFrame | None) -> Alerted:
        return alerted_rows(self.router.memories_of(test, topic), rekeyed)

    def _with_groups(self, result: EvaluatedRows, handle: ResultHandle | None) -> EvaluatedRows:
        evaluation, rows, settings = result.evaluation, result.rows, self.router.facts.settings
        if rows is None or handle is None or not rows.marks.height:
            return result
        test, routed_by = evaluation.test, self.router.route(evaluation.test)[0].grouping
        reader = handle.reader if settings.allows_extra_sql(test) else None
        records = Records(test, handle.query, rows.rows, rows.layout.pii_columns, reader, self._cache)
        found, failed, findings = [], [], []
        for name, grouping in settings.groupings.items():
            try:
                values = _values(grouping, records, handle)
            except PersonalColumn as error:
                # A personal column of that name is a problem only for a test that is routed by this grouping.
                if name == routed_by:
                    failed.append(name)
                    findings.append(replace(personal_problem(grouping, str(error)), seen_by=test.key))
            except (Exception, pl.exceptions.PanicException) as error:
                failed.append(name)
                findings.append(_not_found(grouping, evaluation, error, name == routed_by))
            else:
                found += [] if values is None else [values.alias(name)]
                if values is None and name == routed_by and urgency_of(evaluation) is not Urgency.CLEAR:
                    findings.append(_does_not_apply(grouping, test))
        rows = replace(rows, groups=pl.DataFrame(found) if found else None)
        return _noting(replace(result, rows=rows), findings, failed)


def _can_divide(result: EvaluatedRows, grouping: str) -> bool:
    """Whether the rows can be split by owner. If the test fails with no new row, that would alert nobody."""
    rows = result.rows
    if rows is None or not rows.marks.height or grouping in rows.failed_groupings:
        return False
    return urgency_of(result.evaluation) is Urgency.CLEAR or bool(rows.marks.select(IS_NEW.any()).item())


def _noting(result: EvaluatedRows, findings: Sequence[Finding], failed: Sequence[str]) -> EvaluatedRows:
    evaluation, rows = result.evaluation, result.rows
    rows = rows and replace(rows, failed_groupings=(*rows.failed_groupings, *failed))
    return replace(result, rows=rows, evaluation=replace(evaluation, findings=(*evaluation.findings, *findings)))


def _values(grouping: Grouping, records: Records, handle: ResultHandle) -> pl.Series | None:
    """The look-up comes first, as the records' own column of that name may mean something else."""
    lookup, models = grouping.lookup, handle.models
    if lookup is None or records.reader is None or not records.have(lookup.match):
        return records.own_values(grouping.column)
    tables = models.tables if models else {table.unique_id: table for table in handle.query.tables.values()}
    table = lookup_table(lookup, tables)
    places: Mapping[str, Table] = models.tables_read(table.unique_id) if models else handle.query.tables
    if table.pii_columns and (models is None or models.personal_data.in_table(table, [grouping.column])):
        raise PersonalColumn(table.name)
    relations = [relation for relation, each in places.items() if each.unique_id == table.unique_id]
    if not relations:
        raise LookupError(f"{table.name} is ephemeral, so it can't be read. Make it a view.")
    try:
        return records.looked_up(grouping, relations)
    except WarehouseError as error:
        raise WarehouseError(masked_error(replace(records.test, pii_columns=table.pii_columns), str(error))) from None


def _not_found(grouping: Grouping, evaluation: Evaluation, error: BaseException, routes: bool) -> Finding:
    """It is a problem only if some owner would have been told of new rows."""
    test, is_expected = evaluation.test, isinstance(error, WarehouseError) or type(error) is LookupError
    cause = one_line(" ".join(masked_error(test, str(error)).split()), _LONGEST_CAUSE)
    why = f"({cause if is_expected else unexpected(error).message}). Check groupings.{grouping.name} in the config"
    why += f", and that {grouping.lookup.table} is built." if grouping.lookup else "."
    if not routes or urgency_of(evaluation) is Urgency.CLEAR:
        return notice("grouping_failed", f"Some rows are recorded without their {grouping.name} {why}")
    message = f"All the rows of {test.name} go to its usual topics, as their {grouping.name} could not be read {why}"
    return Finding("grouping_failed", message, exit_code=ExitCode.NOT_WRITTEN, seen_by=test.key)


def _does_not_apply(grouping: Grouping, test: DataTest) -> Finding:
    columns = " and ".join(grouping.lookup.match) if grouping.lookup else grouping.column
    message = (
        f"{test.name} has notify_by, and its rows go to its usual topics, as their {columns} can't be had. "
        "Select that in the test and leave extra_sql on, or give the test `meta: {notify_by: false}`."
    )
    return notice("grouping_not_applied", message, test.file)
