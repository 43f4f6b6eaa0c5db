"""`known accept`: adds a recorded run's new rows to their tests' snapshots."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import polars as pl

from runner.commands.answer import Answer
from runner.commands.known.chosen_keys import keys_in_file, narrowed
from runner.commands.known.names import Named, find_test
from runner.commands.known.recorded_rows import (
    Result,
    fixed_since,
    fresh_run,
    is_outdated,
    latest_results,
    load_offers,
    results_of_run,
    runs_with_vars,
)
from runner.commands.known.writer import Edit, Intent, Writer
from runner.config.settings import Settings
from runner.dbt.engines import open_engine
from runner.dbt.profile import check_target
from runner.errors import bad_input
from runner.identity.selectors import parse_key
from runner.model.data_test import DataTest
from runner.model.findings import ExitCode, Finding, notice
from runner.model.progress import Progress
from runner.model.project import Project
from runner.model.request import Location, RunRequest, Selection
from runner.model.rows import KeySource
from runner.model.statuses import DbtStatus
from runner.privacy.columns import masked_key
from runner.rules.accept import Terms, adding, replacing
from runner.rules.known_rows import IS_EXCEPTED, IS_NEW, is_nameless
from runner.rules.offer import Offer, with_exceptions, with_own_key
from runner.state.snapshots.store import series_of
from runner.text.dates import parse_last_day
from runner.text.phrases import listed, plural
from runner.text.rows import describe_row
from runner.waivers.files import Waivers, read_waivers
from runner.workspace import Workspace, day_in_force, open_workspace

# A feed that has died looks the same every day, so a measure against the clock is not accepted for good by default.
_AGAINST_THE_CLOCK = timedelta(days=7)
_SAMPLES = 3


@dataclass(frozen=True)
class Acceptance:
    """The command's arguments."""

    tests: tuple[str, ...] = ()
    select: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    keys_file: Path | None = None
    exclude_keys: tuple[str, ...] = ()
    run_id: str | None = None
    rerun: bool = False
    replace: bool = False
    until: str | None = None

    @property
    def names_keys(self) -> bool:
        return bool(self.keys or self.keys_file)


def accept(location: Location, asked: Acceptance, intent: Intent, progress: Progress) -> Answer:
    """With neither tests nor a selection, it is every test."""
    if asked.replace and asked.names_keys:
        message = "--replace with --key or --keys-file would drop every other known row. Use one, or --exclude-key."
        raise bad_input("usage", message)
    workspace = open_workspace(location)
    settings, writer = workspace.settings, Writer(workspace, "accept", intent)
    findings, until = writer.answer.findings, _last_day(asked.until, settings)
    wanted, unwanted = [parse_key(key) for key in asked.keys], [parse_key(key) for key in asked.exclude_keys]
    project, tests = _tests(workspace, asked)
    waivers = read_waivers(project, settings.exception_files, settings.require_scope)
    tests, waivers_of = _with_sound_exceptions(tests, waivers, findings), waivers.by_test()
    request = RunRequest(location, dry_run=intent.dry_run, afresh=asked.replace and not asked.run_id)
    # A row's other columns are large, and needed only to except it, to name it or to key it anew.
    in_full = {t.unique_id for t in tests if asked.replace or asked.names_keys or unwanted or t.unique_id in waivers_of}
    results, offers = _recorded(workspace, request, tests, in_full, asked, progress) if tests else ({}, [])
    catalog, usable = workspace.snapshots.catalog(), []

    def refuse(refusal: Finding) -> None:
        # Among all the tests, one that can't have known rows is to be expected.
        expected = not asked.tests and refusal.exit_code is ExitCode.BAD_INPUT
        findings.append(replace(refusal, exit_code=ExitCode.OK) if expected else refusal)

    # A build skips the tests behind the one that stopped it, and `accept --all && retry` must still work.
    skipped = [o for o in offers if results[o.test.unique_id]["dbt_status"] == DbtStatus.SKIPPED and not asked.tests]
    if skipped:
        names = listed((offer.test.name for offer in skipped), 3)
        findings.append(notice("not_accepted", f"These tests were skipped, and have no rows to accept yet: {names}."))
        offers = [offer for offer in offers if results[offer.test.unique_id]["dbt_status"] != DbtStatus.SKIPPED]
    for offer, fixed in zip(offers, fixed_since(workspace.history, offers), strict=True):
        result = results[offer.test.unique_id]
        if refusal := _refusal(offer.test, result, settings):
            refuse(refusal)
        elif result["key_columns"] is not None:
            offer = replace(offer, rows=offer.rows.with_columns(fixed_since=fixed))
            offer = with_exceptions(offer, waivers_of.get(offer.test.unique_id, ()), settings)
            keyed = _with_key_to_store(offer, asked, settings)
            if isinstance(keyed, Finding):
                refuse(keyed)
            elif refusal := _needs_an_end(keyed, until):
                refuse(refusal)
            else:
                usable.append(keyed)
    wanted += keys_in_file(asked.keys_file, usable) if asked.keys_file else []
    usable = narrowed(usable, wanted, settings, keep=True) if wanted else usable
    usable = narrowed(usable, unwanted, settings, keep=False) if unwanted else usable

    edits: list[tuple[Named, Edit]] = []
    details: dict[str, list[str]] = {}
    for offer in (_acceptable(offer, findings) for offer in usable):
        series, terms = series_of(offer.test, catalog), _terms(offer, writer, asked, until, settings)
        takes_rows = offer.rows.height if asked.replace or terms.renews else offer.rows.select(IS_NEW.any()).item()
        if takes_rows or (asked.replace and series.latest):
            edit = partial(replacing if asked.replace else adding, offer, terms, settings)
            edits.append((Named(offer.test.handle, series, offer.test), edit))
            details[offer.test.handle] = _key_and_sample(offer, terms)
    writer.write(edits, over_damage=asked.replace, details=details)
    run_ids = writer.answer.fields["run_ids"] = sorted({offer.run_id for offer in offers})
    return writer.finish(
        f"Nothing to accept from run {listed(run_ids, 3)}: each failing row was excepted, left out, or known "
        "then or now. To take the rows that fail today, use --rerun."
    )


def _last_day(text: str | None, settings: Settings) -> date | None:
    try:
        return None if text is None else parse_last_day(text, day_in_force(None, settings))
    except ValueError as error:
        raise bad_input("usage", f"--until '{text}' {error}. Write it as YYYY-MM-DD, or as days such as 3d.") from None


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
    request: RunRequest,
    tests: list[DataTest],
    in_full: set[str],
    asked: Acceptance,
    progress: Progress,
) -> tuple[dict[str, Result], list[Offer]]:
    history, settings = workspace.history, workspace.settings
    if asked.run_id:
        results = results_of_run(history, asked.run_id, tests)
        absent = [test.name for test in tests if test.unique_id not in results]
        if absent and (asked.tests or not results):
            raise bad_input("not_in_run", f"Run {asked.run_id} did not run {listed(absent)}. Leave out --run.")
        if settings.cli_vars and not runs_with_vars(history, [asked.run_id], settings):
            raise bad_input("usage", f"Run {asked.run_id} had other vars than --vars gives. Leave out one of the two.")
        return results, load_offers(history, tests, results, in_full)
    results = {} if asked.rerun else latest_results(history, tests, settings)
    offers = load_offers(history, tests, results, in_full)
    if asked.replace:  # a run that lacks today's key can't start a snapshot again
        offers = [offer for offer in offers if offer.meaning and with_own_key(offer, settings)]
        results = {offer.test.unique_id: results[offer.test.unique_id] for offer in offers}
    if unrun := [test for test in tests if test.unique_id not in results]:
        if disabled := [test.name for test in unrun if not test.enabled]:
            raise bad_input("not_in_run", f"{listed(disabled)} is disabled here, so it has no rows to accept.")
        with fresh_run(request, unrun, history, progress) as (source, run_id):
            fresh = results_of_run(source, run_id, unrun)
            results, offers = results | fresh, offers + load_offers(source, unrun, fresh, in_full)
    return results, offers


def _refusal(test: DataTest, result: Result, settings: Settings) -> Finding | None:
    status, run_id = result["dbt_status"], result["run_id"]
    if status in (DbtStatus.ERROR, DbtStatus.SKIPPED):
        message = f"{test.name} did not complete in run {run_id}. Once it does, accept it with --rerun."
        return Finding("test_not_completed", message, test.file, exit_code=ExitCode.NOT_JUDGED)
    if status == DbtStatus.PASS and not test.name_is_shared:
        return None
    if test.name_is_shared:
        code, cause = "duplicate_test_name", "another test has its name. Give each a `name:`."
    elif not test.can_have_snapshot or not result["num_failing_rows"] or result["key_columns"] is None:
        code = "no_rows_to_accept"
        cause = " ".join(result["notes"][-1:]) or "the run has no rows of it. Only a wholesale exception forgives it."
    elif test.meta.unusable:
        code, cause = "invalid_meta", f"its meta can't be read. See why: {settings.command('validate')}"
    elif is_outdated(test, result):
        code, cause = ("snapshot_mismatch", f"its arguments or meta.primary_key don't fit the rows of run {run_id}.")
    else:
        return None
    return Finding(code, f"No row of {test.name} is accepted: {cause}", test.file)


def _with_key_to_store(offer: Offer, asked: Acceptance, settings: Settings) -> Offer | Finding:
    """The test's own key, unless the run used a snapshot's and the rows are added to that."""
    natural = offer.natural_identity(settings)
    if not asked.replace and (natural.columns, natural.weighted) != (offer.identity.columns, offer.identity.weighted):
        return offer
    message = f"No row of {offer.test.name} is accepted: run {offer.run_id} has its new key masked. Use --rerun."
    return with_own_key(offer, settings) or Finding("snapshot_mismatch", message, offer.test.file)


def _needs_an_end(offer: Offer, until: date | None) -> Finding | None:
    if until and until < offer.as_of:
        raise bad_input("usage", f"--until {until} has passed, so nothing would be accepted. Give a later day.")
    if (
        until
        or offer.identity.source is not KeySource.COUNT
        or offer.passed
        or not offer.rows.select(IS_NEW.any()).item()
    ):
        return None
    message = (
        f"No row of {offer.test.name} is accepted: its rows are the same whichever records fail, so they identify "
        "nothing. Select a key in the test, or accept their number for a time with --until."
    )
    return Finding("no_row_identity", message, offer.test.file)


def _acceptable(offer: Offer, findings: list[Finding]) -> Offer:
    test, rows = offer.test, offer.rows.clear() if offer.passed else offer.rows.filter(~IS_EXCEPTED)
    nameless, fixed = is_nameless(offer.identity), pl.col("fixed_since")
    if count := rows.select(nameless.sum()).item():
        message = (
            f"{test.name}: {plural(count, 'row')} can't be accepted, having no value in the key. "
            "Name other columns in the test's meta.primary_key."
        )
        findings.append(notice("no_row_identity", message, test.file))
    if count := rows.select(fixed.sum()).item():
        message = (
            f"{test.name}: {plural(count, 'row')} of run {offer.run_id} left out, as a later run saw "
            "them fixed. If they fail again and should be known, accept them from a newer run."
        )
        findings.append(notice("not_accepted", message))
    return replace(offer, rows=rows.filter(~nameless & ~fixed))


def _terms(offer: Offer, writer: Writer, asked: Acceptance, until: date | None, settings: Settings) -> Terms:
    if until is None and offer.meaning and offer.meaning.by_clock:
        return Terms(writer.change, day_in_force(None, settings) + _AGAINST_THE_CLOCK)
    # Named rows that are known already can only be meant to get the new end.
    renews = until is not None and (
        asked.names_keys or (bool(asked.tests) and not offer.rows.select(IS_NEW.any()).item())
    )
    return Terms(writer.change, until, renews)


def _key_and_sample(offer: Offer, terms: Terms) -> list[str]:
    """So that a bad key is seen before it hides anything."""
    identity, meaning = offer.identity, offer.meaning
    key = listed(identity.columns) or (
        "none; only the number of rows" if identity.source is KeySource.COUNT else "the table"
    )
    kind = ", with its gap to passing" if identity.measured else ", with its count" if identity.weighted else ""
    lines = [f"Key: {key}{kind}" + " (the whole row)" * (identity.source is KeySource.WHOLE_ROW)]
    is_new = offer.rows.select(IS_NEW).to_series()
    first = (is_new if is_new.any() else ~is_new).arg_true().head(_SAMPLES)
    # A log may be public, so it gets the shown columns alone.
    for row_key in offer.rows["row_key"].gather(first):
        shown = {
            k: v
            for k, v in masked_key(row_key, offer.pii_columns).items()
            if k in offer.shown_columns or identity.source is not KeySource.WHOLE_ROW
        }
        lines += [f"Such as: {describe_row(shown)}"] if shown else []
    if meaning and meaning.blind_spot and identity.source is not KeySource.DECLARED:
        lines.append(f"Mind: {meaning.blind_spot}")
    return [
        *dict.fromkeys(lines),
        *([f"Until: {terms.until}. After that day they are new again."] if terms.until else []),
    ]
