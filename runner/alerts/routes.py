"""Which topics a test goes to, and why.

routes: [{tag: finance, notify: ledger}], and a test tagged finance  →  Route(topics=(ledger,), rule="routes rule 1")
"""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatchcase

from runner.config.settings import Rule, Settings
from runner.model.meta import TopicRef
from runner.model.project import DataTest, Table


@dataclass(frozen=True)
class Route:
    """A test's topics, and in words the rule that chose them."""

    topics: tuple[TopicRef, ...]
    rule: str


UNROUTED = Route((), "nothing")


def route(test: DataTest, settings: Settings) -> Route:
    """The test's `meta.notify`, else its column's or table's, else the first rule that fits, else the fallback."""
    if test.meta.notify is not None:
        return Route(test.meta.notify, "meta.notify on the test")
    found = [_by_table(test, table, settings) for table in test.tables or (None,)]
    decided = [each for each in found if each is not None]
    topics = tuple(dict.fromkeys(topic for each in decided for topic in each.topics))
    # One silenced table must not silence a test that also reads others.
    if topics or len(decided) == len(found):
        return Route(topics, "; ".join(dict.fromkeys(each.rule for each in decided)))
    return UNROUTED if settings.fallback is None else Route(settings.fallback, "fallback")


def _by_table(test: DataTest, table: Table | None, settings: Settings) -> Route | None:
    if table is not None:
        column = table.columns.get(test.column or "")
        if column and column.notify is not None:
            return Route(column.notify, f"meta.notify on the column {table.name}.{test.column}")
        if table.notify is not None:
            return Route(table.notify, f"meta.notify on {table.name}")
    for number, rule in enumerate(settings.routes, 1):
        if rule.notify is not None and _matches(rule, test, table or Table("")):
            return Route(rule.notify, f"routes rule {number}")
    return None


def _matches(rule: Rule, test: DataTest, table: Table) -> bool:
    column = table.columns.get(test.column or "")
    tags = test.tags | table.tags | (column.tags if column else frozenset())
    return (
        (not rule.tag or not tags.isdisjoint(rule.tag))
        and (not rule.group or (test.group or table.group) in rule.group)
        and (not rule.package or test.package in rule.package or table.package in rule.package)
        and (not rule.path or any(_is_under(path, each) for path in (test.file, table.path) for each in rule.path))
    )


def _is_under(path: str, pattern: str) -> bool:
    pattern = pattern.replace("\\", "/").removeprefix("./").rstrip("/")
    return path.startswith(f"{pattern}/") or fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*")
