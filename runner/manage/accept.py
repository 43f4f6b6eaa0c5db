"""`known accept`: adds a recorded run's new rows to their tests' snapshots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from runner.config.settings import Settings
from runner.dbt.profile import check_target
from runner.errors import Fault, bad_input
from runner.identity.keys import narrow_identity, narrowed_keys, null_key
from runner.identity.selectors import KeySelector, match_keys, not_found, parse_key, read_keys_file
from runner.manage.answer import Answer
from runner.manage.naming import Named, find_test
from runner.manage.recorded import Recorded, fresh_run, is_outdated, latest_results, load_rows, results_of_run
from runner.manage.writing import Edit, Intent, Writer, same_content
from runner.model.findings import ExitCode, Finding, notice
from runner.model.project import DataTest
from runner.model.request import Location, Selection
from runner.model.snapshot import Change, Draft, Snapshot, Subject
from runner.model.words import DbtStatus, Kind, RowStatus
from runner.phrases import listed, plural
from runner.pipeline.state import Progress
from runner.snapshots.format import ROW_SCHEMA
from runner.snapshots.store import series_of
from runner.storage.parquet import MOMENT
from runner.verdicts.matching import mismatch, rows_under
from runner.workspace import Workspace, open_workspace

_STATUS = pl.col("row_status")


@dataclass(frozen=True)
class Acceptance:
    tests: tuple[str, ...] = ()
    select: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    keys_file: Path | None = None
    exclude_keys: tuple[str, ...] = ()
    run_id: str | None = None
    rerun: bool = False
    replace: bool = False


def accept(location: Location, asked: Acceptance, intent: Intent, progress: Progress) -> Answer:
    """With neither tests nor a selection, it is every test."""
    workspace = open_workspace(location)
    settings, writer = workspace.settings, Writer(workspace, "accept", intent)
    wanted, unwanted = [parse_key(key) for key in asked.keys], [parse_key(key) for key in asked.exclude_keys]
    recorded = _recorded(workspace, location, _tests(workspace, asked), asked, intent.dry_run, progress)
    findings, usable = writer.answer.findings, []
    for each in recorded:
        refusal = _refusal(each, settings)
        if refusal is not None:
            # Among all the tests, one that can't have known rows is to be expected.
            expected = not asked.tests and refusal.exit_code is ExitCode.BAD_INPUT
            findings.append(replace(refusal, exit_code=ExitCode.OK) if expected else refusal)
        elif each.result["key_columns"] is not None:
            usable.append(each)
    if asked.keys_file:
        wanted += read_keys_file(asked.keys_file, {name for each in usable for name in each.key_kinds})
    if wanted:
        usable = _narrowed(usable, wanted, settings, keep=True)
    if unwanted:
        usable = _narrowed(usable, unwanted, settings, keep=False)

    catalog, edits = workspace.snapshots.catalog(), []
    for each in usable:
        rows = _acceptable_rows(each, asked.replace, findings)
        series = series_of(each.test, catalog)
        if rows.height or (asked.replace and series.latest):
            edit = _edit(each, rows, writer.change, asked.replace, settings)
            edits.append((Named(each.test.handle, series, each.test), edit))
    writer.write(edits, over_damage=asked.replace)
    run_ids = sorted({each.result["run_id"] for each in recorded})
    writer.answer.fields["run_ids"] = run_ids
    return writer.finish(f"Nothing to accept: run {listed(run_ids, 3)} has no new rows that are not known by now.")


def _tests(workspace: Workspace, asked: Acceptance) -> list[DataTest]:
    from runner.dbt.session import open_session  # dbt takes seconds to import

    check_target(workspace.settings)
    with open_session(workspace.settings) as session:
        project = session.parse()
        if asked.tests:
            return list({t.unique_id: t for t in (find_test(project, name) for name in asked.tests)}.values())
        tests = session.select(Selection(asked.select))
    if not tests:
        raise bad_input("no_tests_selected", "No test was selected. Check the selection with `dbt ls`.")
    return tests


def _recorded(
    workspace: Workspace, location: Location, tests: list[DataTest], asked: Acceptance, dry: bool, progress: Progress
) -> list[Recorded]:
    history = workspace.history
    if asked.run_id:
        results = results_of_run(history, asked.run_id, tests)
        absent = [test.name for test in tests if test.unique_id not in results]
        if absent and (asked.tests or not results):
            raise bad_input("not_in_run", f"Run {asked.run_id} did not run {listed(absent)}. Leave out --run.")
        return load_rows(history, tests, results)
    results = {} if asked.rerun else latest_results(history, tests)
    recorded = load_rows(history, tests, results)
    if unrun := [test for test in tests if test.unique_id not in results]:
        if disabled := [test.name for test in unrun if not test.enabled]:
            raise bad_input("not_in_run", f"{listed(disabled)} is disabled here, so it has no rows to accept.")
        with fresh_run(location, unrun, history, dry, progress) as (source, run_id):
            recorded += load_rows(source, unrun, results_of_run(source, run_id, unrun))
    return recorded


def _refusal(each: Recorded, settings: Settings) -> Finding | None:
    test, result = each.test, each.result
    status, run_id = result["dbt_status"], result["run_id"]
    if status in (DbtStatus.ERROR, DbtStatus.SKIPPED):
        message = f"{test.name} did not complete in run {run_id}. Once it does, accept it with --rerun."
        return Finding("test_not_completed", message, test.file, exit_code=ExitCode.NOT_JUDGED)
    if status == DbtStatus.PASS and not test.name_is_shared:
        return None
    if test.name_is_shared:
        code, cause = "duplicate_test_name", "another test has its name. Give each a `name:`."
    elif test.kind is Kind.UNIT or not result["num_failing_rows"] or result["key_columns"] is None:
        code = "no_rows_to_accept"
        cause = " ".join(result["notes"][-1:]) or "the run has no rows of it. Only a wholesale exception forgives it."
    elif test.meta.unusable:
        code, cause = "invalid_meta", f"its meta can't be read. See why: {settings.command('validate')}"
    elif is_outdated(test, result):
        code, cause = ("snapshot_mismatch", f"its arguments or meta.primary_key don't fit the rows of run {run_id}.")
    else:
        return None
    return Finding(code, f"No row of {test.name} is accepted: {cause}", test.file)


def _narrowed(
    recorded: list[Recorded], selectors: Sequence[KeySelector], settings: Settings, keep: bool
) -> list[Recorded]:
    """Keeps or drops the rows that the selectors match. One that matches nothing is a typo, and stops it all."""
    unmatched, narrowed = {id(selector): selector for selector in selectors}, []
    for each in recorded:
        fitting = [s for s in selectors if len(recorded) == 1 or set(s.values) <= set(each.key_kinds)]
        fitting = fitting if each.rows.height else []
        matched, missed = match_keys(each.rows["row_key"], each.key_kinds, fitting, settings.timezone)
        for found in {id(selector) for selector in fitting} - {id(selector) for selector in missed}:
            unmatched.pop(found, None)
        narrowed.append(replace(each, rows=each.rows.filter(matched if keep else ~matched)))
    if unmatched:
        private = {name for each in recorded for name in each.result["pii_columns"]}
        raise Fault(*not_found(list(unmatched.values()), private, "among the rows to accept"))
    return narrowed


def _acceptable_rows(each: Recorded, starts_again: bool, findings: list[Finding]) -> pl.DataFrame:
    rows = each.rows.filter(_STATUS != RowStatus.EXCEPTED.value)
    if each.result["dbt_status"] == DbtStatus.PASS:
        return rows.clear()
    nameless = pl.col("row_key") == null_key(each.identity.columns)
    if count := rows.filter(nameless).height:
        message = (
            f"{each.test.name}: {plural(count, 'row')} can't be accepted, having no value in the key. "
            "Name other columns in the test's meta.primary_key."
        )
        findings.append(notice("no_row_identity", message, each.test.file))
    rows = rows.filter(~nameless)
    return rows if starts_again or (rows["row_status"] == RowStatus.NEW.value).any() else rows.clear()


def _edit(each: Recorded, rows: pl.DataFrame, change: Change, starts_again: bool, settings: Settings) -> Edit:
    test, result = each.test, each.result

    def edit(latest: Snapshot | None) -> Draft | None:
        identity, known = each.identity, pl.LazyFrame(schema=ROW_SCHEMA)
        if latest and latest.size and not starts_again:
            ignored = (*test.meta.ignore_columns, *settings.ignore_columns)
            identity = narrow_identity(test, latest.subject.identity, ignored)
            if cause := mismatch(test, latest.subject, identity, each.identity.columns):
                message = f"No row of {test.name} is accepted: {cause}. Start its snapshot again with --replace."
                raise bad_input("snapshot_mismatch", message, test.file)
            known = rows_under(latest, identity.columns).select(ROW_SCHEMA.names())
        keyed = rows.lazy()
        if identity.columns != each.identity.columns:
            keyed = keyed.with_columns(row_key=narrowed_keys(pl.col("row_key"), identity.columns))
        added = (
            keyed.group_by("row_key")
            .agg(pl.col("copies").sum(), pl.col("first_seen").min(), is_new=(_STATUS == RowStatus.NEW.value).any())
            .join(known.select("row_key", had="copies", known_since="first_seen"), on="row_key", how="left")
            .filter((pl.col("is_new") | starts_again) & (pl.col("copies") > pl.col("had").fill_null(0)))
            .with_columns(
                first_seen=pl.coalesce("known_since", "first_seen"),
                accepted_at=pl.lit(change.at, MOMENT),
                accepted_by=pl.lit(change.by),
                reason=pl.lit(change.reason),
                sql_hash=pl.lit(result["sql_hash"]),
                inputs_hash=pl.lit(result["inputs_hash"]),
            )
            .select(ROW_SCHEMA.names())
            .collect()
        )
        subject = Subject(
            test.package,
            test.name,
            identity,
            {name: kind for name, kind in each.key_kinds.items() if name in identity.columns},
            tuple(result["pii_columns"]),
            test.arguments_hash,
            test.generic,
            test.column,
        )
        draft = Draft(subject, pl.concat([known.join(added.lazy(), on="row_key", how="anti"), added.lazy()]))
        if starts_again:
            return None if latest and same_content(latest, draft, ("row_key", "copies")) else draft
        return draft if added.height else None

    return edit
