"""Which topics a test goes to, and why.

routes: [{tag: finance, notify: ledger}], and a test tagged finance  →  Route(topics=(ledger,), rule="routes rule 1")
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from runner.config.settings import RouteRule, Settings
from runner.model.meta import Notify, TopicRef
from runner.model.project import Column, DataTest, Kind, Table


@dataclass(frozen=True)
class Route:
    """A test's topics, and in words the rule that chose them."""

    topics: tuple[TopicRef, ...]
    rule: str
    # The grouping whose values choose each row's topics. `topics` are then the usual ones, for rows without an owner.
    grouping: str = ""
    is_decided: bool = True  # false if nothing chose the topics, not even `false`


UNROUTED = Route((), "nothing", is_decided=False)


def route(test: DataTest, settings: Settings) -> Route:
    """Its usual topics, with the grouping that its rows are sent by if it has one that can be used."""
    usual, (name, place) = _usual_route(test, settings), notify_by(test, settings)
    if name not in settings.groupings or not settings.groupings[name].notify:
        return usual
    return replace(usual, rule=f"{place} ({name}); else {usual.rule}", grouping=name)


def route_of_table(table: Table, settings: Settings) -> Route:
    """The topics that a test of the table would have, if it said nothing itself."""
    return _usual_route(DataTest("", table.package, "", Kind.SINGULAR, tables=(table,)), settings)


def topics_of(chosen: Route, settings: Settings) -> tuple[TopicRef, ...]:
    """Every topic that a row may go to."""
    by_value = settings.groupings[chosen.grouping].notify.values() if chosen.grouping else ()
    return tuple(dict.fromkeys((*chosen.topics, *(ref for refs in by_value for ref in refs))))


def topics_in_use(routes: Iterable[Route], settings: Settings) -> list[TopicRef]:
    """The fallback, `errors_to`, and every topic of these routes."""
    routed = (ref for each in routes for ref in topics_of(each, settings))
    return [*(settings.fallback or ()), *(settings.errors_to or ()), *routed]


def notify_by(test: DataTest, settings: Settings) -> tuple[str, str]:
    """The name in the nearest `notify_by`, and where that is. A nearer `notify: false` silences it."""

    def levels(table: Table) -> Iterator[tuple[str | None, Notify, str]]:
        yield test.meta.notify_by, test.meta.notify, "meta.notify_by on the test"
        yield None, table.columns.get(test.column or "", Column()).notify, ""
        yield table.notify_by, table.notify, f"meta.notify_by on {table.name}"
        for number, rule in enumerate(settings.routes, 1):
            if _matches(rule, test, table):
                yield rule.notify_by, rule.notify, f"routes rule {number}"

    for table in test.tables or (Table(""),):
        for name, notify, place in levels(table):
            if name:
                return name, place
            if name is not None or notify == ():
                break
    return "", ""


def _usual_route(test: DataTest, settings: Settings) -> Route:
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


def _matches(rule: RouteRule, test: DataTest, table: Table) -> bool:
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
