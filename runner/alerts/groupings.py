"""Checks the config's `groupings` against the project, without a warehouse."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from runner.alerts.routes import notify_by
from runner.config.settings import Settings
from runner.model.findings import Finding
from runner.model.grouping import Grouping, Lookup
from runner.model.models import UNNAMED
from runner.model.project import Column, Project, Table
from runner.text.phrases import did_you_mean, listed


def lookup_table(lookup: Lookup, tables: Mapping[str, Table]) -> Table:
    """Raises LookupError, with a sentence, unless the name fits exactly one."""
    alike = {key: table for key, table in tables.items() if (table.source_name is not None) == lookup.is_source}
    found = [key for key, table in alike.items() if table.name == lookup.table or key.endswith(f".{lookup.table}")]
    if len(found) == 1:
        return alike[found[0]]
    if found:
        raise LookupError(f"'{lookup.table}' could be {listed(found)}. Write more of the name.")
    names = {".".join(filter(None, (table.source_name, table.name))) for table in alike.values()}
    kind = "source" if lookup.is_source else "model, seed or snapshot"
    raise LookupError(
        f"There is no {kind} '{lookup.table}'.{did_you_mean(lookup.table, names) or ' Correct the name.'}"
    )


def grouping_problems(project: Project, settings: Settings) -> list[Finding]:
    """Whatever is wrong, the rows go to their tests' usual topics."""
    return list(dict.fromkeys((*_faulty_lookups(project, settings), *_faulty_uses(project, settings))))


def personal_problem(grouping: Grouping, table: str) -> Finding:
    message = (
        f"The grouping {grouping.name} is not used: {table}.{grouping.column} is personal, and a grouping's values are "
        "stored and shown. Choose another column, or give this one `meta: {pii: false}`."
    )
    return Finding("invalid_grouping", message)


def _faulty_lookups(project: Project, settings: Settings) -> Iterator[Finding]:
    for name, grouping in settings.groupings.items():
        try:
            table = lookup_table(grouping.lookup, project.tables) if grouping.lookup else None
        except LookupError as error:
            yield Finding("invalid_grouping", f"groupings.{name}.lookup: {error}")
            continue
        if table and _is_marked(project, table, grouping.column):
            yield personal_problem(grouping, table.name)


def _faulty_uses(project: Project, settings: Settings) -> Iterator[Finding]:
    for test in (test for test in project.tests if test.enabled):
        name, place = notify_by(test, settings)
        grouping = settings.groupings.get(name)
        where = f"notify_by on {test.name}" if test.meta.notify_by else place
        if name and grouping is None:
            hint = did_you_mean(name, settings.groupings) or " Add it there."
            yield Finding("invalid_grouping", f"{where} names '{name}', which is not in the config's groupings.{hint}")
        elif grouping and not grouping.notify:
            message = f"{where} names {name}, which has no topics. Add groupings.{name}.notify."
            yield Finding("invalid_grouping", message)
        elif grouping and not grouping.lookup and test.table and _is_marked(project, test.table, grouping.column):
            yield personal_problem(grouping, test.table.name)


def _is_marked(project: Project, table: Table, column: str) -> bool:
    """As far as names tell. A run also follows the column through the models' SQL."""
    parents = (project.tables.get(parent) for parent in project.parents.get(table.unique_id, ()))
    is_whole = UNNAMED in table.pii_columns and not any(parent and parent.pii_columns for parent in parents)
    return column in table.pii_columns or (is_whole and not table.columns.get(column, Column()).is_public)
