"""The selects of a test, what each reads, and where each of its columns comes from.

    select total from (select amount * 2 as total from orders) t

is two `Block`s. The outer `total` is defined by the `Term` `amount * 2`, whose column is of the `Source` `orders`.
sqlglot's `qualify` needs every table's columns to do this, and a dbt project describes only some.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from sqlglot import exp

from runner.model.project import Table
from runner.sql.tree import Unfollowable, conjuncts, is_aggregate, is_stored_table, own_nodes, reads_a_table

if TYPE_CHECKING:
    from runner.sql.grain import Grain

TableFinder = Callable[[exp.Table], Table | None]


@dataclass(frozen=True, eq=False)
class Term:
    """An expression, with the select that it is evaluated in. `source` is set for a column of a table."""

    block: Block
    node: exp.Expr
    source: Source | None = None

    @cached_property
    def identity(self) -> tuple[object, str]:
        """Equal for two terms that are the same column, or the same expression in one select."""
        if self.source:
            return self.source, self.node.name.lower()
        node = self.node.unnest()
        if isinstance(node, exp.Column):
            return self.block, ".".join(part.name.lower() for part in node.parts)
        return self.block, node.sql(normalize=True, comments=False)

    def part(self, node: exp.Expr) -> Term:
        """Another expression in the same select."""
        return Term(self.block, node)

    def definitions(self) -> tuple[Term, ...]:
        """What a plain column stands for, one for each branch of a union. Empty for anything else."""
        node = self.node.this if isinstance(self.node, exp.Paren) else self.node
        if self.source or not isinstance(node, exp.Column):
            return (self.part(node),) if isinstance(self.node, exp.Paren) else ()
        return self.block.columns_of(node.table.lower()).find(node.this)

    def roots(self) -> tuple[Term, ...]:
        """Follows a plain column to the columns of tables, or to the expressions that compute it."""
        return tuple(root for term in self.definitions() for root in term.roots()) or (self,)


@dataclass(frozen=True)
class Output:
    """One column of a select, or with `star` all the columns of a table, whose names we don't know."""

    name: exp.Identifier | None = None
    terms: tuple[Term, ...] = ()
    star: Source | None = None
    left_out: frozenset[str] = frozenset()


class Columns:
    """Some columns, by their names."""

    def __init__(self, outputs: Sequence[Output]) -> None:
        self._named = {output.name.name.lower(): output for output in reversed(outputs) if output.name}
        self.stars = [output for output in outputs if output.star]

    def find(self, name: exp.Expr) -> tuple[Term, ...]:
        """The terms behind the column of this name. Empty if it may come from more than one table."""
        word = name.name.lower()
        if word in self._named:
            return self._named[word].terms
        stars = [output for output in self.stars if word not in output.left_out]
        stars = [output for output in stars if output.star and output.star.is_known_to_have(word)][:1] or stars
        return tuple(term.source.column(name) for term in stars[0].terms if term.source) if len(stars) == 1 else ()


class Source:
    """What a `from` or a `join` reads. Without `inner` it is a table, or rows that we don't look into."""

    def __init__(self, block: Block, node: exp.Expr, join: exp.Join | None, find_table: TableFinder) -> None:
        self.block, self.node, self.join = block, node, join
        alias = node.args.get("alias")
        self.alias: exp.Identifier | None = alias.this if alias else None
        self._names: list[exp.Identifier] = list(alias.columns) if alias else []
        plain = not (node.args.get("pivots") or node.args.get("joins"))
        self.is_table = plain and isinstance(node, exp.Table) and is_stored_table(node)
        self.table = find_table(node) if isinstance(node, exp.Table) and self.is_table else None
        self._terms: dict[tuple[str, object], Term] = {}
        self.alias = self.alias or (node.this if self.is_table and isinstance(node.this, exp.Identifier) else None)
        self.name = self.alias.name.lower() if self.alias else ""
        self.on = join.args.get("on") if join else None
        self.inner: Block | Stack | None = None
        self.is_literal = False  # a list of values or a date spine: rows that the SQL makes without a table
        if plain and isinstance(node, exp.Subquery) and isinstance(node.unnest(), exp.Select | exp.SetOperation):
            self.inner = relation(node.unnest(), self, find_table)
            makes_rows = node.find(exp.From, exp.SetOperation, exp.GenerateSeries, exp.Explode) is not None
            self.is_literal = makes_rows and not reads_a_table(node)

    def column(self, name: exp.Expr) -> Term:
        """A column of this source."""
        spelling = (name.name, name.args.get("quoted"))
        if spelling not in self._terms:
            node = exp.Column(this=name.copy(), table=self.alias and self.alias.copy())
            self._terms[spelling] = Term(self.block, node, self)
        return self._terms[spelling]

    def is_known_to_have(self, name: str) -> bool:
        """Whether the project describes this column."""
        return self.table is not None and (name in self.table.primary_key or name in self.table.columns)

    @cached_property
    def outputs(self) -> list[Output]:
        """Its columns, as the select that reads it sees them."""
        if self.inner is None:
            star = Output(terms=(self.column(exp.Star()),), star=self)
            return [Output(name, (self.column(name),)) for name in self._names] or [star]
        outputs = list(self.inner.outputs)
        if any(output.star for output in outputs[: len(self._names)]):
            raise Unfollowable("it renames the columns of a `*`")
        outputs[: len(self._names)] = [Output(n, o.terms) for n, o in zip(self._names, outputs, strict=False)]
        return outputs


class Block:
    """One select."""

    def __init__(self, select: exp.Select, parent: Source | Stack | None, find_table: TableFinder) -> None:
        self.select, self.parent = select, parent
        read = [(select.args["from_"].this, None)] if select.args.get("from_") else []
        read += [(join.this, join) for join in select.args.get("joins") or []]
        read += [(lateral, None) for lateral in select.args.get("laterals") or []]
        self.sources = [Source(self, node, join, find_table) for node, join in read]
        self.outputs: list[Output] = []
        self.grain: Grain | None = None  # of its rows before any grouping, once that has been worked out
        self._aliases: dict[str, exp.Expr] = {}
        self._readable: dict[str, Columns] = {}
        select.set("expressions", [each for item in list(select.expressions) for each in self._take(item)])

    def _take(self, item: exp.Expr) -> Iterator[exp.Expr]:
        """Adds a select item to `outputs`. A `*` is expanded if possible, so that columns we add below don't show."""
        star = item.this if isinstance(item, exp.Column) else item
        if not isinstance(star, exp.Star):
            name = item.args["alias"] if isinstance(item, exp.Alias) else _implied_name(item)
            node = self._without_aliases(item.unalias(), _has_aggregate)
            self.outputs.append(Output(name, (Term(self, node),)))
            self._aliases |= {item.alias.lower(): node} if item.alias else {}
            yield item
            return
        left_out = frozenset(name.name.lower() for name in star.find_all(exp.Identifier))
        found = [
            (source, output)
            for source in self.sources
            if item is star or item.text("table").lower() == source.name
            for output in source.outputs
        ]
        self.outputs += [
            Output(output.name, output.terms, output.star, output.left_out | left_out)
            for _, output in found
            if not (output.name and output.name.name.lower() in left_out)
        ]
        names = [output.name.name.lower() for source, output in found if output.name and source.inner]
        if found and len(set(names)) == len(found) and not left_out:
            yield from (source.column(output.name).node.copy() for source, output in found if output.name)
        else:
            yield item

    def columns_of(self, source_name: str) -> Columns:
        """Those that it can read from one of its sources, or with no name from any."""
        if source_name not in self._readable:
            sources = (source for source in self.sources if source_name in ("", source.name))
            self._readable[source_name] = Columns([output for source in sources for output in source.outputs])
        return self._readable[source_name]

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.outputs)

    @cached_property
    def aggregates_rows(self) -> bool:
        """Whether it makes one row of many."""
        is_grouped = bool(self.select.args.get("group") or self.select.args.get("having"))
        return is_grouped or any(is_aggregate(node) for item in self.select.expressions for node in own_nodes(item))

    @cached_property
    def ancestors(self) -> list[Block | Stack | Source]:
        """Itself, and each thing that reads it on the way to the outer select."""
        steps: list[Block | Stack | Source] = [self]
        while above := (steps[-1].block if isinstance(steps[-1], Source) else steps[-1].parent):
            steps.append(above)
        return steps

    @cached_property
    def is_literal(self) -> bool:
        return any(isinstance(step, Source) and step.is_literal for step in self.ancestors)

    @cached_property
    def group_terms(self) -> list[Term]:
        """What it groups by, with aliases and numbers looked up."""
        group = self.select.args.get("group")
        items: list[exp.Expr] = [item.unalias() for item in self.select.expressions]
        if group is None:
            return []
        if group.args.get("all") and not group.expressions:
            return [term for output in self.outputs for term in output.terms if not _has_aggregate(term.node)]
        lists = (exp.Group, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple)
        parts = [part for part in group.dfs(lambda part: not isinstance(part, lists)) if not isinstance(part, lists)]

        def meant(part: exp.Expr) -> exp.Expr:
            if part.is_int:
                return items[int(part.name) - 1]
            return self._without_aliases(part, lambda node: not _has_aggregate(node))

        return [Term(self, meant(part)) for part in parts]

    def where(self) -> list[Term]:
        """The conditions of its `where`."""
        return [Term(self, part) for part in conjuncts(self.select.args.get("where"))]

    def having_and_qualify(self) -> list[Term]:
        """The conditions of those two clauses, with the select's own aliases looked up."""
        parts = (part for clause in ("having", "qualify") for part in conjuncts(self.select.args.get(clause)))
        return [Term(self, self._without_aliases(part, lambda _: True)) for part in parts]

    def _without_aliases(self, node: exp.Expr, applies: Callable[[exp.Expr], bool]) -> exp.Expr:
        """Replaces the select's own aliases by what they stand for, where `applies` to that.

        After `lower(name) as name`, `name` still means the table's column. After `sum(x) as x`, `x` means the sum.
        """
        if not any(part.name.lower() in self._aliases for part in node.find_all(exp.Column)):
            return node
        holder, changed = exp.Paren(this=node.copy()), False
        for column in [part for part in own_nodes(holder) if isinstance(part, exp.Column) and not part.table]:
            meant = self._aliases.get(column.name.lower())
            if meant is None or not applies(meant) or column.find_ancestor(exp.AggFunc):
                continue
            if _has_aggregate(meant) or column.name.lower() not in {c.name.lower() for c in meant.find_all(exp.Column)}:
                column.replace(meant.copy() if column.parent is holder else exp.Paren(this=meant.copy()))
                changed = True
        return holder.this if changed else node


class Stack:
    """Selects that a `union`, `except` or `intersect` puts together."""

    def __init__(self, node: exp.SetOperation, parent: Source | Stack | None, find_table: TableFinder) -> None:
        if node.args.get("by_name"):
            raise Unfollowable("it stacks selects by name")
        self.node, self.parent = node, parent
        self.is_union = isinstance(node, exp.Union)
        self.keeps_every_row = self.is_union and not node.args.get("distinct")
        parts, left = [node.expression], node.this
        while type(left) is type(node) and left.args.get("distinct") == node.args.get("distinct"):
            parts.append(left.expression)
            left = left.this
        self.branches = [relation(part.unnest(), self, find_table) for part in (left, *reversed(parts))]
        # Those that its rows come from. The other branches of an `except` or `intersect` only take rows away.
        self.row_branches = self.branches if self.is_union else self.branches[:1]
        # A branch whose `*` is in another position can't be lined up with the first, so its columns are left out.
        stars = [[output.star is None for output in branch.outputs] for branch in self.branches]
        alike = [branch.outputs for branch, each in zip(self.branches, stars, strict=True) if each == stars[0]]
        self.outputs: list[Output] = [
            Output(
                outputs[0].name,
                tuple(term for output in outputs for term in output.terms),
                outputs[0].star,
                frozenset(name for output in outputs for name in output.left_out),
            )
            for outputs in zip(*(alike if self.is_union else alike[:1]), strict=True)
        ]

    @property
    def blocks(self) -> list[Block]:
        """Its selects, however they are nested."""
        return [
            block for branch in self.branches for block in (branch.blocks if isinstance(branch, Stack) else [branch])
        ]


def relation(node: exp.Expr, parent: Source | Stack | None, find_table: TableFinder) -> Block | Stack:
    """Reads a select, or a stack of them, with all that is under it."""
    if isinstance(node, exp.Select):
        return Block(node, parent, find_table)
    if isinstance(node, exp.SetOperation):
        return Stack(node, parent, find_table)
    raise Unfollowable("it is not a select")


def blocks_in(relation: Block | Stack) -> Iterator[Block]:
    """Every select that a `from` or a set operation leads to."""
    for block in relation.blocks if isinstance(relation, Stack) else [relation]:
        yield block
        for source in block.sources:
            yield from blocks_in(source.inner) if source.inner else ()


def _has_aggregate(node: exp.Expr) -> bool:
    return any(isinstance(part, exp.AggFunc) for part in own_nodes(node))


def _implied_name(item: exp.Expr) -> exp.Identifier | None:
    return item.this if isinstance(item, exp.Column) and isinstance(item.this, exp.Identifier) else None
