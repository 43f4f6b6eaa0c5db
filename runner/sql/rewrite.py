"""Adds columns to a test's SQL, and carries them out through every select above."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from enum import Enum, auto

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from runner.model.rows import ValueKind
from runner.sql.blocks import Block, Source, Stack, Term, find
from runner.sql.expression_info import aggregates_rows, info_of, is_clock
from runner.sql.literals import literal
from runner.sql.tree import Unfollowable, own_nodes

# The start of the name of every column that we add.
PREFIX = "rdt_added_"
# Later than any data, so that an age stays positive.
_FROZEN_AT = "2100-01-01"
# Marks the name of a column whose capitals we do not know.
_GUESSED = "guessed"


class AtGroups(Enum):
    """What to do where a select groups the rows that a column is carried in."""

    PASS = auto()  # the column is one of the group's own
    SPLIT = auto()  # make a group of each value
    PICK = auto()  # all the rows of a group have the same value


class Rewrite:
    """Changes the tree that it is given. The test's own columns keep their order."""

    def __init__(self, root: Block, dialect: str) -> None:
        self._root, self._dialect = root, dialect
        self._numbers = itertools.count()
        self._carried: dict[tuple[object, ...], str] = {}
        self._guessed_in: dict[Source, None] = {}

    @property
    def added(self) -> list[str]:
        """The names of the new columns."""
        return list(self._carried.values())

    def carry(self, term: Term, at_groups: AtGroups = AtGroups.PASS) -> str:
        """The name of a new column of the test's rows that holds the term."""
        if (term.identity, at_groups) not in self._carried:
            self._carried[term.identity, at_groups] = self._lift(term, at_groups, None).name
        return self._carried[term.identity, at_groups]

    def count(self, block: Block) -> str:
        """The name of a new column that says how many rows each of a select's groups has."""
        _group_instead_of_distinct(block)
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
                below, *others = term.part(node).definitions()
                if others:
                    raise Unfollowable("it compares a union with the clock")
                node.replace(self._lift(self.with_clock_stopped(below), AtGroups.PASS, term.block))
        return term.part(holder)

    def break_ties(self, window: Term, key: Sequence[Term]) -> None:
        """Makes a window number the same record the same way each time."""
        order = window.node.args.get("order") or exp.Order()
        window.node.set("order", order)
        for term in key:
            node = self._lift(term, AtGroups.PASS, window.block)
            order.append("expressions", exp.Ordered(this=node, nulls_first=False))

    def sql(self) -> str:
        """The test with what was added."""
        return self._root.select.sql(self._dialect, comments=False)

    def leave_out(
        self, terms: Sequence[Term], kinds: Sequence[ValueKind], values: Sequence[Sequence[str | None]]
    ) -> None:
        """Drops the rows in which the terms have any of these values, but for values that can't be written safely."""
        columns = [self._lift(term, AtGroups.PASS, self._root) for term in terms]
        parts = (list(map(_is_value, columns, kinds, row)) for row in values)
        matches = [exp.and_(*each) for each in parts if None not in each]
        while len(matches) > 1:  # a balanced tree, since a parser's depth is limited
            matches = [exp.or_(*matches[at : at + 8], copy=False) for at in range(0, len(matches), 8)]
        if matches:
            self._root.select.where(exp.Case().when(matches[0], "1").else_("0").eq(0), copy=False)

    def sql_for_columns(self, source: Source) -> str:
        """A select of no rows that has the columns of a table."""
        select = exp.select("*").from_(source.node.copy()).where("1 = 0")
        if clause := self._root.select.find(exp.With):
            select.set("with_", clause.copy())
        return select.sql(self._dialect, comments=False)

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

    def _lift(self, term: Term, at_groups: AtGroups, until: Block | None) -> exp.Expr:
        """The column by which `until`, or else the reader of the whole test, gets at the term."""
        block, node, by_star = term.block, self._spelled(term), term.source is not None
        while block is not until:
            place = block.parent
            by_star = by_star and isinstance(place, Source) and _has_by_star(block, term)
            name = node.this if by_star else exp.to_identifier(f"{PREFIX}{next(self._numbers)}")
            if not by_star:
                node = _through_groups(block, node, at_groups)
                while isinstance(place, Stack) and isinstance(place.parent, Stack):
                    place = place.parent
                if isinstance(place, Stack):
                    _add_to_stack(place, block, node, name)
                    place = place.parent
                else:
                    block.select.append("expressions", exp.alias_(node, name.copy()))
            if not isinstance(place, Source):
                return exp.Column(this=name)
            block, node = place.block, place.column(name).node
        return node

    def _spelled(self, term: Term) -> exp.Expr:
        """We know a table's columns in lower case. Quoted as the warehouse folds them, even `order` is a name."""
        node = term.node.copy()
        if term.source and not node.this.quoted:
            Dialect.get_or_raise(self._dialect).normalize_identifier(node.this).set("quoted", True)
            node.this.meta[_GUESSED] = True
            self._guessed_in[term.source] = None
        return node


def _has_by_star(block: Block, term: Term) -> bool:
    found = find(block.outputs, term.node.this)
    return any(output.star for output in block.outputs) and [each.identity for each in found] == [term.identity]


def _through_groups(block: Block, node: exp.Expr, at_groups: AtGroups) -> exp.Expr:
    if at_groups is AtGroups.PASS or not aggregates_rows(block):
        return node
    if at_groups is AtGroups.PICK:
        return exp.Max(this=exp.cast(node, "text"))
    group = block.select.args["group"]
    if group.expressions or not group.args.get("all"):
        group.append("expressions", node.copy())
    return node


def _group_instead_of_distinct(block: Block) -> None:
    if not aggregates_rows(block):
        items = [item.unalias() for item in block.select.expressions]
        block.select.set("distinct", None)
        block.select.set("group", exp.Group(expressions=[item.copy() for item in items if item.find(exp.Column)]))


def _add_to_stack(stack: Stack, block: Block, node: exp.Expr, name: exp.Identifier) -> None:
    """The other branches get a null. As text, because some warehouses won't stack a bare null on a number."""
    step = block.parent
    while isinstance(step, Stack):
        if not step.keeps_every_row:
            raise Unfollowable("a column can't be added to a set operation")
        step = step.parent
    for branch in stack.blocks:
        value = exp.cast(node if branch is block else exp.Null(), "text")
        branch.select.append("expressions", exp.alias_(value, name.copy()))


def _is_value(column: exp.Expr, kind: ValueKind, value: str | None) -> exp.Expr | None:
    if value is None:
        return column.is_(exp.Null())
    written = literal(value, kind)
    return written and (exp.cast(column, "text") if kind is ValueKind.TEXT else column).eq(written)
