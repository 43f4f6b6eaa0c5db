"""`known accept`: adds a recorded run's new rows to their tests' snapshots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from runner.commands.answer import Answer
from runner.commands.known.merging import adding, replacing
from runner.commands.known.names import Named, find_test
from runner.commands.known.recorded_rows import (
    Recorded,
    fresh_run,
    is_outdated,
    latest_results,
    load_rows,
    results_of_run,
)
from runner.commands.known.revising import fixed_since, with_exceptions, with_own_key
from runner.commands.known.writer import Intent, Writer
from runner.config.settings import Settings
from runner.dbt.engines import open_engine
from runner.dbt.profile import check_target
from runner.errors import Fault, bad_input
from runner.identity.keys import null_key
from runner.identity.selectors import KeySelector, match_keys, not_found, parse_key, read_keys_file
from runner.model.data_test import DataTest, Kind
from runner.model.findings import ExitCode, Finding, notice
from runner.model.progress import Progress
from runner.model.project import Project
from runner.model.request import Location, Selection
from runner.model.statuses import DbtStatus, RowStatus
from runner.state.snapshots.store import Series, series_of
from runner.text.phrases import listed, plural
from runner.waivers.files import Waivers, read_waivers
from runner.workspace import Workspace, open_workspace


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
    findings = writer.answer.findings
    wanted, unwanted = [parse_key(key) for key in asked.keys], [parse_key(key) for key in asked.exclude_keys]
    project, tests = _tests(workspace, asked)
    waivers = read_waivers(project, settings.exception_files, settings.require_scope)
    tests = _with_sound_exceptions(tests, waivers, findings)
    waivers_of = waivers.by_test()
    # A row's other columns are large, and needed only to test it against exceptions or to key it anew.
    in_full = {test.unique_id for test in tests if asked.replace or test.unique_id in waivers_of}
    recorded = _recorded(workspace, location, tests, in_full, asked, intent.dry_run, progress) if tests else []

    usable = []
    for each in recorded:
        if refusal := _refusal(each, settings):
            # Among all the tests, one that can't have known rows is to be expected.
            expected = not asked.tests and refusal.exit_code is ExitCode.BAD_INPUT
            findings.append(replace(refusal, exit_code=ExitCode.OK) if expected else refusal)
        elif each.result["key_columns"] is not None:
            each = with_exceptions(each, waivers_of.get(each.test.unique_id, ()), settings)
            usable.append(with_own_key(each, settings) if asked.replace else each)
    if asked.keys_file:
        wanted += read_keys_file(asked.keys_file, {name for each in usable for name in each.key_kinds})
    if wanted:
        usable = _narrowed(usable, wanted, settings, keep=True)
    if unwanted:
        usable = _narrowed(usable, unwanted, settings, keep=False)

    catalog, edits = workspace.snapshots.catalog(), []
    for each in usable:
        series = series_of(each.test, catalog)
        each = replace(each, rows=_acceptable_rows(each, series, workspace, findings))
        takes_rows = each.rows.height if asked.replace else (each.rows["row_status"] == RowStatus.NEW.value).any()
        if takes_rows or (asked.replace and series.latest):
            edit = (replacing if asked.replace else adding)(each, writer.change, settings)
            edits.append((Named(each.test.handle, series, each.test), edit))
    writer.write(edits, over_damage=asked.replace)
    run_ids = writer.answer.fields["run_ids"] = sorted({each.result["run_id"] for each in recorded})
    return writer.finish(
        f"Nothing to accept from run {listed(run_ids, 3)}: each failing row was excepted, left out, or known "
        "then or now. To take the rows that fail today, use --rerun."
    )


def _tests(workspace: Workspace, asked: Acceptance) -> tuple[Project, list[DataTest]]:
    check_target(workspace.settings)
    with open_engine(workspace.settings) as engine:
        project = engine.parse()
        named = {test.unique_id: test for test in (find_test(project, name) for name in asked.tests)}
        tests = list(named.values()) or engine.select(Selection(asked.select))
    if not tests:
        raise bad_input("no_tests_selected", "No test was selected. Check the selection with `dbt ls`.")
    return project, tests


def _with_sound_exceptions(tests: list[DataTest], waivers: Waivers, findings: list[Finding]) -> list[DataTest]:
    """A bad row covers nothing, so the rows that it was meant for would be accepted for good."""
    doubtful = [test for test in tests if test.unique_id in waivers.doubtful]
    exit_code = ExitCode.BAD_INPUT if doubtful else ExitCode.OK
    findings += [replace(finding, exit_code=exit_code) for finding in waivers.findings if finding.is_problem]
    if doubtful:
        names = listed(test.name for test in doubtful)
        findings.append(notice("not_accepted", f"No row of {names} is accepted until its exceptions are corrected."))
    return [test for test in tests if test.unique_id not in waivers.doubtful]


def _recorded(
    workspace: Workspace,
    location: Location,
    tests: list[DataTest],
    in_full: set[str],
    asked: Acceptance,
    dry_run: bool,
    progress: Progress,
) -> list[Recorded]:
    history = workspace.history
    if asked.run_id:
        results = results_of_run(history, asked.run_id, tests)
        absent = [test.name for test in tests if test.unique_id not in results]
        if absent and (asked.tests or not results):
            raise bad_input("not_in_run", f"Run {asked.run_id} did not run {listed(absent)}. Leave out --run.")
        return load_rows(history, tests, results, in_full)
    results = {} if asked.rerun else latest_results(history, tests)
    recorded = load_rows(history, tests, results, in_full)
    if unrun := [test for test in tests if test.unique_id not in results]:
        if disabled := [test.name for test in unrun if not test.enabled]:
            raise bad_input("not_in_run", f"{listed(disabled)} is disabled here, so it has no rows to accept.")
        with fresh_run(location, unrun, history, dry_run, progress) as (source, run_id):
            recorded += load_rows(source, unrun, results_of_run(source, run_id, unrun), in_full)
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


def _acceptable_rows(each: Recorded, series: Series, workspace: Workspace, findings: list[Finding]) -> pl.DataFrame:
    test, rows = each.test, each.rows.filter(pl.col("row_status") != RowStatus.EXCEPTED.value)
    if each.result["dbt_status"] == DbtStatus.PASS:
        return rows.clear()
    nameless = rows["row_key"] == null_key(each.identity.columns)
    if count := int(nameless.sum()):
        message = (
            f"{test.name}: {plural(count, 'row')} can't be accepted, having no value in the key. "
            "Name other columns in the test's meta.primary_key."
        )
        findings.append(notice("no_row_identity", message, test.file))
    fixed = fixed_since(replace(each, rows=rows), series, workspace.snapshots)
    if count := int((fixed & (rows["row_status"] == RowStatus.NEW.value)).sum()):
        message = (
            f"{test.name}: {plural(count, 'row')} of run {each.result['run_id']} left out, as a later run saw "
            "them fixed. If they fail again and should be known, accept them from a newer run."
        )
        findings.append(notice("not_accepted", message))
    return rows.filter(~nameless & ~fixed)
