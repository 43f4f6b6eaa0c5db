"""Follows each column of a test's rows back to its tables, and says whether personal data flows into it."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from runner.model.connection import Query
from runner.sql.lineage_columns import Columns, Field, Rest, by_name, by_position
from runner.sql.parse import parse, table_at

# Their results say how many, or whether, and hold no value of their arguments.
_HOLD_NO_VALUE = (exp.Count, exp.CountIf, exp.ApproxDistinct, exp.Exists)


@dataclass(frozen=True)
class _Scope:
    """What the names in one select can refer to."""

    ctes: Mapping[str, Columns] = field(default_factory=dict)
    sources: Sequence[tuple[str, Columns]] = ()
    outer: _Scope | None = None

    def chain(self) -> list[_Scope]:
        return [self, *(self.outer.chain() if self.outer else ())]

    def named(self, alias: str) -> Columns | None:
        return next((found for scope in self.chain() for name, found in scope.sources if name == alias), None)

    @property
    def columns(self) -> Columns:
        return Columns(tuple(item for _, source in self.sources for item in source.items))


def trace_columns(query: Query, marked: Collection[str] = ()) -> Columns | None:
    """The columns that the test returns, or None if its SQL can't be read. `marked` names the personal ones."""
    tree = parse(query)
    try:
        return _Tracer(query, frozenset(marked)).query(tree, _Scope()) if tree else None
    except RecursionError:
        return None


@dataclass(frozen=True)
class _Tracer:
    test: Query
    marked: frozenset[str]

    def query(self, node: exp.Expr, scope: _Scope) -> Columns:
        for cte in node.ctes if isinstance(node, exp.Query) else ():
            scope = replace(scope, ctes={**scope.ctes, cte.alias.lower(): self._cte(cte, scope)})
        if isinstance(node, exp.Select):
            return self._select(node, scope)
        if isinstance(node, exp.Subquery) and not isinstance(node.this, exp.Table):
            return self.query(node.this, scope)
        if not isinstance(node, exp.SetOperation):
            return self._untraced(node, scope)
        left, right = self.query(node.this, scope), self.query(node.expression, scope)
        if isinstance(node, exp.Except):
            return left
        return by_name(left, right) if node.args.get("by_name") else by_position(left, right)

    def _cte(self, cte: exp.CTE, scope: _Scope) -> Columns:
        name, body = cte.alias.lower(), cte.this
        reads_itself = any(not table.db and table.name.lower() == name for table in body.find_all(exp.Table))
        if not (reads_itself and isinstance(body, exp.SetOperation)):
            return self.query(body, scope).renamed(cte.alias_column_names)
        columns = self.query(body.this, scope).renamed(cte.alias_column_names)
        for _ in range(len(columns.items) + 1):  # each round can carry a value one column further
            inner = replace(scope, ctes={**scope.ctes, name: columns})
            columns = by_position(columns, self.query(body.expression, inner))
        return columns

    def _select(self, select: exp.Select, outer: _Scope) -> Columns:
        joins = select.args.get("joins") or []
        parts = [clause.this for clause in (select.args.get("from_"), *joins) if clause]
        scope = _Scope(outer.ctes, (), outer)
        for part in (*parts, *(select.args.get("laterals") or ())):
            scope = replace(scope, sources=(*scope.sources, (part.alias_or_name.lower(), self._source(part, scope))))
        if any(join.args.get("pivots") for join in joins) or select.args.get("match"):
            return self._untraced(select, scope)
        items: list[Field | Rest] = []
        for item in select.expressions:
            if isinstance(item, exp.Star) and any(join.args.get("using") or join.method for join in joins):
                items.append(Rest())  # the shared columns come first and once, so no position is sure
            # Some warehouses let an item use the alias of an earlier one.
            aliases = Columns(tuple(each for each in items if isinstance(each, Field) and each.name))
            items += self._item(item, replace(scope, outer=_Scope(outer.ctes, [("", aliases)], outer)))
        columns = Columns(tuple(items))
        return columns.blurred() if select.args.get("kind") or select.args.get("for_") else columns  # `as struct`

    def _source(self, part: exp.Expr, scope: _Scope) -> Columns:
        if isinstance(part, exp.Table) and not part.db and part.name.lower() in scope.ctes:
            columns = scope.ctes[part.name.lower()]
        elif isinstance(part, exp.Table) and self._is_table(part, scope):
            columns = Columns((self._table(part),))
        elif isinstance(part, exp.Subquery | exp.Lateral) and isinstance(part.this, exp.Query):
            columns = self.query(part.this, scope)
        else:
            columns = self._untraced(part, scope)
        return (columns.blurred() if part.args.get("pivots") else columns).renamed(part.alias_column_names)

    def _is_table(self, node: exp.Table, scope: _Scope) -> bool:
        """Not a function, nor an array of an earlier table, as in BigQuery's `from customers c, c.emails`."""
        nested = bool(node.db) and scope.named(node.parts[0].name.lower()) is not None
        return table_at(node, self.test) is not None or (isinstance(node.this, exp.Identifier) and not nested)

    def _table(self, node: exp.Table) -> Rest:
        found = table_at(node, self.test)
        if found is None:
            return Rest(marked=self.marked)
        relation, table = found
        # A mark that no table has was set on the test or on an ephemeral model, and may be any table's.
        unplaced = self.marked.difference(*(each.pii_columns for each in self.test.tables.values()))
        listed = frozenset((*table.columns, *table.primary_key))
        return Rest(relation, (table.pii_columns & self.marked) | unplaced, listed)

    def _untraced(self, node: exp.Expr, scope: _Scope) -> Columns:
        """Columns of unknown names, such as a table function's, which may hold anything that went in."""
        reads_tables = any(self._table(table).marked for table in node.find_all(exp.Table) if table.name)
        arguments = any(self._is_personal(part, scope) for part in node.iter_expressions())
        # A function that we don't know may read any table by its name, as DuckDB's `query_table` does.
        marked = self.marked if isinstance(node.this, exp.Anonymous) and not node.find(exp.Column) else frozenset()
        return Columns((Rest(marked=marked, untraced=reads_tables or arguments),))

    def _item(self, item: exp.Expr, scope: _Scope) -> Sequence[Field | Rest]:
        if isinstance(item, exp.Star):
            return self._star(item, scope.columns, scope)
        if isinstance(item, exp.Column) and isinstance(item.this, exp.Star):
            source = scope.named(item.table.lower())
            if source is not None:
                return self._star(item.this, source, scope)
        value = item.unalias().unnest() if isinstance(item.unalias(), exp.Paren) else item.unalias()
        personal = self._is_personal(value, scope)
        spreads = isinstance(value, exp.Explode | exp.Unnest | exp.Aliases | exp.Apply) or value.find(exp.Columns)
        if spreads or (isinstance(value, exp.Column | exp.Dot) and value.is_star):
            return [Rest(untraced=personal)]
        if not isinstance(item, exp.Alias) and not isinstance(value, exp.Column):
            return [Field("count" if isinstance(value, exp.Count) else None, personal, words=self._words(value))]
        name = (item.alias or value.name).lower()
        origin = None
        if isinstance(value, exp.Column):
            source = scope.named(value.table.lower()) if value.table else scope.columns
            origin = source.origin(value.name.lower()) if source else None
        return [Field(name, personal or name in self.marked, origin)]

    def _star(self, star: exp.Star, source: Columns, scope: _Scope) -> Sequence[Field | Rest]:
        dropped = {column.name.lower() for column in star.args.get("except_") or ()}
        changed = [*(star.args.get("replace") or ()), *(star.args.get("rename") or ())]
        if not dropped and not changed and not star.args.get("ilike"):
            return source.items
        added = [each for item in changed for each in self._item(item, scope)]
        dropped |= {item.alias.lower() for item in changed}
        return [Rest(), *source.without(dropped).items, *added]  # the empty Rest says that no position is sure

    def _is_personal(self, node: exp.Expr, scope: _Scope) -> bool:
        if isinstance(node, _HOLD_NO_VALUE) or (isinstance(node, exp.Is) and isinstance(node.expression, exp.Null)):
            return False
        if isinstance(node, exp.Window | exp.Filter):  # these only choose the rows that the function sees
            return self._is_personal(node.this, scope)
        if isinstance(node, exp.Query):
            return self.query(node, scope).holds_personal
        if isinstance(node, exp.Star | exp.Columns | exp.PositionalColumn | exp.Parameter):
            return scope.columns.holds_personal
        if isinstance(node, exp.Column) and not isinstance(node.this, exp.Parameter):
            return self._column_is_personal([part.name.lower() for part in node.parts], scope)
        if isinstance(node, exp.Identifier) and isinstance(node.parent, exp.Dot | exp.Table):
            return self._column_is_personal([node.name.lower()], scope)
        return any(self._is_personal(part, scope) for part in node.iter_expressions())

    def _column_is_personal(self, parts: list[str], scope: _Scope) -> bool:
        """`parts` is a dotted name, in which a table may come before the column, and a struct's fields after it."""
        for at, alias in enumerate(parts):
            if (source := scope.named(alias)) is not None:
                rest = parts[at + 1 :]
                if rest in ([], ["*"]):  # the whole row, unless a column has the table's name
                    return source.holds_personal or self._is_personal_name(parts[0], scope)
                return source.is_personal(rest[0]) or not self.marked.isdisjoint(rest)
        return not self.marked.isdisjoint(parts) or self._is_personal_name(parts[0], scope)

    def _is_personal_name(self, name: str, scope: _Scope) -> bool:
        return name in self.marked or any(each.columns.is_personal(name) for each in scope.chain())

    def _words(self, value: exp.Expr) -> frozenset[str]:
        """What a warehouse may name this item after. sqlglot respells functions, so theirs come from the text."""
        outside_whens = value.walk(prune=lambda node: isinstance(node, exp.If))
        names = {node.name.lower() for node in outside_whens if isinstance(node, exp.Identifier | exp.Var)}
        types = {word for node in value.find_all(exp.DataType) for word in re.findall(r"\w+", node.sql().lower())}
        return frozenset(names | types | set(re.findall(r"(\w+)\s*\(", self.test.sql.lower())))
