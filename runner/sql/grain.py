"""What makes one row of a select differ from another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from runner.sql.blocks import Block, Source, Stack, Term
from runner.sql.expression_info import info_of
from runner.sql.tree import conjuncts, uncast

# One table as each branch of a union reads it. Without a union it has one member.
Family = tuple[Source, ...]


@dataclass(frozen=True)
class GroupBy:
    """A select that makes one row of many, by `group by`, `distinct` or an aggregate of all its rows."""

    block: Block
    terms: tuple[Term, ...]
    below: Grain
    # It is only looked up: each row of the other sources is joined to one of its rows.
    is_joined: bool = False

    @property
    def merges_rows(self) -> bool:
        """False if its terms hold the key of the rows below."""
        key = self.below.key_terms()
        return key is None or not _identities(key) <= _identities(self.terms)


@dataclass(frozen=True)
class Grain:
    """What one row of a select stands for: a record of each of its tables, and a value of each of its terms.

    With neither tables nor terms, the select has one row.
    """

    tables: tuple[Family, ...] = ()
    terms: tuple[Term, ...] = ()
    # The groupings that give `terms`, and those that have exactly one row for each of our rows.
    groupings: tuple[GroupBy, ...] = ()
    # The selects that a union stacks.
    branches: tuple[Block, ...] = ()
    # An `except` or `intersect`, or a `union` that drops repeats. Nothing can be carried through one.
    set_operations: tuple[Stack, ...] = ()
    # The `row_number()` windows by which rows are grouped. Such a number stands for the record that it was given to.
    numberings: tuple[Term, ...] = ()
    limited: bool = False

    def __add__(self, other: Grain) -> Grain:
        return Grain(
            self.tables + other.tables,
            self.terms + other.terms,
            self.groupings + other.groupings,
            self.branches + other.branches,
            self.set_operations + other.set_operations,
            self.numberings + other.numberings,
            self.limited or other.limited,
        )

    @property
    def is_of_records(self) -> bool:
        """Whether each row is of records alone, so that their keys can be carried out."""
        return bool(self.tables) and not (self.terms or self.set_operations or self.numberings or self.limited)

    def key_terms(self) -> list[Term] | None:
        """Terms that tell every row apart. None if a table has no key."""
        sources = [source for family in self.tables for source in family]
        if self.branches or not all(map(key_of, sources)):
            return None
        return [*(term for source in sources for term in key_of(source)), *self.terms]


def key_of(source: Source) -> list[Term]:
    """The columns of a table's key."""
    return [source.column(exp.to_identifier(name)) for name in (source.table.primary_key if source.table else ())]


def grain_of(relation: Block | Stack, before_grouping: bool = False) -> Grain:
    """The grain of a select's rows."""
    if isinstance(relation, Stack):
        grain = _stacked(relation)
    else:
        relation.grain = relation.grain or _joined(relation)
        if before_grouping:
            return relation.grain
        grain = _grouped(relation, relation.grain)
    node = relation.node if isinstance(relation, Stack) else relation.select
    return replace(grain, limited=True) if node.args.get("limit") else grain


def is_anti_joined(source: Source) -> bool:
    """Whether only the rows that match nothing in this source are kept."""
    join = source.join
    if join is None or join.side != "LEFT" or join.kind in ("ANTI", "SEMI"):
        return join is not None and join.kind == "ANTI"
    matched = _identities([side for pair in join_pairs(source) for side in pair])
    matched |= _identities(key_of(source))
    return any(
        root.identity in matched and lies_in(root, source)
        for part in conjuncts(source.block.select.args.get("where"))
        if isinstance(part, exp.Is) and isinstance(part.expression, exp.Null) and not part.args.get("negate")
        for root in Term(source.block, part.this).roots()
    )


def optional_source(term: Term) -> Source | None:
    """The source of which this is a column, if an outer or anti join can leave it without a row."""
    sources = term.block.sources if isinstance(term.node, exp.Column) else []
    for place, source in enumerate(sources):
        if term.node.text("table").lower() == source.name or lies_in(term.roots()[0], source):
            join = source.join
            is_optional = join is not None and (join.side in ("LEFT", "FULL") or join.kind == "ANTI")
            later = (each.join.side for each in sources[place + 1 :] if each.join)
            return source if is_optional or not {"RIGHT", "FULL"}.isdisjoint(later) else None
    return None


def join_pairs(source: Source) -> Iterator[tuple[Term, Term]]:
    """The two sides of each equality by which a source is joined."""
    return _equalities(source.block, [source], with_where=False)


def lies_in(term: Term, source: Source) -> bool:
    """Whether a term is a column of this source, or is computed inside it."""
    return term.source is source or source in term.block.ancestors


def _stacked(stack: Stack) -> Grain:
    grains = [grain_of(branch) for branch in stack.row_branches]
    families: dict[tuple[object, int], Family] = {}
    for grain in grains:
        names = [
            family[0].table.name if family[0].table else family[0].node.name or family[0] for family in grain.tables
        ]
        for place, (name, family) in enumerate(zip(names, grain.tables, strict=True)):
            slot = (name, names[:place].count(name))
            families[slot] = families.get(slot, ()) + family
    own = Grain(
        branches=tuple(b for b in stack.branches if isinstance(b, Block) and stack.is_union),
        set_operations=() if stack.keeps_every_row else (stack,),
    )
    return replace(sum(grains, own), tables=tuple(families.values()))


def _joined(block: Block) -> Grain:
    """The grain of a select's joined sources. A source that is joined on its whole key adds no rows."""
    grains = {
        source: _of_source(source)
        for source in block.sources
        if not is_anti_joined(source) and not (source.join and source.join.kind == "SEMI")
    }
    kept = list(grains)
    for source in reversed(grains):
        others = [other for other in kept if other is not source]
        if others and not _keeps_unmatched_rows(source) and _is_decided(source, grains[source], others):
            kept = others

    def is_one_to_one(source: Source) -> bool:
        """Without a key this is not known, so it is assumed: the source's aggregates are then compared too."""
        return all(
            bool(grains[source].terms)
            if grains[other].key_terms() is None
            else _is_decided(other, grains[other], [source], by=source)
            for other in kept
        )

    joined = [
        each for source in grains if source not in kept and is_one_to_one(source) for each in grains[source].groupings
    ]
    own = sum((grains[source] for source in kept), Grain())
    return own + Grain(groupings=tuple(replace(grouping, is_joined=True) for grouping in joined))


def _of_source(source: Source) -> Grain:
    inner = source.inner
    if inner is None:
        return Grain(tables=((source,),))
    limit = inner.select.args.get("limit") if isinstance(inner, Block) else None
    if source.join and limit and limit.expression and limit.expression.name == "1":
        return Grain()
    if not source.is_literal:
        return grain_of(inner)
    if any(output.name is None for output in source.outputs):
        return Grain(tables=((source,),))
    return Grain(terms=tuple(Term(source.block, source.column(o.name).node) for o in source.outputs if o.name))


def _keeps_unmatched_rows(source: Source) -> bool:
    sources = source.block.sources
    later = [other.join.side for other in sources[sources.index(source) + 1 :] if other.join]
    if source.join and source.join.side:
        return source.join.side != "LEFT"
    return "FULL" in later or ("LEFT" in later and source.join is None and "" not in later)


def _is_decided(source: Source, grain: Grain, others: Sequence[Source], by: Source | None = None) -> bool:
    needed = grain.key_terms()
    if needed is None:
        return False
    joins = [each for each in source.block.sources if each.join and (not each.join.side or each is (by or source))]
    pinned = [
        ours
        for pair in _equalities(source.block, joins, with_where=True)
        for ours, theirs in (pair, pair[::-1])
        if all(any(lies_in(root, other) for other in others) for root in _columns_in(theirs))
    ]
    return _identities(needed) <= _identities(pinned)


def _equalities(block: Block, joined: Sequence[Source], with_where: bool) -> Iterator[tuple[Term, Term]]:
    conditions = [block.select.args.get("where")] if with_where else []
    for source in joined:
        conditions.append(source.on)
        for name in (source.join and source.join.args.get("using")) or []:
            name = name.this if isinstance(name, exp.Column) else name
            ours, first = (Term(block, each.column(name).node) for each in (source, block.sources[0]))
            yield ours, first
    for part in (part for condition in conditions for part in conjuncts(condition)):
        if isinstance(part, exp.EQ | exp.NullSafeEQ):
            yield Term(block, uncast(part.this)), Term(block, uncast(part.expression))


def _columns_in(term: Term) -> list[Term]:
    return [root for column in term.node.find_all(exp.Column) for root in term.part(column).roots()]


def _identities(terms: Sequence[Term]) -> set[tuple[object, str]]:
    return {root.identity for term in terms for root in term.roots()}


def _grouped(block: Block, below: Grain) -> Grain:
    distinct = block.select.args.get("distinct")
    if block.aggregates_rows:
        terms = block.group_terms
    elif not distinct or distinct.args.get("on") or any(each.block.aggregates_rows for each in below.groupings):
        return below
    elif stars := [output for output in block.outputs if output.star]:
        return Grain(tables=tuple(tuple(term.source for term in star.terms if term.source) for star in stars))
    else:
        terms = [Term(block, item.unalias()) for item in block.select.expressions]
    terms = [term for term in terms if info_of(term).reads_data or len(term.roots()) > 1]
    return _as_records(terms) + Grain(groupings=(GroupBy(block, tuple(terms), below),))


def _as_records(terms: Sequence[Term]) -> Grain:
    """The grain of a `group by`. Grouping by a table's key gives its records, so its other columns are left out."""
    read = dict.fromkeys(root.source for term in terms for root in term.roots() if len(term.roots()) == 1)
    keyed = [
        source for source in read if source and key_of(source) and _identities(key_of(source)) <= _identities(terms)
    ]
    grain = Grain(tables=tuple((source,) for source in keyed))
    for term in terms:
        info = info_of(term)
        if family := _numbered_records(term):
            grain += Grain(tables=(family,), numberings=term.roots())
        elif info.windows or not info.columns or not all(source in keyed for source, _ in info.columns):
            grain += Grain(terms=(term,))
    return grain


def _numbered_records(term: Term) -> Family:
    family: Family = ()
    for root in term.roots():
        window = root.node
        if not (isinstance(window, exp.Window) and isinstance(window.this, exp.RowNumber)):
            return ()
        below = grain_of(root.block)
        if window.args.get("partition_by") or not below.is_of_records or len(below.tables) != 1:
            return ()
        family += below.tables[0]
    return family
