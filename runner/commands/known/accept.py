"""`known accept`: adds a recorded run's new rows to their tests' snapshots."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cache, partial
from pathlib import Path

from runner.commands.answer import CommandResult
from runner.commands.known.accept_filters import (
    acceptable_rows,
    keys_in_file,
    narrowed,
    needs_an_end,
    of_topics,
    refusal_of,
    with_sound_exceptions,
)
from runner.commands.known.fresh_run import fresh_run
from runner.commands.known.names import Named, find_test
from runner.commands.known.writer import Edit, Intent, Writer
from runner.config.settings import Settings
from runner.dbt.engines import open_engine
from runner.dbt.profile import check_target
from runner.errors import StorageError, bad_input
from runner.exceptions.files import read_exceptions
from runner.identity.selectors import parse_key
from runner.model.enums import DbtStatus
from runner.model.exception_rule import ExceptionRule
from runner.model.findings import ExitCode, Finding, notice
from runner.model.moments import now
from runner.model.progress import Progress
from runner.model.project import DataTest, Project, with_ancestors
from runner.model.request import Location, RunRequest, Selection
from runner.model.rows import Guarantee, Hash, KeySource
from runner.pipeline.recorded_rows import fixed_since, latest_results, load_candidates, results_of_run, runs_with_vars
from runner.pipeline.renames import carry_over
from runner.privacy.samples import masked_key
from runner.state.history.records import Record
from runner.state.history.store import History
from runner.state.history.tables import new_run_id
from runner.state.snapshots.store import series_of
from runner.state.storage.locations import state_address
from runner.text.dates import parse_last_day
from runner.text.phrases import listed, plural
from runner.text.rows import describe_row
from runner.text.shell import ENDS_IN_A_WEEK
from runner.triage.accept import Terms, adding, default_end, replacing
from runner.triage.accept_candidate import AcceptCandidate, unchecked_exception, with_exceptions, with_own_key
from runner.triage.known_rows import IS_NEW
from runner.workspace import Workspace, day_in_force, open_workspace

_SAMPLES = 3
_PROMISES = {
    Guarantee.EXACT: "Any other record that fails is reported.",
    Guarantee.COUNTED: "More records or a worse measure is reported. A swap that leaves the numbers equal is not.",
    Guarantee.NONE: "Other failures can hide behind these.",
}


@dataclass(frozen=True)
class Acceptance:
    """The command's arguments."""

    tests: tuple[str, ...] = ()
    select: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    keys_file: Path | None = None
    exclude_keys: tuple[str, ...] = ()
    topics: tuple[str, ...] = ()
    run_id: str | None = None
    rerun: bool = False
    replace: bool = False
    until: str | None = None
    yes: bool = False
    downstream: bool = False

    @property
    def names_keys(self) -> bool:
        return bool(self.keys or self.keys_file)


def accept(location: Location, asked: Acceptance, intent: Intent, progress: Progress) -> CommandResult:
    """With neither tests nor a selection, it is every test."""
    if asked.replace and (asked.names_keys or asked.topics):
        message = "--replace with --key, --keys-file or --topic would drop all other known rows. Try --exclude-key."
        raise bad_input("usage", message)
    workspace = open_workspace(location, intent.dry_run)
    settings, writer = workspace.settings, Writer(workspace, "accept", intent)
    findings, until = writer.answer.findings, _last_day(asked.until, settings)
    wanted, unwanted = [parse_key(key) for key in asked.keys], [parse_key(key) for key in asked.exclude_keys]
    project, tests = _tests(workspace, asked)
    findings += carry_over(workspace, project, new_run_id(now()))
    exceptions = read_exceptions(project, settings.exception_files, settings.require_scope)
    tests, exceptions_of = with_sound_exceptions(tests, exceptions, findings), exceptions.by_test()
    request = RunRequest(location, dry_run=intent.dry_run, afresh=asked.replace and not asked.run_id)
    # A row's other columns are large, and needed only to except it, to name it or to key it anew.
    in_full = {
        t.unique_id for t in tests if asked.replace or asked.names_keys or unwanted or t.unique_id in exceptions_of
    }
    results, candidates, skipped = _recorded(workspace, request, tests, in_full, asked, progress)
    candidates = of_topics(candidates, results, asked.topics) if asked.topics else candidates
    writer.change = replace(
        writer.change, at=now()
    )  # so that `--downstream` waits for a run after any that we just made
    # A model that a build did not reach may not exist yet, and `accept --all && retry` must still work.
    unrun = {name for name in skipped if results[name]["dbt_status"] in (DbtStatus.SKIPPED, DbtStatus.ERROR)}
    if unrun:
        names = listed((test.name for test in tests if test.unique_id in unrun), 3)
        findings.append(notice("not_accepted", f"These tests were skipped, and have no rows to accept yet: {names}."))
    usable, endless = [], []
    for candidate, fixed in zip(candidates, fixed_since(workspace.history, candidates), strict=True):
        test, result = candidate.test, results[candidate.test.unique_id]
        refusal = refusal_of(test, result, settings)
        if test.unique_id in unrun or (refusal is None and result["key_columns"] is None):
            continue
        hasher = None if refusal else _hasher(workspace, candidate.identity.secret_id, intent)
        candidate = replace(candidate, rows=candidate.rows.with_columns(fixed_since=fixed), hasher=hasher)
        keyed = refusal or _as_to_be_stored(candidate, exceptions_of.get(test.unique_id, ()), asked, settings)
        if not isinstance(keyed, Finding) and (refusal := needs_an_end(keyed, until, asked.replace)):
            keyed = refusal
            endless.append(test.handle)
        if not isinstance(keyed, Finding):
            usable.append(keyed)
        elif asked.tests or keyed.exit_code is not ExitCode.BAD_INPUT:
            findings.append(keyed)
        else:  # among all the tests, one that can't have known rows is to be expected
            findings.append(replace(keyed, exit_code=ExitCode.OK))
    wanted += keys_in_file(asked.keys_file, usable) if asked.keys_file else []
    usable = narrowed(usable, wanted, settings, keep=True) if wanted else usable
    usable = narrowed(usable, unwanted, settings, keep=False) if unwanted else usable

    _write(workspace, project, usable, asked, until, writer)
    if endless and not asked.tests:
        writer.answer.parts.append(_for_a_week(endless, asked, writer.change.reason, settings))
    run_ids = writer.answer.fields["run_ids"] = sorted({candidate.run_id for candidate in candidates})
    return writer.finish(
        f"Nothing to accept from run {listed(run_ids, 3)}: each failing row was excepted, left out, or known "
        "then or now. To take the rows that fail today, use --rerun."
    )


def _write(
    workspace: Workspace,
    project: Project,
    usable: Sequence[AcceptCandidate],
    asked: Acceptance,
    until: date | None,
    writer: Writer,
) -> None:
    """Writes a version for each test that has rows to accept, and says what each now guarantees."""
    settings, findings = workspace.settings, writer.answer.findings
    edits: list[tuple[Named, Edit]] = []
    details: dict[str, list[str]] = {}
    catalog = workspace.snapshots.catalog()
    skipped_in = cache(partial(_skipped_tests, workspace.history, project))
    for candidate in (acceptable_rows(candidate, findings) for candidate in usable):
        series, terms = series_of(candidate.test, catalog), _terms(candidate, writer, asked, until, settings)
        takes_rows = candidate.rows.height if asked.replace or terms.renews else candidate.has_new_rows
        if takes_rows or (asked.replace and series.latest):
            edit: Edit = partial(adding, candidate, terms, settings, workspace.secrets.by_id)
            edit = partial(replacing, candidate, terms, settings) if asked.replace else edit
            edits.append((Named(candidate.test.handle, series, candidate.test), edit))
            details[candidate.test.handle] = _key_and_sample(candidate, terms)
            details[candidate.test.handle] += [_downstream(project, candidate, skipped_in)] if asked.downstream else []
    writer.write(edits, over_damage=asked.replace, details=details)
    if writer.changes:
        verb = "would be" if writer.dry_run else "are"
        writer.answer.parts.append(f"The known rows {verb} kept in {state_address(settings.state, settings.env)}.")


def _for_a_week(handles: Sequence[str], asked: Acceptance, reason: str, settings: Settings) -> str:
    """The command for the tests that `--all` left out, since their rows have no guarantee."""
    source = ("--run", asked.run_id) if asked.run_id else ("--replace",) if asked.replace else ()
    topics = (word for topic in asked.topics for word in ("--topic", topic))
    command = settings.command("known", "accept", *handles, *source, *topics, *ENDS_IN_A_WEEK, "--reason", reason)
    return f"To accept the rows that have no guarantee for a week: {command}"


def _hasher(workspace: Workspace, secret_id: str | None, intent: Intent) -> Hash | None:
    try:
        return workspace.secrets.by_id(secret_id) if secret_id else None
    except StorageError:
        if intent.dry_run:  # its own run had a secret that was never stored
            return workspace.secrets.current()
        raise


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


def _recorded(
    workspace: Workspace,
    request: RunRequest,
    tests: list[DataTest],
    in_full: set[str],
    asked: Acceptance,
    progress: Progress,
) -> tuple[dict[str, Record], list[AcceptCandidate], set[str]]:
    """Each test's result and rows, and the unique ids of those among many that their last run skipped."""
    history, settings = workspace.history, workspace.settings

    def skipped_in(results: Mapping[str, Record]) -> set[str]:
        return {name for name, each in results.items() if each["dbt_status"] == DbtStatus.SKIPPED and not asked.tests}

    if not tests:
        return {}, [], set()
    if asked.run_id:
        results = results_of_run(history, asked.run_id, tests)
        absent = [test.name for test in tests if test.unique_id not in results]
        if absent and (asked.tests or not results):
            raise bad_input("not_in_run", f"Run {asked.run_id} did not run {listed(absent)}. Leave out --run.")
        if settings.cli_vars and not runs_with_vars(history, [asked.run_id], settings):
            raise bad_input("usage", f"Run {asked.run_id} had other vars than --vars gives. Leave out one of the two.")
        return results, load_candidates(history, tests, results, in_full), skipped_in(results)
    results = {} if asked.rerun else latest_results(history, tests, settings)
    skipped = skipped_in(results)
    results = {name: result for name, result in results.items() if name not in skipped}
    candidates = load_candidates(history, tests, results, in_full)
    if asked.replace:  # a run that lacks today's key can't start a snapshot again
        candidates = [candidate for candidate in candidates if candidate.meaning and with_own_key(candidate, settings)]
        results = {candidate.test.unique_id: results[candidate.test.unique_id] for candidate in candidates}
    if unrun := [test for test in tests if test.unique_id not in results]:
        if disabled := [test.name for test in unrun if not test.enabled]:
            raise bad_input("not_in_run", f"{listed(disabled)} is disabled here, so it has no rows to accept.")
        with fresh_run(request, unrun, history, progress) as (source, run_id):
            fresh = results_of_run(source, run_id, unrun)
            results, candidates = results | fresh, candidates + load_candidates(source, unrun, fresh, in_full)
    return results, candidates, skipped


def _as_to_be_stored(
    candidate: AcceptCandidate, exceptions: Sequence[ExceptionRule], asked: Acceptance, settings: Settings
) -> AcceptCandidate | Finding:
    """The rows with today's exceptions applied, under the key that they are to be stored with.

    That is the key that the run used, unless `--replace` starts again with the key that the test would get today.
    """
    if unchecked := unchecked_exception(candidate, exceptions):
        exception, column = unchecked
        message = (
            f"No row of {candidate.test.name} is accepted: run {candidate.run_id} did not record {column}, so the rows "
            "that this exception covers can't be left out. Correct the name if it is wrong, and use --rerun."
        )
        return Finding("no_rows_to_accept", message, exception.file, exception.line)
    candidate, natural = with_exceptions(candidate, exceptions, settings), candidate.natural_identity(settings)
    used = candidate.identity
    if not asked.replace and (natural.columns, natural.weighted) != (used.columns, used.weighted):
        return candidate
    message = (
        f"No row of {candidate.test.name} is accepted: run {candidate.run_id} has its new key masked. Use --rerun."
    )
    return with_own_key(candidate, settings) or Finding("snapshot_mismatch", message, candidate.test.file)


def _terms(
    candidate: AcceptCandidate, writer: Writer, asked: Acceptance, until: date | None, settings: Settings
) -> Terms:
    may_grow, downstream = asked.yes or writer.dry_run, candidate.run_id if asked.downstream else None
    if until is None and (end := default_end(candidate, settings, day_in_force(None, settings))):
        return Terms(writer.change, end, may_grow=may_grow)
    # Someone who names rows that are known already, and gives `--until`, wants to change their end.
    names_known = asked.names_keys or (bool(asked.tests) and not candidate.has_new_rows)
    renews = until is not None and (names_known or asked.replace)
    return Terms(writer.change, until, renews, may_grow, downstream)


def _skipped_tests(history: History, project: Project, run_id: str) -> list[DataTest]:
    """A dry run's own run is not in the history, and skipped nothing."""
    results = results_of_run(history, run_id, project.tests) if run_id in history.run_ids() else {}
    return [test for test in project.tests if results.get(test.unique_id, {}).get("dbt_status") == DbtStatus.SKIPPED]


def _downstream(project: Project, candidate: AcceptCandidate, skipped_in: Callable[[str], list[DataTest]]) -> str:
    """What `--downstream` will do for this test's rows."""
    from runner.triage.downstream import tested_columns  # sqlglot is slow to import

    if not (candidate.meaning and tested_columns(candidate.test, candidate.meaning, candidate.identity)):
        return "Downstream: nothing is accepted there, as these rows are not records with their table's key."
    own = candidate.test.table_ids
    names = [test.name for test in skipped_in(candidate.run_id) if own <= with_ancestors(project, test.table_ids)]
    if not names:
        return f"Downstream: this failure held back no test in run {candidate.run_id}."
    return (
        f"Downstream: {plural(len(names), 'test')} that it held back will accept the same records once, at their next "
        f"run, where the same fault shows: {listed(names, 3)}."
    )


def _key_and_sample(candidate: AcceptCandidate, terms: Terms) -> list[str]:
    """The key, a few accepted rows and what the key can miss, so that a bad key is seen at once."""
    identity, meaning = candidate.identity, candidate.meaning
    key = listed(identity.columns) or (
        "none; only the number of rows" if identity.source is KeySource.COUNT else "the table"
    )
    kind = ", with its gap to passing" if identity.measured else ", with its count" if identity.weighted else ""
    lines = [f"Key: {key}{kind}" + " (the whole row)" * (identity.source is KeySource.WHOLE_ROW)]
    is_new = candidate.rows.select(IS_NEW).to_series()
    first = (is_new if is_new.any() else ~is_new).arg_true().head(_SAMPLES)
    # A log may be public, so it gets the shown columns alone.
    for row_key in candidate.rows["row_key"].gather(first):
        shown = masked_key(row_key, candidate.pii_columns)
        if identity.source is KeySource.WHOLE_ROW:
            shown = {name: value for name, value in shown.items() if name in candidate.shown_columns}
        lines += [f"Such as: {describe_row(shown)}"] if shown else []
    if meaning and meaning.guarantee:
        promise = f"Guarantee: {meaning.guarantee}. {_PROMISES[meaning.guarantee]} {meaning.blind_spot or ''}"
        lines.append(promise.strip())
    lines += [f"Until: {terms.until}. After that day they are new again."] if terms.until else []
    return list(dict.fromkeys(lines))
