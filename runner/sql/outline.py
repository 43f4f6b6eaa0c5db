"""One reading of a test: what its columns hold, what makes a row, and what it compares."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from sqlglot import exp

from runner.model.connection import Query
from runner.model.project import DataTest, Table
from runner.sql.blocks import Block, Source, Stack, Term, blocks_in, relation
from runner.sql.comparisons import Comparison, comparisons_in
from runner.sql.expression_info import (
    ExpressionInfo,
    info_of,
    is_label,
    is_literal,
    is_row_count,
    is_stamp,
    is_yes_or_no,
)
from runner.sql.filters import is_window, mark_filters
from runner.sql.grain import Grain, GroupBy, grain_of, key_of
from runner.sql.parse import dialect_of, parse, table_at
from runner.sql.rewrite import Rewrite
from runner.sql.time_bounds import is_clock
from runner.sql.tree import (
    EPHEMERAL,
    Unfollowable,
    conjuncts,
    flatten,
    is_stored_table,
    outer_columns,
    own_nodes,
    reads_a_table,
    uncast,
)


class Outline:
    """`names` are the columns of dbt's rows. Raises Unfollowable for SQL that it can't follow.

    `tree` stands in for the test's SQL. `as_format_2` is for `state/migrations/keys.py` alone.
    """

    def __init__(
        self,
        test: DataTest,
        query: Query,
        names: Sequence[str],
        tree: exp.Query | None = None,
        as_format_2: bool = False,
    ) -> None:
        if tree is None:
            if (tree := parse(query)) is None:
                raise Unfollowable("it can't be parsed")
            mark_filters(tree, query)
            flatten(tree)
        self.query, self.dialect, self.as_format_2 = query, dialect_of(query.adapter), as_format_2
        self._test = test
        self._find_table = lambda node: _table(node, test, query)
        outer = exp.select(exp.Star()).from_(tree.subquery("rdt_rows", copy=False), copy=False)
        self.root = Block(outer, None, self._find_table)
        self.reads_a_table = reads_a_table(outer)
        self.grain = grain_of(self.root)
        self.columns = _aligned(self.root, names)
        self.rewrite = Rewrite(self.root, self.dialect)
        self._roots = {name: [root for term in terms for root in term.roots()] for name, terms in self.columns.items()}
        self.infos: dict[str, ExpressionInfo] = {name: info_of(*terms) for name, terms in self.columns.items()}

    def copy(self) -> Outline:
        """An outline of a copy of the SQL, so that rewriting one does not change the other."""
        tree = self.root.sources[0].node.this.copy()
        return Outline(self._test, self.query, list(self.columns), tree, self.as_format_2)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The comparisons of an aggregate of the row's own group, as in `having avg(amount) < 10`."""
        own = {grouping.block for grouping in self.grain.groupings}
        if not (self.is_written_number or self.root.select.find(exp.AggFunc, exp.Group, exp.Having, exp.WithinGroup)):
            return []

        def is_own(total: Term) -> bool:
            """Also a subquery that adds something up for each record."""
            is_of_record = isinstance(total.node, exp.Query) and not self.as_format_2 and outer_columns(total.node)
            return total.block in own or not total.block.sources or bool(is_of_record)

        def is_measure(term: Term) -> bool:
            if self.is_written_number:
                return term.node.find(exp.Column) is not None
            return any(map(is_own, info_of(term).aggregates))

        return comparisons_in(self.root, is_measure, self.as_format_2)

    @cached_property
    def own_groupings(self) -> list[GroupBy]:
        """The groupings that make the rows, without those that are only joined to them."""
        return [grouping for grouping in self.grain.groupings if not grouping.is_joined]

    @cached_property
    def has_moving_window(self) -> bool:
        """Whether it looks only at a span of time that the clock sets."""
        windows = (node for node in self.root.select.walk() if is_window(node))
        return any(is_clock(node) for window in windows for node in window.walk())

    @cached_property
    def table_name(self) -> str | None:
        """The project's table that the test reads first."""
        sources = (source for block in blocks_in(self.root) for source in block.sources)
        return next((source.table.name for source in sources if source.table), None)

    @cached_property
    def is_written_number(self) -> bool:
        """Whether the row is numbers that Jinja worked out, such as how many columns a table has."""
        numbers = all(len(roots) == 1 and roots[0].node.is_number for roots in self._roots.values())
        return numbers and not self.reads_a_table

    @cached_property
    def unsteady(self) -> list[str]:
        """The columns that come from the clock or from chance."""

        def is_stamped(name: str) -> bool:
            written = {root.node.sql() if is_stamp(root.node) else None for root in self._roots[name]}
            return self.reads_a_table and len(written) == 1 and None not in written

        return [name for name, info in self.infos.items() if info.is_unsteady or is_stamped(name)]

    @cached_property
    def labels(self) -> list[str]:
        """The columns that say which rule failed. A lone number, as in `select 1`, says nothing."""
        return [
            name
            for name, roots in self._roots.items()
            if roots and all(is_label(root.node) for root in roots) and name not in self.unsteady
            if len(roots) > 1 or not is_literal(roots[0].node) or uncast(roots[0].node).is_string
        ]

    @cached_property
    def numbers(self) -> list[str]:
        """The columns that hold an aggregate, or something worked out from one."""
        return [name for name, info in self.infos.items() if info.aggregates and self.holds_a_value(name)]

    def depends_on_other_rows(self, name: str) -> bool:
        """Whether loading other rows can change this column. `lag` and `lead` don't count, as they seldom change."""
        info = self.infos[name]
        return bool(info.aggregates) or any(not window.node.find(exp.Lag, exp.Lead) for window in info.windows)

    def holds_a_value(self, name: str) -> bool:
        """False for a column that would be the same whichever record failed."""
        return not self._roots[name] or any(
            info_of(root).reads_data and not is_yes_or_no(root.node) and root.identity not in self._fixed
            for root in self._roots[name]
        )

    def counts_rows_of(self, name: str, block: Block | None = None) -> bool:
        """Whether a column is the `count(*)` of this select, or without one, of any."""
        roots = self._roots[name]
        return bool(roots) and all(is_row_count(root.node) and block in (None, root.block) for root in roots)

    def column_with(self, term: Term, loosely: bool = False) -> str | None:
        """The column that holds a term. `loosely` also takes a cast of it, or the `coalesce` of a full join."""
        wanted = {root.identity for root in term.roots()}
        for held in (self._held, self._loosely_held) if loosely else (self._held,):
            if found := next((name for name, roots in held.items() if wanted <= roots), None):
                return found
        return None

    def relation(self, query: exp.Expr) -> Block | Stack:
        """Reads a subquery of a condition."""
        return relation(query.unnest().copy(), None, self._find_table)

    def tables_in(self, node: exp.Expr, but: exp.Expr | None = None) -> set[str]:
        """The tables that a part of the SQL reads, outside `but`."""
        tables = (each for each in node.walk(prune=lambda each: each is but) if isinstance(each, exp.Table))
        return {(table.name or table.this.sql()).lower() for table in tables if is_stored_table(table)}

    def holds_records(self, rows: Block | Stack, trusts_keys: bool = True) -> bool:
        """Whether no two records can give the same row: each table's key is there, or all of its columns."""
        grain = grain_of(rows)
        held = {root.identity for output in rows.outputs for term in output.terms for root in term.roots()}
        whole = {term.source for output in rows.outputs if output.star for term in output.terms}
        sources = [source for family in grain.tables for source in family if source.is_table]
        return not any(
            each.merges_rows and not each.is_joined and not each.block.is_literal for each in grain.groupings
        ) and all(
            source in whole or (trusts_keys and bool(key := key_of(source)) and {term.identity for term in key} <= held)
            for source in sources
        )

    def column_that_is(self, terms: Sequence[Term]) -> str | None:
        """The column that holds these terms, and nothing else in another branch of a union."""
        return self._by_roots.get(frozenset(root.identity for term in terms for root in term.roots()))

    def outer_column(self, name: str) -> Term | None:
        """One of the test's columns, as the select around the test sees it. None if it has no name there."""
        terms = self.columns.get(name)
        output = next((output for output in self.root.outputs if output.name and output.terms is terms), None)
        if output and output.name:
            return Term(self.root, exp.Column(this=output.name.copy()))
        return terms[0] if terms and len(terms) == 1 and terms[0].source and not self.grain.set_operations else None

    def can_carry(self, term: Term, grain: Grain) -> bool:
        """Whether a term can be carried out without changing which rows there are."""
        for step in (step for step in term.block.ancestors if isinstance(step, Block)):
            if step.aggregates_rows or step.select.args.get("distinct"):
                # Only what a record's key decides can be grouped by as well.
                records = {source for family in grain.tables for source in family if self.key_of(source)}
                columns, below = info_of(term).columns, grain_of(step, before_grouping=True)
                is_decided = all(source in records for source, _ in columns) or (
                    not below.terms and all(source in records for family in below.tables for source in family)
                )
                if grain.numberings or not is_decided or (step.aggregates_rows and not step.group_terms):
                    return False
            has_star = step is not term.block and term.source is None and bool(step.columns.stars)
            if has_star and isinstance(step.parent, Stack):  # its `*` would gain a column that the other selects lack
                return False
        return True

    def key_of(self, source: Source) -> list[Term]:
        """A table's key. Empty if the test looks for records whose key is null, which it can't identify."""
        key = key_of(source)
        return [] if any(self._fixed.get(term.identity) == "null" for term in key) else key

    def selects_whole(self, source: Source) -> bool:
        """Whether the rows have every column of a table."""
        stars = [output for output in self.root.outputs if output.star and not output.left_out]
        return any(term.source is source for star in stars for term in star.terms)

    def branches_differ(self) -> bool:
        """Whether the labels show which branch of a union each row is from."""
        marks: dict[object, set[tuple[str, str]]] = defaultdict(set)
        for name in self.labels:
            for root in self._roots[name]:
                for step in (step for step in root.block.ancestors if isinstance(step, Block)):
                    marks[step] |= {(name, str(each.this)) for each in root.node.find_all(exp.Literal, exp.Boolean)}
        return len({frozenset(marks[branch]) for branch in self.grain.branches}) == len(self.grain.branches)

    def has_window_above(self, block: Block) -> bool:
        """Whether some select works across this one's rows, so that splitting them would change its result."""
        above = [step.select for step in block.ancestors if isinstance(step, Block)]
        parts = [part for select in above for part in (*select.expressions, select.args.get("qualify")) if part]
        return any(isinstance(node, exp.Window) for part in parts for node in own_nodes(part))

    @cached_property
    def is_two_way_difference(self) -> bool:
        """Whether the rows are `a except b` and `b except a`."""
        pairs = [
            (stack.node.this.unnest(), stack.node.expression.unnest())
            for stack in self.grain.set_operations
            if isinstance(stack.node, exp.Except)
        ]
        return len(pairs) == len(self.grain.set_operations) == 2 and pairs[0] == pairs[1][::-1]

    @cached_property
    def _by_roots(self) -> dict[frozenset[object], str]:
        return {roots: name for name, roots in reversed(self._held.items())}

    @cached_property
    def _held(self) -> dict[str, frozenset[object]]:
        return {name: frozenset(root.identity for root in roots) for name, roots in self._roots.items()}

    @cached_property
    def _loosely_held(self) -> dict[str, frozenset[object]]:
        def loosened(root: Term) -> list[Term]:
            node = uncast(root.node)
            parts = [node.this, *node.expressions] if isinstance(node, exp.Coalesce) else [node]
            return [each for part in parts for each in root.part(part).roots()]

        return {
            name: frozenset(each.identity for root in roots for each in loosened(root))
            for name, roots in self._roots.items()
        }

    @cached_property
    def _fixed(self) -> dict[tuple[object, str], str]:
        """The columns that a `where` sets equal to a literal, as `status = 'open'` does, with that literal."""
        return {
            root.identity: uncast(part.expression).sql().lower()
            for block in blocks_in(self.root)
            for part in conjuncts(block.select.args.get("where"))
            if isinstance(part, exp.EQ | exp.Is) and is_literal(part.expression) and not part.args.get("negate")
            for root in Term(block, part.this).roots()
        }


def number_of_branch(branch: Block, branches: Sequence[Block]) -> Term:
    """A term that is the branch's number in its rows, and null in the others."""
    return Term(branch, exp.Literal.string(branches.index(branch) + 1))


def branch_of(term: Term) -> Block | None:
    """The nearest branch of a union that a term is evaluated in."""
    steps = term.block.ancestors
    return next((step for step in steps if isinstance(step, Block) and isinstance(step.parent, Stack)), None)


def column_of(source: Source, name: str) -> Term:
    """A column of a table, by its name in lower case."""
    return source.column(exp.to_identifier(name, quoted=False))


def _table(node: exp.Table, test: DataTest, query: Query) -> Table | None:
    if found := table_at(node, query):
        return found[1]
    tables = (*query.tables.values(), *test.tables)
    return next(
        (table for table in tables if node.name.lower() == EPHEMERAL + (table.alias or table.name).lower()), None
    )


def _aligned(root: Block, names: Sequence[str]) -> dict[str, tuple[Term, ...]]:
    """By name, or by place for a column that the SQL gives no name or that was renamed since."""
    outputs, taken = root.outputs, set(names)
    stars = [place for place, output in enumerate(outputs) if output.star]
    placed = dict(zip(names, outputs, strict=True)) if not stars and len(names) == len(outputs) else {}
    if stars:
        placed = dict(zip(names, outputs[: stars[0]], strict=False))
        placed |= dict(zip(names[::-1], outputs[: stars[-1] : -1], strict=False))
    unclaimed = {name: out for name, out in placed.items() if not out.name or out.name.name.lower() not in taken}
    return {
        name: unclaimed[name].terms if name in unclaimed else root.columns.find(exp.Identifier(this=name, quoted=False))
        for name in names
    }
