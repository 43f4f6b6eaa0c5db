"""Which selects and tables each select of a test reads, and what it does with their rows.

select * from orders                                -- orders:    SOURCE
left join stores on …                               -- stores:    OPTIONAL
where customer_id not in (select id from customers) -- customers: SOURCE of a select that is EXCLUDED
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from sqlglot import exp

from runner.sql.tree import conjuncts


class Use(Enum):
    """What a query does with the rows of one of its parts."""

    SOURCE = auto()  # selects from them, or is a union of them
    REQUIRED = auto()  # keeps the rows that match one: `in`, `exists`, a semi join
    EXCLUDED = auto()  # drops the rows that match one: `not in`, `not exists`, an anti join, `except`
    OPTIONAL = auto()  # a side of an outer join that may be missing
    OTHER = auto()  # such as a subquery that gives one value


@dataclass(frozen=True)
class Read:
    """One place where a query reads a table, a CTE or a subquery."""

    part: exp.Expr
    use: Use
    query: exp.Expr | None  # the select behind it; None for a table of the warehouse
    condition: exp.Expr | None = None  # the condition that it stands in


def nodes_down_to_selects(root: exp.Expr) -> Iterator[exp.Expr]:
    """The parts of a select or an expression, down to the selects inside it."""
    return root.walk(prune=lambda node: node is not root and isinstance(node, exp.Select | exp.SetOperation | exp.With))


def conditions_of(select: exp.Expr) -> list[exp.Expr]:
    """Every condition of a select's `on`, `where`, `having` and `qualify`."""
    clauses = [join.args.get("on") for join in select.args.get("joins") or ()]
    clauses += [select.args.get(name) for name in ("prewhere", "where", "having", "qualify")]
    return [
        part for clause in clauses for part in conjuncts(clause.this if isinstance(clause, exp.PreWhere) else clause)
    ]


def is_null_test(condition: exp.Expr, alias: str) -> bool:
    """Whether it is `alias.column is null`."""
    if not isinstance(condition, exp.Is) or condition.args.get("negate"):
        return False
    column = condition.this
    return (
        isinstance(condition.expression, exp.Null) and isinstance(column, exp.Column) and column.table.lower() == alias
    )


class DataFlow:
    """The queries of one tree, each visited once however many others read it. Make a new one after changing it."""

    def __init__(self, tree: exp.Expr) -> None:
        self.tree = _unwrapped(tree)
        self.selects: list[exp.Select] = []
        self._reads: dict[int, list[Read]] = {}
        self._readers: dict[int, list[exp.Expr]] = defaultdict(list)
        self._select_of: dict[int, exp.Expr] = {}
        self._outputs: dict[int, dict[str, exp.Expr]] = {}
        pending: list[tuple[exp.Expr, Mapping[str, exp.Expr]]] = [(self.tree, {})]
        while pending:
            query, ctes = pending.pop()
            for cte in (cte for each in with_brackets(query) if isinstance(each, exp.Query) for cte in each.ctes):
                before, ctes = ctes, {**ctes, cte.alias.lower(): _unwrapped(cte.this)}
                pending.append(
                    (_unwrapped(cte.this), ctes if cte.parent and cte.parent.args.get("recursive") else before)
                )
            self.selects += [query] if isinstance(query, exp.Select) else []
            self._reads[id(query)] = list(self._find_reads(query, ctes))
            for read in self.reads(query):
                self._readers[id(read.query)].append(query)
                pending += [(read.query, ctes)] if read.query and not isinstance(read.part, exp.Table) else []
        for cte in tree.find_all(exp.CTE):  # in order, so that a long chain of them needs no deep recursion
            self._outputs_of(_unwrapped(cte.this))

    def reads(self, query: exp.Expr) -> list[Read]:
        """What a select or a set operation reads directly."""
        return self._reads.get(id(query), [])

    def excludes_rows(self, select: exp.Expr) -> bool:
        """Whether it has an anti join or a `not in`, or is a side of an `except` or an `intersect`."""
        compared = any(isinstance(reader, exp.Except | exp.Intersect) for reader in self._readers[id(select)])
        return compared or any(read.use is Use.EXCLUDED for read in self.reads(select))

    def join_conditions(self, select: exp.Expr) -> Iterator[tuple[Use, exp.Expr]]:
        """The conditions of its joins, each with the use of the rows that it matches."""
        uses = _source_uses(select)
        for join in select.args.get("joins") or ():
            use = Use.OPTIONAL if join.side == "RIGHT" else uses[id(join.this)]
            yield from ((use, condition) for condition in conjuncts(join.args.get("on")))

    def below(self, queries: Sequence[exp.Expr]) -> list[exp.Expr]:
        """These queries, and all that they read however indirectly."""
        found, seen = list(queries), set(map(id, queries))
        for query in found:
            new = {
                id(read.query): read.query for read in self.reads(query) if read.query and id(read.query) not in seen
            }
            seen.update(new)
            found += new.values()
        return found

    def connected_to(self, chosen: Collection[int]) -> set[int]:
        """The ids of the queries whose rows pass through a chosen select, or meet its rows other than in a union."""
        above, pending = set(chosen), [select for select in self.selects if id(select) in chosen]
        found: list[exp.Expr] = list(pending)
        for query in found:
            readers = [reader for reader in self._readers[id(query)] if id(reader) not in above]
            above.update(map(id, readers))
            found += readers
        below = [query for query in found if not isinstance(query, exp.Union)]
        seen = set(map(id, below))
        for query in below:
            for read in self.reads(query):
                # A union whose other branch has the rule says nothing about this branch.
                passes_on = isinstance(read.query, exp.Union) and id(read.query) in above and id(query) not in chosen
                if read.query and id(read.query) not in seen and not passes_on:
                    seen.add(id(read.query))
                    below.append(read.query)
        return seen

    def definition(self, column: exp.Column) -> exp.Expr | None:
        """The expression that a select below gives this column. None for a table's own column, or if unknown."""
        for outputs in self._sources(self._select_of.get(id(column)), column.table):
            if column.name.lower() in outputs:
                return outputs[column.name.lower()]
        return None

    def standalone(self, value: exp.Expr) -> exp.Expr:
        """A copy of an expression that can be selected by itself: a column of a CTE becomes a subquery."""
        copy = exp.Paren(this=value.copy())
        for old, new in list(zip(value.walk(), copy.this.walk(), strict=True)):
            is_own = isinstance(old, exp.Column) and old.parent_select is value.parent_select
            if is_own and isinstance(old, exp.Column) and (defined := self.definition(old)) and defined.parent_select:
                new.replace(defined.parent_select.select(defined.copy(), append=False).limit(1).subquery())
        return copy

    def _sources(self, select: exp.Expr | None, alias: str) -> Iterator[dict[str, exp.Expr]]:
        for read in self.reads(select) if select else ():
            if read.query and not read.condition and alias.lower() in ("", read.part.alias_or_name.lower()):
                yield self._outputs_of(read.query)

    def _outputs_of(self, query: exp.Expr) -> dict[str, exp.Expr]:
        if id(query) not in self._outputs:
            outputs = self._outputs[id(query)] = {}
            if isinstance(query, exp.SetOperation):  # a branch's constant is no constant of the whole
                last = self._outputs_of(_unwrapped(query.right))
                outputs.update((name, value) for name, value in last.items() if value.find(exp.AggFunc))
            for item in query.expressions if isinstance(query, exp.Select) else ():
                value = item.unalias()
                if item.is_star:
                    for each in self._sources(query, item.text("table")):
                        outputs.update(each)
                elif defined := self.definition(value) if isinstance(value, exp.Column) else value:
                    outputs[item.alias_or_name.lower()] = defined
        return self._outputs[id(query)]

    def _find_reads(self, query: exp.Expr, ctes: Mapping[str, exp.Expr]) -> Iterator[Read]:
        uses = _source_uses(query)
        within = {
            id(node): condition for condition in conditions_of(query) for node in nodes_down_to_selects(condition)
        }
        for node in nodes_down_to_selects(query):
            if isinstance(node, exp.Column):
                self._select_of[id(node)] = query
            elif node is not query and isinstance(node, exp.Table | exp.Select | exp.SetOperation):
                part: exp.Expr = node
                while isinstance(part.parent, exp.Subquery | exp.Paren | exp.Lateral) and part.arg_key == "this":
                    part = part.parent
                behind = (None if node.db else ctes.get(node.name.lower())) if isinstance(node, exp.Table) else node
                use = uses.get(id(part)) or _subquery_use(part, within.get(id(node)))
                yield Read(node if isinstance(node, exp.Table) else part, use, behind, within.get(id(node)))


def _unwrapped(query: exp.Expr) -> exp.Expr:
    while isinstance(query, exp.Subquery):
        query = query.this
    return query


def with_brackets(query: exp.Expr) -> list[exp.Expr]:
    """A query and the brackets around it, which may hold its `with`. Outermost first."""
    return [
        *(with_brackets(query.parent) if isinstance(query.parent, exp.Subquery) and query.arg_key == "this" else ()),
        query,
    ]


def _source_uses(query: exp.Expr) -> dict[int, Use]:
    """For each side of a set operation, or each source of a select, by its id."""
    if isinstance(query, exp.SetOperation):
        return {
            id(query.left): Use.SOURCE,
            id(query.right): Use.EXCLUDED if isinstance(query, exp.Except) else Use.SOURCE,
        }
    first = query.args.get("from_")
    uses = {id(first.this): Use.SOURCE} if first else {}
    for join in query.args.get("joins") or ():
        alias = join.alias_or_name.lower()
        if join.kind in ("ANTI", "SEMI"):
            use = Use.OTHER if join.side == "RIGHT" else Use.EXCLUDED if join.kind == "ANTI" else Use.REQUIRED
        elif join.side == "LEFT" and any(is_null_test(part, alias) for part in conjuncts(query.args.get("where"))):
            use = Use.EXCLUDED
        else:
            use = Use.OPTIONAL if join.side in ("LEFT", "FULL") else Use.SOURCE
        if join.side in ("RIGHT", "FULL"):
            uses = dict.fromkeys(uses, Use.OPTIONAL)
        uses[id(join.this)] = use
    return uses


def _subquery_use(part: exp.Expr, condition: exp.Expr | None) -> Use:
    test = part.parent
    if not (isinstance(test, exp.Exists) or (isinstance(test, exp.In) and part.arg_key == "query")):
        return Use.OTHER
    is_required = not test.args.get("negate")
    while test is not condition and isinstance(test.parent, exp.And | exp.Or | exp.Paren | exp.Not):
        test = test.parent
        is_required ^= isinstance(test, exp.Not)
    clause = test.find_ancestor(exp.Join, exp.Select)
    if test is not condition or (isinstance(clause, exp.Join) and (clause.side or clause.kind == "ANTI")):
        return Use.OTHER
    return Use.REQUIRED if is_required else Use.EXCLUDED
