"""Adds columns to a test's SQL, and carries them out through every select above.

Carrying `orders.id`:

    select amount from (select amount from orders) t where amount < 0
    select amount, t.rdt_added_0 as rdt_added_1 from (select amount, id as rdt_added_0 from orders) t where amount < 0
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from runner.sql.blocks import Block, Source, Stack, Term
from runner.sql.expression_info import info_of
from runner.sql.time_bounds import is_clock
from runner.sql.tree import Unfollowable, own_nodes

# The start of the name of every column that we add.
PREFIX = "rdt_added_"
# Later than any data, so that an age stays positive.
_FROZEN_AT = "2100-01-01"
# Marks the name of a column whose capitals we do not know.
_GUESSED = "guessed"
# For each select, stack and source, the terms being carried that lie in it or under it.
_Paths = Mapping[object, Sequence[Term]]


class AtGroups(Enum):
    """What to do where a select groups the rows that a column is carried in."""

    PASS = auto()  # the column is one of the group's own
    SPLIT = auto()  # make a group of each value
    PICK = auto()  # all the rows of a group have the same value


class Rewrite:
    """Changes the tree that it is given. The test's own columns keep their order."""

    def __init__(self, root: Block, dialect: str) -> None:
        self._root, self._dialect = root, dialect
        self._names = (exp.to_identifier(f"{PREFIX}{number}") for number in itertools.count())
        self._carried: dict[tuple[object, ...], str] = {}
        self.terms: dict[str, Sequence[Term]] = {}  # what each new column holds
        self._guessed_in: dict[Source, None] = {}
        self.breaks_ties = False

    @property
    def added(self) -> list[str]:
        """The names of the new columns."""
        return list(self._carried.values())

    def carry(self, *terms: Term, at_groups: AtGroups = AtGroups.PASS) -> str:
        """The name of a new column of the test's rows. It holds the term, or one term for each branch of a union."""
        key = (at_groups, *(term.identity for term in terms))
        if key not in self._carried:
            self._carried[key] = self._select(self._root, self._lift(terms, self._root, at_groups)).name
            self.terms[self._carried[key]] = terms
        return self._carried[key]

    def count(self, block: Block) -> str:
        """The name of a new column that says how many rows each of a select's groups has."""
        if not block.aggregates_rows:  # a `distinct`
            items = [item.unalias() for item in block.select.expressions]
            block.select.set("distinct", None)
            block.aggregates_rows = True
            block.select.set("group", exp.Group(expressions=[item.copy() for item in items if item.find(exp.Column)]))
        return self.carry(Term(block, exp.Count(this=exp.Star())))

    def with_clock_stopped(self, term: Term) -> Term:
        """The term as it would be on one fixed day, so that only the data can change it."""
        holder = exp.Paren(this=term.node.copy())
        for node in list(own_nodes(holder)):
            if is_clock(node):
                kind = "date" if isinstance(node, exp.CurrentDate) else "timestamptz"
                moment = exp.cast(exp.Literal.string(_FROZEN_AT), kind)
                if node.name.lower() == "age":
                    node.set("expressions", [moment, *node.expressions])
                else:
                    node.replace(moment)
            elif isinstance(node, exp.Column) and info_of(term.part(node)).clock:
                below = [self.with_clock_stopped(each) for each in term.part(node).definitions()]
                if len(below) != 1:
                    raise Unfollowable("it compares a union with the clock")
                node.replace(self._lift(below, term.block))
        return term.part(holder)

    def break_ties(self, window: Term, key: Sequence[Term]) -> None:
        """Makes a window number the same record the same way each time."""
        if not key or not isinstance(window.node.this, exp.RowNumber):  # a rank is the same for rows that tie
            return
        order = window.node.args.get("order") or exp.Order()
        window.node.set("order", order)
        self.breaks_ties = True
        for term in key:
            order.append("expressions", exp.Ordered(this=self._lift([term], window.block), nulls_first=False))

    def select(self, condition: exp.Expr | None = None) -> exp.Select:
        """A copy of the test with what was added. The condition may name any of its columns."""
        select = self._root.select.copy()
        return exp.select("*").from_(select.subquery("rdt_all", copy=False)).where(condition) if condition else select

    def sql(self, select: exp.Select | None = None) -> str:
        return (select or self.select()).sql(self._dialect, copy=False, comments=False)

    def sql_for_columns(self, source: Source) -> str:
        """A select of no rows that has the columns of a table."""
        return self._sql_on(source, exp.select("*").where("1 = 0"))

    def sql_for_repeats(self, source: Source, key: Sequence[exp.Column]) -> str:
        """A select of each key that several of a table's records have, and then their number."""
        select = exp.select(*key, f"count(*) as {PREFIX}count").group_by(*(each.copy() for each in key))
        return self._sql_on(source, select.having("count(*) > 1"))

    def sql_for_spellings(self) -> str | None:
        """A select of the true names of the columns whose capitals were guessed. None where capitals don't matter."""
        dialect = Dialect.get_or_raise(self._dialect)
        tables = [normalize_identifiers(source.node.copy(), dialect=dialect) for source in self._guessed_in]
        tables = [table for table in tables if table.text("db")]
        if not tables or not (dialect.case_sensitive("a") or dialect.case_sensitive("A")):
            return None
        listed = exp.table_("columns", "information_schema", tables[0].args.get("catalog"))
        each = (exp.column("table_schema").eq(t.text("db")).and_(exp.column("table_name").eq(t.name)) for t in tables)
        return exp.select("column_name").from_(listed).where(exp.or_(*each)).sql(dialect)

    def respell(self, names: Sequence[str]) -> bool:
        """Corrects the guesses by these true names, and says whether any was wrong."""
        spellings = {name.lower(): name for name in names}
        guesses = [node for node in self._root.select.find_all(exp.Identifier) if node.meta.get(_GUESSED)]
        wrong = [node for node in guesses if node.name not in names and node.name.lower() in spellings]
        for node in wrong:
            node.set("this", spellings[node.name.lower()])
        return bool(wrong)

    def _sql_on(self, source: Source, select: exp.Select) -> str:
        if clause := self._root.select.find(exp.With):
            select.set("with_", clause.copy())
        return self.sql(select.from_(source.node.copy()))

    def _lift(self, terms: Sequence[Term], until: Block, at_groups: AtGroups = AtGroups.PASS) -> exp.Expr:
        """The expression by which a select gets at terms that lie under it."""
        paths: dict[object, list[Term]] = defaultdict(list)
        for term in terms:
            for step in term.block.ancestors:
                paths[step].append(term)
        return self._within(until, paths, at_groups)

    def _within(self, block: Block, paths: _Paths, at_groups: AtGroups) -> exp.Expr:
        parts: dict[object, exp.Expr] = {}
        for term in paths[block]:
            if term.block is block:
                parts[term] = self._spelled(term)
            elif (source := _source_of(term, block)) not in parts and source.inner:
                parts[source] = source.column(self._expose(source.inner, paths, at_groups)).node.copy()
        first, *others = parts.values()
        return exp.Coalesce(this=first, expressions=others) if others else first

    def _expose(self, relation: Block | Stack, paths: _Paths, at_groups: AtGroups) -> exp.Expr:
        """The name of a column of this relation that holds the terms."""
        if isinstance(relation, Block):
            node = self._within(relation, paths, at_groups)
            if _star_passes(relation, node, paths[relation]):
                name: exp.Expr = node.this
                return name
            return self._select(relation, _through_groups(relation, node, at_groups))
        if any(isinstance(step, Stack) and not step.keeps_every_row for step in paths):
            raise Unfollowable("a column can't be added to a set operation")
        name = next(self._names)
        for branch in relation.blocks:
            node = exp.Null()
            if paths.get(branch):
                node = _through_groups(branch, self._within(branch, paths, at_groups), at_groups)
            # As text, because some warehouses won't stack a bare null on a number.
            self._select(branch, exp.Cast(this=node, to=exp.DataType(this=exp.DataType.Type.TEXT)), name)
        return name

    def _select(self, block: Block, node: exp.Expr, name: exp.Identifier | None = None) -> exp.Identifier:
        name = name or next(self._names)
        block.select.append("expressions", exp.Alias(this=node, alias=name.copy()))
        return name

    def _spelled(self, term: Term) -> exp.Expr:
        """Quotes a column, since its name may be a keyword. We know it in lower case, so its capitals are a guess."""
        node = term.node.copy()
        if term.source and not node.this.quoted:
            Dialect.get_or_raise(self._dialect).normalize_identifier(node.this).set("quoted", True)
            node.this.meta[_GUESSED] = True
            self._guessed_in[term.source] = None
        return node


def _source_of(term: Term, block: Block) -> Source:
    steps = term.block.ancestors
    source = steps[steps.index(block) - 1]
    assert isinstance(source, Source)
    return source


def _star_passes(block: Block, node: exp.Expr, terms: Sequence[Term]) -> bool:
    """Whether the select's `*` already has the column."""
    if not (isinstance(node, exp.Column) and block.columns.stars):
        return False
    is_the_tables = not node.name.startswith(PREFIX) and terms[0].source is not None
    return is_the_tables and [each.identity for each in block.columns.find(node.this)] == [terms[0].identity]


def _through_groups(block: Block, node: exp.Expr, at_groups: AtGroups) -> exp.Expr:
    if at_groups is AtGroups.PASS or not block.aggregates_rows:
        return node
    if at_groups is AtGroups.PICK:
        return exp.Max(this=exp.cast(node, "text"))
    group = block.select.args["group"]
    if group.expressions or not group.args.get("all"):
        group.append("expressions", node.copy())
    return node
