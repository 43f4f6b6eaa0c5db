"""`explain`: why a test, or one of its rows, got its verdict. It reads the state alone."""

from __future__ import annotations

from runner.commands.answer import CommandResult, Grid
from runner.identity.selectors import parse_key
from runner.model.request import Location
from runner.privacy.secrets import without_arns
from runner.reports.explain.verdict import explain_result
from runner.reports.reader import find_result
from runner.workspace import open_workspace


def explain(location: Location, name: str, key: str | None, run_id: str | None, whole_rows: bool) -> CommandResult:
    """`whole_rows` is for a person at a terminal. A log may be public, so it gets the key and `show_columns`."""
    selector = None if key is None else parse_key(key)
    workspace = open_workspace(location)
    test = find_result(workspace.history, name, run_id)
    said, result = explain_result(test, workspace.settings, selector, whole_rows), test.result
    rows: list[tuple[object, ...]] = [
        ("" if number else label, without_arns(line))
        for label, lines in said.sections.items()
        for number, line in enumerate(lines)
    ]
    title = result["status"].upper(), result["test_name"] + (f" on {result.table}" if result.table else "")
    findings = [*said.findings, *workspace.history.skipped]
    answer = CommandResult(workspace.settings.env, [Grid(title, rows)], said.fields, findings)
    if sql := result["compiled_sql"]:
        answer.parts += ["", "-- The test's SQL, as it ran", *sql.strip().expandtabs().splitlines()]
    return answer
