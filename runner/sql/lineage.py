"""Follows each column of a select back to the columns of the tables that it reads.

    select id, lower(email) as contact, to_json(c) as details from customers c
    ->  id: customers.id, unchanged    contact: customers.email    details: customers.*

The tables' own columns are not known. If a column could come from several places, all are listed, so none is missed.
sqlglot's `lineage` can't promise that: it needs every table's columns, and even then does not follow a whole row,
`columns(…)` or `union by name`.
"""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from runner.model.connection import Query
from runner.sql.parse import parse, table_at

ANY = "*"
# Their results say how many, or whether, and hold no value of their arguments.
_HOLD_NO_VALUE = (exp.Count, exp.CountIf, exp.ApproxDistinct, exp.Exists)
# Names that warehouses make up for an item with no alias, besides its function's and its own text.
_MADE_UP = re.compile(r".*\W.*|_?(col|c|f)\d+_?|case|row|array|[blr]trim|timezone|date_part|text|varchar", re.DOTALL)
# `select * from t, t` doubles the columns, and a chain of such CTEs would never finish.
_MOST_COLUMNS = 20_000


@dataclass(frozen=True)
class Origin:
    """A table's column, or ANY of its columns `but` some. The relation is ANY for a table that is not the project's."""

    relation: str
    column: str
    but: frozenset[str] = frozenset()


Sources = frozenset[Origin]


@dataclass(frozen=True)
class Field:
    """One column. It has no name if the warehouse makes one up, perhaps from one of its `words`."""

    name: str | None
    sources: Sources
    origin: Origin | None = None  # if its value is that column's, unchanged
    words: tuple[frozenset[str], ...] = ()


@dataclass(frozen=True)
class Star:
    """Any number of columns: those of a `table` under their own names, or any that may hold the `mixed` values."""

    table: Origin | None = None
    mixed: Sources = frozenset()
    listed: frozenset[str] = frozenset()  # the table's columns that the project describes. It may have more.
    is_unchanged: bool = False

    @property
    def sources(self) -> Sources:
        return self.mixed | {self.table} if self.table else self.mixed


def _union(parts: Iterable[Sources]) -> Sources:
    return frozenset[Origin]().union(*parts)


class SelectColumns:
    """The columns of a select, in order. Names are in lower case."""

    def __init__(self, items: Iterable[Field | Star] = ()) -> None:
        self.items: list[Field | Star] = []
        self.stars: list[Star] = []
        self.named: dict[str | None, list[Field]] = {}
        self.extend(items)

    def extend(self, items: Iterable[Field | Star]) -> None:
        for item in items:
            self.items.append(item)
            if isinstance(item, Star):
                self.stars.append(item)
            else:
                self.named.setdefault(item.name, []).append(item)

    @property
    def fields(self) -> list[Field]:
        return [item for item in self.items if isinstance(item, Field)]

    @property
    def all_sources(self) -> Sources:
        return _union(item.sources for item in self.items)

    def may_have(self, name: str) -> bool:
        """Whether the select can return a column of this name."""
        return bool(self.stars) or any(each in self.named for each in (None, *_spellings(name)))

    def surely_has(self, name: str) -> bool:
        """Whether the select names such a column, or the project says that one of its tables has it."""
        return _spellings(name)[0] in self.named or any(name in star.listed for star in self.stars)

    def sources(self, name: str) -> Sources:
        """The columns whose values a column of this name may hold."""
        names, tables = _spellings(name), [star.table for star in self.stars if star.table]
        found = [each.sources for spelling in names for each in self.named.get(spelling, ())]
        found.append(frozenset(Origin(t.relation, each) for t in tables for each in names if each not in t.but))
        if not self.surely_has(name):
            nameless, is_made_up = self.named.get(None, ()), not self.stars or _MADE_UP.fullmatch(name)
            found += [each.sources for each in nameless if is_made_up or any(w & set(names) for w in each.words)]
            found += [star.mixed for star in self.stars]
        return _union(found)

    def origin(self, name: str) -> Origin | None:
        """None where the column is computed, or could be from either of two tables."""
        if name in self.named:
            return self.named[name][0].origin
        stars = [star for star in self.stars if name in star.listed][:1] or [s for s in self.stars if s.sources]
        only = stars[0].table if len(stars) == 1 and stars[0].is_unchanged else None
        return Origin(only.relation, name) if only else None

    def without(self, names: frozenset[str]) -> list[Field | Star]:
        """As `* except (…)` leaves them."""
        return [
            replace(item, table=replace(item.table, but=item.table.but | names), listed=item.listed - names)
            if isinstance(item, Star) and item.table
            else item
            for item in self.items
            if isinstance(item, Star) or item.name not in names
        ]


def _spellings(name: str) -> tuple[str, ...]:
    """DuckDB names a count after its text, and numbers the second column of one name."""
    return ("count", name) if re.fullmatch(r"count(_star)?\([^()]*\)", name) else (name, re.sub(r"[_:]\d+$", "", name))


def trace_columns(query: Query, values_only: bool = True) -> SelectColumns | None:
    """None if the SQL can't be read. With `values_only`, a count, a rank or `is null` has no sources."""
    return _Tracer(query, values_only).trace()


def pivoted_on(query: Query) -> Sources:
    """The columns whose values a `pivot` turns into the names of columns."""
    if not re.search(r"(?i)\bpivot\b", query.sql):
        return frozenset()
    tracer = _Tracer(query, values_only=True)
    return frozenset([Origin(ANY, ANY)]) if tracer.trace() is None else tracer.pivoted_on


def selected_literals(query: Query) -> set[str]:
    """The strings and numbers in its select lists and `values`, at any depth."""
    holders = tree.find_all(exp.Select, exp.Values) if (tree := parse(query)) else ()
    return {each.name for holder in holders for item in holder.expressions for each in item.find_all(exp.Literal)}


@dataclass(frozen=True)
class _Scope:
    """What the names in one select can refer to."""

    ctes: ChainMap[str, SelectColumns] = field(default_factory=ChainMap)
    outer: _Scope | None = None
    tables: dict[str, SelectColumns] = field(default_factory=dict)  # by alias
    columns: SelectColumns = field(default_factory=SelectColumns)  # of all of them
    # Some warehouses let an item use the alias of an earlier one.
    aliases: SelectColumns = field(default_factory=SelectColumns)

    def table(self, alias: str) -> SelectColumns | None:
        return self.tables.get(alias) or (self.outer.table(alias) if self.outer else None)

    def sources(self, name: str) -> Sources:
        outside = self.outer.sources(name) if self.outer and not self.columns.surely_has(name) else frozenset()
        return self.columns.sources(name) | self.aliases.sources(name) | outside


class _Tracer:
    def __init__(self, query: Query, values_only: bool) -> None:
        self._query, self._values_only = query, values_only
        # sqlglot respells functions, so their names come from the text.
        self._functions = frozenset(re.findall(r"\b(\w+)\s*\(", query.sql.lower()))
        self.pivoted_on: Sources = frozenset()

    def trace(self) -> SelectColumns | None:
        tree = parse(self._query)
        try:
            return self.query(tree, _Scope()) if tree else None
        except RecursionError:
            return None

    def query(self, node: exp.Expr, outer: _Scope) -> SelectColumns:
        scope = _Scope(outer.ctes, outer)
        if clause := node.args.get("with_"):
            # Until it is traced, a CTE may hold anything: a recursive one can read one that comes after it.
            later = [cte.alias.lower() for cte in clause.expressions if clause.args.get("recursive")]
            scope = _Scope(outer.ctes.new_child(dict.fromkeys(later, _mixed([Origin(ANY, ANY)]))), outer)
            for cte in clause.expressions:
                self._add_cte(cte, scope)
        if isinstance(node, exp.Select):
            return self._select(node, scope)
        if isinstance(node, exp.Subquery) and not isinstance(node.this, exp.Table):
            return self.query(node.this, scope)
        if not isinstance(node, exp.SetOperation):
            return self._untraced(node, scope)
        operations = [node]  # a long union is a deep tree, which recursion could not follow
        while isinstance(first := operations[-1].this, exp.SetOperation) and not first.ctes:
            operations.append(first)
        columns = self.query(first, scope)
        for operation in reversed(operations):
            if not (isinstance(operation, exp.Except) and self._values_only):
                merged = _by_name if operation.args.get("by_name") else _by_position
                columns = SelectColumns(merged(columns, self.query(operation.expression, scope)))
        return columns

    def _add_cte(self, cte: exp.CTE, scope: _Scope) -> None:
        name, body, names = cte.alias.lower(), cte.this.unnest(), cte.alias_column_names
        if isinstance(body, exp.Union) and any(t.name.lower() == name and not t.db for t in body.find_all(exp.Table)):
            # Recursive. Each round can carry a value one column further.
            before, scope.ctes[name] = None, _renamed(self.query(body.this, scope), names)
            while scope.ctes[name].items != before:
                before = scope.ctes[name].items
                scope.ctes[name] = SelectColumns(_by_position(scope.ctes[name], self.query(body.expression, scope)))
        scope.ctes[name] = _renamed(self.query(cte.this, scope), names)

    def _select(self, select: exp.Select, scope: _Scope) -> SelectColumns:
        joins = select.args.get("joins") or []
        parts = [clause.this for clause in (select.args.get("from_"), *joins) if clause]
        for part in (*parts, *(select.args.get("laterals") or ())):
            alias, source = part.alias_or_name.lower(), self._source(part, scope)
            scope.tables.setdefault(alias, SelectColumns()).extend(source.items)  # `a.t` and `b.t` have the same name
            scope.columns.extend(source.items)
        if select.args.get("match") or any(join.args.get("pivots") for join in joins):
            return self._untraced(select, scope)
        # `using` and `natural` move the shared columns to the front. An empty Star marks the positions as unknown.
        moved = [Star()] if any(join.args.get("using") or join.method for join in joins) else []
        items: list[Field | Star] = []
        for item in select.expressions:
            found = self._item(item, scope)
            items += [*moved, *found] if isinstance(item, exp.Star) else found
            scope.aliases.extend(each for each in found if isinstance(item, exp.Alias) and isinstance(each, Field))
        columns = SelectColumns(items)
        is_packed = select.args.get("kind") or select.args.get("for_")  # `as struct`, `for json`
        return _mixed(columns.all_sources) if is_packed or len(items) > _MOST_COLUMNS else columns

    def _source(self, part: exp.Expr, scope: _Scope) -> SelectColumns:
        if isinstance(part, exp.Subquery | exp.Lateral) and isinstance(part.this, exp.Query):
            columns = self.query(part.this, scope)
        else:
            columns = (isinstance(part, exp.Table) and self._table(part, scope)) or self._untraced(part, scope)
        for pivot in part.args.get("pivots") or ():
            self._note_pivot(pivot, columns)
            columns = _mixed(columns.all_sources)
        return _renamed(columns, part.alias_column_names)

    def _note_pivot(self, pivot: exp.Expr, columns: SelectColumns) -> None:
        chosen = () if pivot.args.get("unpivot") else pivot.args.get("fields") or pivot.expressions
        self.pivoted_on |= _union(columns.sources(c.name.lower()) for each in chosen for c in each.find_all(exp.Column))

    def _table(self, node: exp.Table, scope: _Scope) -> SelectColumns | None:
        """None for a function, or an array of an earlier table, as in BigQuery's `from customers c, c.emails`."""
        if found := table_at(node, self._query):  # first, since an ephemeral model is a CTE as well
            listed = frozenset((*found[1].columns, *found[1].primary_key))
            return SelectColumns([Star(Origin(found[0], ANY), listed=listed, is_unchanged=True)])
        if not isinstance(node.this, exp.Identifier) or (node.db and scope.table(node.parts[0].name.lower())):
            return None
        return (not node.db and scope.ctes.get(node.name.lower())) or SelectColumns([Star(Origin(ANY, ANY))])

    def _untraced(self, node: exp.Expr, scope: _Scope) -> SelectColumns:
        """Columns of unknown names, such as a table function's, which may hold anything that went in."""
        read = [found.all_sources for table in node.find_all(exp.Table) if (found := self._table(table, scope))]
        for pivot in node.find_all(exp.Pivot):  # DuckDB's `pivot t on phone` holds its own source
            self._note_pivot(pivot, self._source(pivot.this, scope) if pivot.this else _mixed(_union(read)))
        # A function that we don't know may read any table by its name, as DuckDB's `query_table` does.
        by_name = [Origin(ANY, ANY)] if isinstance(node.this, exp.Anonymous) and not node.find(exp.Column) else []
        return _mixed([*by_name, *_union([*read, *(self._sources(part, scope) for part in node.iter_expressions())])])

    def _item(self, item: exp.Expr, scope: _Scope) -> Sequence[Field | Star]:
        if isinstance(item, exp.Star):
            return self._star(item, scope.columns, scope)
        if isinstance(item, exp.Column) and item.is_star and (table := scope.table(item.table.lower())):
            return self._star(item.this, table, scope)
        value = item.unalias().unnest() if isinstance(item.unalias(), exp.Paren) else item.unalias()
        sources = self._sources(value, scope)
        spreads = isinstance(value, exp.Explode | exp.Unnest | exp.Aliases | exp.Apply) or value.find(exp.Columns)
        if spreads or (isinstance(value, exp.Column | exp.Dot) and value.is_star):
            return [Star(mixed=sources)]
        if isinstance(value, exp.Column):
            table = scope.table(value.table.lower()) if value.table else scope.columns
            origin = table.origin(value.name.lower()) if table else None
            return [Field((item.alias or value.name).lower(), sources, origin)]
        if isinstance(item, exp.Alias) or isinstance(value, exp.Count):
            return [Field(item.alias.lower() or "count", sources)]
        outside_whens = value.walk(prune=lambda node: isinstance(node, exp.If))
        named = (node.sql() for node in outside_whens if isinstance(node, exp.Identifier | exp.Var | exp.DataType))
        return [Field(None, sources, words=(self._functions, frozenset(re.findall(r"\w+", " ".join(named).lower()))))]

    def _star(self, star: exp.Expr, table: SelectColumns, scope: _Scope) -> Sequence[Field | Star]:
        changed = [*(star.args.get("replace") or ()), *(star.args.get("rename") or ())]
        dropped = frozenset(each.alias_or_name.lower() for each in (*changed, *(star.args.get("except_") or ())))
        if not dropped and not star.args.get("ilike"):
            return table.items
        added = [each for item in changed for each in self._item(item, scope)]
        # `exclude (a.email)` leaves another table's `email`.
        is_partial = any(each.args.get("table") for each in star.args.get("except_") or ())
        return [Star(), *(table.items if is_partial else table.without(dropped)), *added]

    def _sources(self, root: exp.Expr, scope: _Scope) -> Sources:
        found, pending = [], [root]
        while pending:
            node = pending.pop()
            tests_null = isinstance(node, exp.Is) and isinstance(node.expression, exp.Null)
            if self._values_only and (tests_null or isinstance(node, _HOLD_NO_VALUE)):
                continue
            if self._values_only and isinstance(node, exp.Window | exp.Filter):  # they only choose the function's rows
                pending.append(node.this)
            elif isinstance(node, exp.Query):
                found.append(self.query(node, scope).all_sources)
            elif isinstance(node, exp.Star | exp.Columns | exp.PositionalColumn | exp.Parameter):
                found.append(scope.columns.all_sources)
            elif isinstance(node, exp.Column) and not isinstance(node.this, exp.Parameter):
                found.append(_named([part.name.lower() for part in node.parts], scope))
            elif isinstance(node, exp.Identifier) and isinstance(node.parent, exp.Dot | exp.Table):
                found.append(_named([node.name.lower()], scope))
            else:
                pending += node.iter_expressions()
        return _union(found)


def _renamed(columns: SelectColumns, names: Sequence[str]) -> SelectColumns:
    """As `t(a, b)` leaves them. Past a star, any value may land under any name."""
    if not names:
        return columns
    sure = columns.fields[: min(len(names), columns.items.index(columns.stars[0]) if columns.stars else len(names))]
    rest = SelectColumns(columns.items[len(sure) :])
    sure += [Field(None, rest.all_sources)] * (len(names) - len(sure))
    return SelectColumns(
        [*(replace(each, name=name.lower()) for each, name in zip(sure, names, strict=True)), *rest.items]
    )


def _mixed(sources: Iterable[Origin]) -> SelectColumns:
    """These values, under names and in an order that are not known."""
    return SelectColumns([Star(mixed=frozenset(sources))])


def _named(parts: list[str], scope: _Scope) -> Sources:
    """`parts` is a dotted name, in which a table may come before the column, and a struct's fields after it."""
    for at, alias in enumerate(parts):
        if table := scope.table(alias):
            rest = parts[at + 1 :]
            if rest in ([], ["*"]):  # the whole row, unless a column has the table's name
                return table.all_sources | scope.sources(parts[0])
            return _union([*map(table.sources, rest), scope.sources(parts[0]) if at else frozenset()])
    return _union(map(scope.sources, parts))


def _by_position(left: SelectColumns, right: SelectColumns) -> list[Field | Star]:
    """A union, which has the left side's names and both sides' values."""
    merged: list[Field | Star] = []
    for ours, theirs in zip(left.items, right.items, strict=False):
        if isinstance(ours, Field) and isinstance(theirs, Field):
            origin = ours.origin if ours.origin == theirs.origin else None
            merged.append(replace(ours, sources=ours.sources | theirs.sources, origin=origin))
        elif isinstance(ours, Star) and ours.is_unchanged and ours == theirs:
            merged.append(ours)
        else:
            break
    # From here on, any value of the right side may land in any column of the left.
    mixed = SelectColumns(right.items[len(merged) :]).all_sources
    return [*merged, *(_with(item, mixed) for item in left.items[len(merged) :])]


def _by_name(left: SelectColumns, right: SelectColumns) -> list[Field | Star]:
    """A `union by name`."""
    both = SelectColumns([*left.items, *right.items])
    fields = [Field(name, left.sources(name) | right.sources(name)) for name in both.named if name]
    return [
        *dict.fromkeys(_with(each, frozenset()) for each in (Star(), *both.stars)),
        *fields,
        *both.named.get(None, ()),
    ]


def _with(item: Field | Star, more: Sources) -> Field | Star:
    if isinstance(item, Field):
        return replace(item, sources=item.sources | more, origin=None)
    return Star(item.table, item.mixed | more)
