"""The tests and rows that `known accept` leaves out: those that it refuses, or that `--key` or `--topic` omits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

import polars as pl

from runner.config.settings import Settings
from runner.errors import Fault, bad_input
from runner.exceptions.files import ExceptionRules
from runner.identity.keys import stored_keys
from runner.identity.selectors import KeySelector, match_keys, not_found, read_keys_file
from runner.model.enums import DbtStatus
from runner.model.findings import ExitCode, Finding, notice
from runner.model.project import DataTest
from runner.model.rows import Guarantee, KeySource, Meaning
from runner.pipeline.recorded_rows import predates_edit
from runner.state.history.records import Record
from runner.text.phrases import did_you_mean, listed, plural
from runner.triage.accept_candidate import AcceptCandidate
from runner.triage.known_rows import IS_EXCEPTED, IS_NEW, is_nameless


def with_sound_exceptions(tests: list[DataTest], exceptions: ExceptionRules, findings: list[Finding]) -> list[DataTest]:
    """Leaves out the tests that have a faulty exception.

    Such an exception covers nothing, so the rows that it was meant for would be accepted for good.
    """
    refused = [test for test in tests if test.unique_id in exceptions.tests_with_bad_rows]
    exit_code = ExitCode.BAD_INPUT if refused else ExitCode.OK
    findings += [replace(finding, exit_code=exit_code) for finding in exceptions.findings if finding.is_problem]
    if refused:
        names = listed(test.name for test in refused)
        findings.append(notice("not_accepted", f"No row of {names} is accepted until its exceptions are corrected."))
    return [test for test in tests if test.unique_id not in exceptions.tests_with_bad_rows]


def refusal_of(test: DataTest, result: Record, settings: Settings) -> Finding | None:
    """Why no row of this result can be accepted, if that is so."""
    status, run_id = result["dbt_status"], result["run_id"]
    if status in (DbtStatus.ERROR, DbtStatus.SKIPPED):
        message = f"{test.name} did not complete in run {run_id}. Once it does, accept it with --rerun."
        return Finding("test_not_completed", message, test.file, exit_code=ExitCode.NOT_JUDGED)
    if result["sampled"]:
        message = f"No row of {test.name} is accepted: run {run_id} had --empty or --sample. Accept from a full run."
        return Finding("no_rows_to_accept", message, test.file)
    if status == DbtStatus.PASS and not test.name_is_shared:
        return None
    if test.name_is_shared:
        code, cause = "duplicate_test_name", "another test has its name. Give each a `name:`."
    elif not test.can_have_snapshot or not result["num_failing_rows"] or result["key_columns"] is None:
        code = "no_rows_to_accept"
        cause = " ".join(result["notes"][-1:]) or "the run has no rows of it. Only a wholesale exception forgives it."
    elif test.meta.unusable:
        code, cause = "invalid_meta", f"its meta can't be read. See why: {settings.command('validate')}"
    elif predates_edit(test, result):
        code, cause = "snapshot_mismatch", f"its arguments, key or personal columns have changed since run {run_id}."
    else:
        return None
    return Finding(code, f"No row of {test.name} is accepted: {cause}", test.file)


def needs_an_end(candidate: AcceptCandidate, until: date | None, replaces: bool) -> Finding | None:
    """Refuses rows without a guarantee, unless their acceptance ends."""
    if until and until < candidate.as_of:
        raise bad_input("usage", f"--until {until} has passed, so nothing would be accepted. Give a later day.")
    meaning, is_count = candidate.meaning or Meaning(), candidate.identity.source is KeySource.COUNT
    takes_rows = not candidate.passed and candidate.rows.select((~IS_EXCEPTED if replaces else IS_NEW).any()).item()
    if until or not takes_rows or not (is_count or meaning.guarantee is Guarantee.NONE):
        return None
    why = meaning.blind_spot or "Its rows are the same whichever records fail, so they identify nothing."
    message = (
        f"No row of {candidate.test.name} is accepted, as other failures could hide behind them. {why} "
        "Change the test, or accept them for a time with --until."
    )
    return Finding("no_row_identity" if is_count else "no_guarantee", message, candidate.test.file)


def acceptable_rows(candidate: AcceptCandidate, findings: list[Finding]) -> AcceptCandidate:
    """The candidate without the rows that are excepted, have no key, or have been fixed since."""
    test, rows = candidate.test, candidate.rows.clear() if candidate.passed else candidate.rows.filter(~IS_EXCEPTED)
    nameless, fixed = is_nameless(candidate.identity), pl.col("fixed_since")
    if count := rows.select(nameless.sum()).item():
        message = (
            f"{test.name}: {plural(count, 'row')} can't be accepted, having no value in the key, or a column in it "
            "that could not be read (a run names it). "
            "Name other columns in the test's meta.primary_key."
        )
        findings.append(notice("no_row_identity", message, test.file))
    if count := rows.select(fixed.sum()).item():
        message = (
            f"{test.name}: {plural(count, 'row')} of run {candidate.run_id} left out, as a later run saw "
            "them fixed. If they fail again and should be known, accept them from a newer run."
        )
        findings.append(notice("not_accepted", message))
    return replace(candidate, rows=rows.filter(~nameless & ~fixed))


def keys_in_file(path: Path, candidates: Sequence[AcceptCandidate]) -> list[KeySelector]:
    """By the key's columns. A file that has none of them may name records by a value that the test returns."""
    try:
        return read_keys_file(path, {name for candidate in candidates for name in candidate.key_kinds})
    except Fault as fault:
        try:
            return read_keys_file(path, {name for candidate in candidates for name in _nameable(candidate)})
        except Fault:
            raise fault from None


def narrowed(
    candidates: Sequence[AcceptCandidate], selectors: Sequence[KeySelector], settings: Settings, keep: bool
) -> list[AcceptCandidate]:
    """Keeps or drops the rows that the selectors match. One that matches nothing is a typo, and stops it all."""
    unmatched, left = {id(selector): selector for selector in selectors}, []
    for candidate in candidates:
        kinds = {name: candidate.kinds[name] for name in _nameable(candidate)}
        fitting = [
            s for s in selectors if candidate.rows.height and (len(candidates) == 1 or s.values.keys() <= kinds.keys())
        ]
        keys, named = candidate.rows["row_key"], sorted({name for s in fitting for name in s.values} & kinds.keys())
        if not set(named) <= candidate.key_kinds.keys():
            keys = stored_keys(candidate.values(named), named, (), None)
        matched, missed = match_keys(
            keys, kinds, fitting, settings.timezone, candidate.identity.hashed, candidate.hasher
        )
        for found in {id(selector) for selector in fitting} - {id(selector) for selector in missed}:
            unmatched.pop(found, None)
        left.append(replace(candidate, rows=candidate.rows.filter(matched if keep else ~matched)))
    if unmatched:
        private = {name for candidate in candidates for name in candidate.pii_columns}
        raise Fault(*not_found(list(unmatched.values()), private, "among the rows to accept"))
    return left


def _nameable(candidate: AcceptCandidate) -> list[str]:
    """The key's columns, and where extra SQL brought the key, also those that the test itself returns."""
    added = set(candidate.meaning.added if candidate.meaning else ())
    carried = not added.isdisjoint(candidate.identity.columns)
    return [name for name in candidate.readable_kinds if name in candidate.key_kinds or (carried and name not in added)]


def of_topics(
    candidates: Sequence[AcceptCandidate], results: Mapping[str, Record], names: Sequence[str]
) -> list[AcceptCandidate]:
    """A row has topics of its own if its test has `notify_by`, and otherwise the test's. `results` is by unique id."""
    wanted = {name.lower() for name in names}
    theirs = {unique_id: {name.lower() for name in each["topics"] or ()} for unique_id, each in results.items()}
    found = set[str]().union(*theirs.values())
    if unknown := sorted(wanted - found):
        step = did_you_mean(unknown[0], found) or (f" Their topics are {listed(sorted(found))}." if found else "")
        raise bad_input("unknown_topic", f"No row of these tests went to '{unknown[0]}' in that run.{step}")
    is_wanted = pl.col("topics").list.eval(pl.element().str.to_lowercase().is_in(wanted)).list.any().fill_null(True)
    own = (each for each in candidates if wanted & theirs[each.test.unique_id])
    return [replace(each, rows=each.rows.filter(is_wanted)) for each in own]
