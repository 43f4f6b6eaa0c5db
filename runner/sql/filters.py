"""Tells the conditions that choose what a test looks at from those that say what is wrong, and turns the former off.

    select * from (select * from orders where status = 'open') dbt_subquery     -- the `where` config
    where day >= current_date - 3                                                -- a window of time
      and region = 'eu'                                                          -- holds a var's value
      and amount < 0                                                             -- the rule

`mark_filters` tags these in a tree. `leave_out` then makes the first three `true`, so that the SQL finds a bad record
wherever it is. `filters_of` sums them up as hashes and two times, to be stored with known rows.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from enum import Enum
from functools import lru_cache

from sqlglot import exp

from runner.model.connection import Query
from runner.model.coverage import Filters
from runner.model.stored_names import short_hash
from runner.sql.data_flow import DataFlow, Use, conditions_of, nodes_down_to_selects, with_brackets
from runner.sql.parse import dialect_of, parse
from runner.sql.time_bounds import Bound, bounds_in, is_date, is_in_the_future, parse_time, span_of, written_time
from runner.sql.tree import conjuncts

_WINDOW, _WHERE_CONFIG, _HASH, _TIME_COLUMN = "rdt_window", "rdt_where_config", "rdt_condition", "rdt_time_column"
_SIGNS = {Use.SOURCE: 1, Use.REQUIRED: 1, Use.EXCLUDED: -1, Use.OPTIONAL: 0, Use.OTHER: 0}
_RUN_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class CannotLeaveOut(Exception):
    """Without one of its filters the test could lose failing records, so a look-up would prove nothing."""


def mark_filters(tree: exp.Expr, query: Query) -> None:
    """Tags the conditions in `node.meta`, which copies keep. Mark the tree as it was parsed, before any rewriting."""
    _mark(DataFlow(tree), query.var_values)


def is_window(node: exp.Expr) -> bool:
    """Whether this condition, one of those joined by `and`, only chooses a span of time."""
    return bool(node.meta.get(_WINDOW))


def is_where_config(node: exp.Expr) -> bool:
    """Whether this condition is a part of the test's `where` config."""
    return bool(node.meta.get(_WHERE_CONFIG))


def window_columns(node: exp.Expr) -> list[exp.Column]:
    """The columns that hold a record's time, for a window. Empty for any other condition."""
    columns = (
        part for part in nodes_down_to_selects(node) if isinstance(part, exp.Column) and part.meta.get(_TIME_COLUMN)
    )
    return list({(column.table, column.name): column for column in columns}.values())


def leave_out(tree: exp.Expr, keep: Collection[str] | None) -> bool:
    """Turns off the windows of a marked tree, and the conditions of `Filters.conditions` that are not in `keep`.

    Says whether it changed anything. Every record that failed with any value of those filters fails without them;
    where that can't be promised, as under `having sum(x) < 0`, it raises CannotLeaveOut and changes nothing.
    """

    def is_unwanted(node: exp.Expr) -> bool:
        return is_window(node) or (keep is not None and _HASH in node.meta and node.meta[_HASH] not in keep)

    edits: list[tuple[exp.Expr, bool]] = []
    for condition, effects in _effects(DataFlow(tree), is_unwanted):
        if effects == {1}:
            edits.append((condition, True))
        elif effects != {-1}:
            raise CannotLeaveOut("a filter chooses rows that the test adds up, ranks or compares with each other")
        elif not is_window(condition):
            # It chooses the rows that excuse a record, as in `not in (…)`, so now none does. A window there stays,
            # or a parent that has arrived would never be seen.
            edits.append((condition, False))
    for condition, value in edits:
        condition.replace(exp.Boolean(this=value))
    return bool(edits)


def filters_of(query: Query) -> Filters:
    """What the SQL's text says. Where that leaves the window's ends open to doubt, see `resolve_window`."""
    return _filters_of(query.sql, query.adapter, query.var_values)


@lru_cache(maxsize=256)
def _filters_of(sql: str, adapter: str, var_values: frozenset[str]) -> Filters:
    tree = parse(Query(sql, adapter))
    if tree is None:  # any date in it may be a window's end
        undated, dates = re.subn(r"\d{4}-\d\d-\d\d([ T][\d:.+]+)?", "?", " ".join(sql.split()))
        moves = bool(re.search(r"current_(date|timestamp)|\b(now|today|getdate)\(|sysdate", undated, re.IGNORECASE))
        timed = moves or dates > 0
        return Filters(short_hash(undated), has_window=timed, moves=moves, is_resolved=not timed)
    flow = DataFlow(tree)
    bounds = _mark(flow, var_values)
    conditions = {node.meta[_HASH] for select in flow.selects for node in conditions_of(select) if _HASH in node.meta}
    found = Filters(_rule_hash(flow), tuple(sorted(conditions)), bool(bounds), any(bound.moves for bound in bounds))
    return _with_span(found, bounds, {})


def window_ends_sql(query: Query) -> str | None:
    """A select of one row with the limits that the text does not give. None if that would not settle the window."""
    flow, bounds = _bounds_of(query)
    if flow is None or any(bound.limit is None for bound in bounds) or not (limits := _unwritten(bounds)):
        return None
    select = exp.select(*(exp.alias_(flow.standalone(limit), f"limit_{at}") for at, limit in enumerate(limits)))
    if any(not table.db for table in select.find_all(exp.Table)):
        select.set("with_", flow.tree.args.get("with_"))
    return select.sql(dialect_of(query.adapter), comments=False)


def with_window_ends(query: Query, filters: Filters, row: Sequence[str | None]) -> Filters:
    """The filters with their window's ends, from the row that `window_ends_sql` gave."""
    _, bounds = _bounds_of(query)
    times = {limit: parse_time(text or "") for limit, text in zip(_unwritten(bounds), row, strict=True)}
    return _with_span(filters, bounds, times)


def _bounds_of(query: Query) -> tuple[DataFlow | None, list[Bound]]:
    flow = DataFlow(tree) if (tree := parse(query)) else None
    return flow, _mark(flow, query.var_values) if flow else []


def _unwritten(bounds: Sequence[Bound]) -> list[exp.Expr]:
    return list(dict.fromkeys(bound.limit for bound in bounds if bound.limit and not written_time(bound.limit)))


def _with_span(filters: Filters, bounds: Sequence[Bound], asked: dict[exp.Expr, datetime | None]) -> Filters:
    try:
        times = [written_time(bound.limit) or asked.get(bound.limit) if bound.limit else None for bound in bounds]
        start, end = span_of([(bound, time) for bound, time in zip(bounds, times, strict=True) if time])
    except OverflowError:  # arithmetic that leaves the years 1 to 9999
        return replace(filters, is_resolved=False)
    return replace(filters, start=start, end=end, is_resolved=all(times))


def _mark(flow: DataFlow, var_values: frozenset[str]) -> list[Bound]:
    """Tags the tree, and gives the bounds of all its windows."""
    timed: list[tuple[exp.Select, exp.Expr, list[Bound]]] = []
    chosen: list[exp.Expr] = []
    rules: dict[int, list[exp.Expr]] = defaultdict(list)
    holds_var = _var_matcher(var_values)
    for select in flow.selects:
        is_config = isinstance(select.parent, exp.Subquery) and select.parent.alias.lower() == "dbt_subquery"
        conditions = [*conditions_of(select), *_conditions_in_aggregates(select)]
        found = [(node, bounds_in(node, flow.definition)) for node in conditions]
        times = {column.name.lower() for _, bounds in found for bound in bounds for column in bound.columns}
        for node, bounds in found:
            node.meta[_WHERE_CONFIG] = is_config
            chosen += [node] if is_config or holds_var(node) else []
            timed += [(select, node, bounds)] if bounds else []
            if not is_config and (is_in_the_future(bounds) or (not bounds and _can_be_the_rule(node, times))):
                rules[id(select)].append(node)
    implied = (id(select) for select in flow.selects if _has_aggregate(select) or flow.excludes_rows(select))
    beside_a_rule = flow.connected_to({*rules, *implied})
    windows = []
    for select, node, bounds in timed:
        is_rule = id(select) not in beside_a_rule or is_in_the_future(bounds) or _ranks_failures(flow, node, rules)
        if is_where_config(node) or not is_rule:
            node.meta[_WINDOW] = True
            windows += bounds
    for column in (column for bound in windows for column in bound.columns):
        column.meta[_TIME_COLUMN] = True
    hashes = _hashes(flow.tree, with_dates=True) if chosen else {}
    for node in chosen:
        if not is_window(node):
            node.meta[_HASH] = hashes[id(node)]
    return windows


def _ranks_failures(flow: DataFlow, condition: exp.Expr, rules: Mapping[int, list[exp.Expr]]) -> bool:
    """Whether it picks among the failing records, as `day = (select max(day) from bad)` does. That is no window."""
    parts = list(nodes_down_to_selects(condition))
    values = [flow.definition(part) for part in parts if isinstance(part, exp.Column)]
    sources = [part for part in parts if isinstance(part, exp.Select)]
    sources += [value.parent_select for value in values if value and value.find(exp.Max) and value.parent_select]
    below = {rule for select in flow.below(sources) for rule in rules.get(id(select), ())}
    return bool(below) and all(rule in below for each in rules.values() for rule in each)


def _has_aggregate(select: exp.Select) -> bool:
    return any(isinstance(node, exp.AggFunc) for node in nodes_down_to_selects(select))


def _conditions_in_aggregates(select: exp.Select) -> Iterator[exp.Expr]:
    """Those of `count(*) filter (where …)` and `sum(case when … end)`."""
    for node in nodes_down_to_selects(select):
        if isinstance(node, exp.Filter | exp.CountIf):
            yield from conjuncts(node.expression if isinstance(node, exp.Filter) else node.this)
        elif isinstance(node, exp.AggFunc):
            yield from (
                part
                for case in nodes_down_to_selects(node)
                if isinstance(case, exp.If)
                for part in conjuncts(case.this)
            )


def _can_be_the_rule(condition: exp.Expr, times: Collection[str]) -> bool:
    """Not `1 = 1`, the key of a join, or `day is not null` beside a condition on that day."""
    nodes = list(nodes_down_to_selects(condition))
    names = {node.name.lower() for node in nodes if isinstance(node, exp.Column)}
    if any(isinstance(node, exp.Query | exp.AggFunc | exp.Window) for node in nodes):
        return True
    if isinstance(condition, exp.EQ) and all(isinstance(side, exp.Column) for side in condition.iter_expressions()):
        return condition.left.text("table") == condition.right.text("table")
    is_null_test = isinstance((condition.this if isinstance(condition, exp.Not) else condition).unnest(), exp.Is)
    return bool(names) and not (is_null_test and all(name in times for name in names))


def _var_matcher(values: Collection[str]) -> Callable[[exp.Expr], bool]:
    """Finds a var's value as a literal, as a word in one (`like 'eu-%'`), or as SQL of its own (`region = 'eu'`)."""
    pieces = {piece for value in values for piece in re.findall(r"'([^']*)'", value)}
    pieces |= {number for value in values for number in re.findall(r"[<>=(,] *-?([\d.]+)", value)}
    wanted = {piece.lower().lstrip("-") for piece in (*values, *pieces)} - {""}

    def holds_var(condition: exp.Expr) -> bool:
        for node in nodes_down_to_selects(condition) if wanted else ():
            if isinstance(node, exp.Literal | exp.Boolean):
                text = str(node.this).lower()
                if text in wanted or (node.is_string and not wanted.isdisjoint(re.findall(r"[^\W_]{2,}", text))):
                    return True
        return False

    return holds_var


def _effects(flow: DataFlow, is_unwanted: Callable[[exp.Expr], bool]) -> Iterator[tuple[exp.Expr, set[int]]]:
    """Each unwanted condition, with what more rows through it do to the failing records: 1 more, -1 fewer, 0 either."""
    unwanted = {id(select): [node for node in conditions_of(select) if is_unwanted(node)] for select in flow.selects}
    dropped = {id(node) for nodes in unwanted.values() for node in nodes}
    is_steady = _steady_selects(flow)
    effects: dict[int, set[int]] = defaultdict(set)
    pending = [(flow.tree, 1)]
    while pending:
        query, effect = pending.pop()
        effect *= is_steady(query)
        if effect not in effects[id(query)]:
            effects[id(query)].add(effect)
            reads = (read for read in flow.reads(query) if id(read.condition) not in dropped)
            pending += [(read.query, effect * _SIGNS[read.use]) for read in reads if read.query]
    for select in flow.selects:
        if outer := effects[id(select)]:
            signs = {id(node): _SIGNS[use] for use, node in flow.join_conditions(select)}
            yield from ((node, {e * signs.get(id(node), 1) for e in outer}) for node in unwanted[id(select)])
            yield from ((node, {0}) for node in _conditions_in_aggregates(select) if is_unwanted(node))


def _steady_selects(flow: DataFlow) -> Callable[[exp.Expr], bool]:
    """A test of whether a query keeps all its rows when given more. `having count(*) > 1` does; `< 2` may not."""
    conditions = [node for select in flow.selects for node in conditions_of(select)]
    floors = {id(node.this.unnest()) for node in conditions if isinstance(node, exp.GT | exp.GTE) and node.right.is_int}
    judged = _judged_names(flow, conditions)
    not_as_floor = _judged_names(flow, [node for node in conditions if id(node.this) not in floors])

    def is_steady(query: exp.Expr) -> bool:
        distinct = query.args.get("distinct")
        if any(each.args.get("limit") or each.args.get("offset") for each in with_brackets(query)) or (
            isinstance(distinct, exp.Distinct) and distinct.args.get("on")
        ):
            return False
        for node in nodes_down_to_selects(query):
            if isinstance(node, exp.Window | exp.AggFunc) and not isinstance(node.parent, exp.Window):
                counts = isinstance(node.this if isinstance(node, exp.Window) else node, exp.Count | exp.RowNumber)
                holder = node.find_ancestor(exp.Alias, exp.Having, exp.Qualify, exp.Select)
                if isinstance(holder, exp.Alias):
                    if holder.alias.lower() in (not_as_floor if counts and holder.this is node else judged):
                        return False
                elif not isinstance(holder, exp.Select) and not (counts and id(node) in floors):
                    return False
        return True

    return is_steady


def _judged_names(flow: DataFlow, conditions: Sequence[exp.Expr]) -> set[str]:
    """The names that these conditions read, and those that the named columns are computed from."""
    aliases = defaultdict(list)
    for item in (item for select in flow.selects for item in select.expressions if isinstance(item, exp.Alias)):
        aliases[item.alias.lower()].append(item)
    names: set[str] = set()
    pending = list(conditions)
    while pending:
        for node in nodes_down_to_selects(pending.pop()):
            if isinstance(node, exp.Column) and node.name.lower() not in names:
                names.add(node.name.lower())
                pending += aliases[node.name.lower()]
    return names


def _rule_hash(flow: DataFlow) -> str:
    """Of every condition but the windows, and of what they read, as dbt_expectations' `count(*) > 9 as expression`."""
    conditions = [node for select in flow.selects for node in conditions_of(select) if not is_window(node)]
    judged = _judged_names(flow, conditions)
    conditions += [node for select in flow.selects for node in _conditions_in_aggregates(select)]
    items = [item for select in flow.selects for item in select.expressions if isinstance(item, exp.Alias)]
    if all(read.query for select in flow.selects for read in flow.reads(select)):
        items = []  # it reads no table, so Jinja wrote the finding into these, such as a table's number of columns
    hashes = _hashes(flow.tree, with_dates=False)
    # A date that chooses the rows of a total, in a form that is no window to us, must tell one day from the next.
    totals = [select for select in flow.selects if _has_aggregate(select)]
    wheres = [node for select in flow.below(totals) for node in conjuncts(select.args.get("where"))]
    dated = _hashes(flow.tree, with_dates=True) if wheres else {}
    hashes |= {id(node): dated[id(node)] for node in wheres}
    parts = {hashes[id(node)] for node in (*conditions, *(item for item in items if item.alias.lower() in judged))}
    return short_hash(",".join(sorted(parts - {""})))


def _hashes(tree: exp.Expr, with_dates: bool) -> dict[int, str]:
    """A hash of each node, by its id. It is empty for a window and for `1 = 1`, as if they were not there.

    They are stored, so they are made of names, values and operators, and not of SQL as one sqlglot would write it.
    """
    hashes: dict[int, str] = {}
    for node in reversed(list(tree.bfs())):
        children = (child for child in node.iter_expressions() if child.arg_key not in ("db", "catalog"))
        parts = [hashes[id(child)] for child in children if hashes[id(child)]]
        if is_window(node) or (isinstance(node, exp.EQ) and node.left.is_int and node.left == node.right):
            hashes[id(node)] = ""
        elif isinstance(node, exp.Paren | exp.And | exp.Where) and len(parts) < 2:
            hashes[id(node)] = "".join(parts)
        else:
            own = str(getattr(node.this, "name", node.this)) if isinstance(node.this, str | bool | Enum) else ""
            if not with_dates and (is_date(node) or _RUN_ID.fullmatch(own)):
                own = "?"
            name = f"{node.key}:{own if node.is_string else own.lower()}"
            if isinstance(node, exp.Anonymous):  # a later sqlglot may have a class for it
                name = f"{node.name.lower().replace('_', '')}:"
            hashed = short_hash(f"{name}({','.join(parts)})")
            hashes[id(node)] = short_hash(f"not:({hashed})") if node.args.get("negate") else hashed
    return hashes
