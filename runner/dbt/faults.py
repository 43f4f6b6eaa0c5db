"""The wording of what can go wrong in dbt, however it is driven."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from runner.config.settings import Settings
from runner.errors import Fault, TooManyRows, UnusableColumns, WarehouseError, bad_input, not_judged
from runner.model.findings import ExitCode, Finding, notice
from runner.model.project import DataTest, Table, names_exceptions_seed
from runner.model.result import BuiltNode
from runner.privacy.database_errors import masked_error
from runner.text.phrases import listed, plural

_TO_GATE = "To gate on verdicts, use `run-data-tests build`, or `dbt run` and then `dbt test`."
# What a second try would not cure.
_LASTING_CAUSES = (
    (r"more than once|duplicate|ambiguous", "Give each of its columns a name of its own."),
    (r"permission|privilege|denied", "Let the role read all of its columns."),
)


def cause_of(error: object) -> str:
    """dbt's message without its colours, its indentation and its paths into the run's own folder."""
    lines = (line.strip() for line in re.sub(r"\x1b\[[0-9;]*m", "", str(error)).splitlines())
    return "\n".join(line for line in lines if line.strip("^") and not line.startswith("compiled code at"))


def brief(message: str) -> str:
    """The first lines that say something. dbt puts a heading such as "Runtime Error" above each wrapped error."""
    return " ".join(_without_headings(message)[:2]) or message


def with_batch_error(message: str, error: str | None) -> str:
    """A microbatch model's result says only how many batches succeeded. `error` is a failed one's, from dbt's log."""
    if not (found := re.fullmatch(r"ERROR|PARTIAL SUCCESS \((\d+)/(\d+)\)", message)):
        return cause_of(message)
    failed = f"{int(found[2]) - int(found[1])} of its {found[2]} batches" if found[1] else "Its batches"
    cause = "\n".join(_without_headings(cause_of((error or "").rpartition("Exception on worker thread.")[2])))
    return f"{failed} failed: {cause or 'dbt gave no cause. Its debug log may have one.'}"


def _without_headings(message: str) -> list[str]:
    heading = r"(Runtime|Database|Compilation) Error( in .*)?"
    return [line for line in message.splitlines() if not re.fullmatch(heading, line)]


def parse_failed(settings: Settings, cause: str, is_encoding: bool) -> Fault:
    if is_encoding and (files := _files_not_utf8(settings.project_dir)):
        return Fault(*files)
    return not_judged("dbt_parse_failed", f"dbt could not parse the project. `dbt parse` shows the same:\n{cause}")


def _files_not_utf8(root: Path) -> list[Finding]:
    """dbt crashes on such a file without saying which it is."""
    found = []
    for folder, folders, names in os.walk(root, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "site-packages")
        for path in (Path(folder, name) for name in names if name.endswith((".csv", ".sql", ".yml", ".md"))):
            try:
                path.read_bytes().decode()
            except UnicodeDecodeError as error:
                step = "Save it as UTF-8" + (' (in Excel: "CSV UTF-8").' if path.suffix == ".csv" else ".")
                found.append(
                    Finding(
                        "unreadable_exceptions" if names_exceptions_seed(path.stem) else "dbt_parse_failed",
                        f"{path.name} is not UTF-8, and dbt can't parse a project with such a file. {step}",
                        path.relative_to(root).as_posix(),
                        error.object.count(b"\n", 0, error.start) + 1,
                        ExitCode.NOT_JUDGED,
                    )
                )
            except OSError:
                continue
    return found


def bad_arguments(cause: str) -> Fault:
    return bad_input("usage", f"dbt refused its arguments: {cause}")


def bad_selection(cause: str) -> Fault:
    return bad_input("invalid_selection", f"dbt refused the selection: {cause}")


def run_failed(settings: Settings, cause: str, started: bool) -> Fault:
    """dbt gave up, before it reached the warehouse or after it had `started`."""
    if started:
        return not_judged("dbt_failed", f"dbt stopped before it was done:\n{cause}")
    if re.search("--(defer|state)", cause):
        return bad_arguments(cause)
    step = f"Check the profile with `dbt debug --target {shlex.quote(settings.target)}`."
    return not_judged("dbt_connection_failed", f"dbt could not start on the warehouse. {step}\n{cause}")


def selects_nothing(criterion: str) -> Finding:
    return notice("selects_nothing", f"'{criterion}' selects nothing. Check its spelling with `dbt ls`.")


def other_result(unique_id: str, status: str, cause: str) -> Finding:
    """dbt reports a failure of something that is neither a test nor built: a hook, a check of v2's, or a newer kind."""
    kind, name = unique_id.partition(".")[0], unique_id.split(".", 2)[-1]
    code, message = {
        "operation": ("hook_failed", f"A dbt hook failed. {cause}"),
        "check": ("dbt_check_failed", f"dbt's check {name} did not pass. `dbt check {name}` shows its rows. {cause}"),
    }.get(kind, ("unknown_result", f"dbt gave {unique_id} the status '{status}'. Look it up in dbt's log. {cause}"))
    return Finding(code, message.strip(), exit_code=ExitCode.NOT_JUDGED)


def skipped(tests: int, models: int, is_gated: bool) -> Finding:
    """dbt skipped these, and no verdict or broken model explains it."""
    code, what = ("tests_skipped", plural(tests, "test")) if tests else ("models_skipped", plural(models, "model"))
    message = f"dbt skipped {what}, after a failed hook or under --fail-fast. Run them again."
    if not is_gated:
        message = f"dbt skipped {what}, and no failure here explains it. dbt stops at known rows too. {_TO_GATE}"
    return Finding(code, message, exit_code=ExitCode.NOT_JUDGED)


def not_gated() -> Finding:
    return notice("build_not_gated", f"This build went by dbt's own statuses, and not by these verdicts. {_TO_GATE}")


def superseded(tests: Collection[DataTest]) -> Finding:
    names = listed(sorted(test.name for test in tests), 5)
    return notice("later_result", f"A later result is recorded for {names}, so this run's is left out.")


def judged_before(ended: datetime) -> Finding:
    message = (
        f"dbt's run of {ended:%Y-%m-%d %H:%M} UTC was judged before. If dbt was started since, it left no results."
    )
    return notice("judged_before", message)


def rows_changed(test: DataTest, then: int, now: int) -> Finding:
    change = f"dbt counted {plural(then, 'failure')}, and now it has {now:,}"
    if test.pii_columns and not test.thresholds.counts_rows:  # the numbers may be personal values
        change = "its fail_calc has changed since dbt ran it"
    return notice("rows_changed", f"{test.name}: {change}. It is judged as it is now.", test.file)


def model_failed(node: BuiltNode, file: str | None = None) -> Finding:
    message = f"The {node.kind} {node.name} could not be built. {brief(node.message or '')}".strip()
    return Finding("model_failed", message, file, exit_code=ExitCode.NOT_JUDGED, seen_by=node.unique_id)


def status_only(test: DataTest, code: str, cause: str) -> Finding:
    """A test's rows are not to be had, so dbt's status stands."""
    return notice(code, f"{test.name} is judged by its status only: {cause}", test.file)


def storage_refused(test: DataTest) -> Finding:
    cause = "it says store_failures: false. Remove that, or set override_store_failures in the config."
    if test.meta.hides_rows:
        cause = "any of its columns may be personal. Correct meta.pii_columns."
    return status_only(test, "rows_not_stored", cause)


def too_many_rows(test: DataTest, count: int | None, max_rows: int) -> Finding:
    """The test has more rows than the run may load. `count` is None if they were not all counted."""
    has = f"more than {max_rows:,}" if count is None else f"{count:,}"
    cause = f"it has {has} rows, and max_rows is {max_rows:,}. Narrow it, or raise max_rows."
    return status_only(test, "too_many_rows", cause)


def rows_not_read(test: DataTest, error: WarehouseError) -> Finding:
    """Why reading a test's rows failed. A limit, a select list or a right is the test's matter; all else is ours."""
    if isinstance(error, TooManyRows):
        return status_only(test, "too_many_rows", str(error))
    if isinstance(error, UnusableColumns):
        return status_only(test, "rows_not_stored", str(error))
    cause = f"its rows could not be read ({masked_error(test, str(error))})."
    if step := next((step for sign, step in _LASTING_CAUSES if re.search(sign, str(error), re.IGNORECASE)), None):
        return status_only(test, "rows_not_stored", f"{cause} {step}")
    why = status_only(test, "rows_not_loaded", f"{cause} Run it again.")
    return replace(why, exit_code=ExitCode.NOT_JUDGED, seen_by=test.key)


def tables_not_refreshed(tests: Collection[DataTest]) -> Finding:
    """These tests say `store_failures: true`, and the run left their tables as they were."""
    message = (
        f"The stored failures of {plural(len(tests), 'test')} were not refreshed, and may be out of date: "
        f"{listed(sorted(test.name for test in tests), 5)}. Set refresh_stored_failures: true in the config."
    )
    return notice("stored_failures_stale", message)


def unusable_marker(table: Table, cause: str) -> Finding:
    message = (
        f"The changed_at of {table.name} ({table.changed_at}) can't be used, so its tests run on all rows: "
        f"{cause.rstrip('.')}. It must name a date or timestamp column. Write a name with capitals in double quotes."
    )
    return notice("changed_at_unusable", message, table.path)


def personal_marker(table: Table) -> Finding:
    message = (
        f"The changed_at of {table.name} ({table.changed_at}) may be personal data, so its tests run on all rows. "
        "If it is not, give that column `meta: {pii: false}`."
    )
    return notice("changed_at_unusable", message, table.path)
