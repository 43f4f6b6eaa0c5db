"""What every form permits: clauses and sources that can't hide one failing record behind another.

    permitted    where amount < 0 and customer_id not in (select id from customers)
    refused      where amount < 0 and id = (select min(id) from orders where amount < 0)

The lists name what is permitted, so syntax that sqlglot learns later is refused.
"""

from __future__ import annotations

from collections.abc import Iterator

from sqlglot import exp

from runner.sql.blocks import Block, Source, Stack, Term, blocks_in
from runner.sql.comparisons import HOLDS, IS_NULL, Comparison, number_of, split
from runner.sql.expression_info import PLACES, STATISTICS, info_of
from runner.sql.filters import is_where_config, is_window
from runner.sql.grain import grain_of, is_anti_joined, optional_source
from runner.sql.outline import Outline
from runner.sql.tree import conjuncts, outer_columns, reads_a_table

_PERMITTED: dict[type[exp.Expr], set[str]] = {
    exp.Select: {
        *("with_", "expressions", "distinct", "from_", "joins", "laterals", "where"),
        *("group", "having", "qualify", "windows", "order", "hint"),
    },
    exp.SetOperation: {"with_", "this", "expression", "distinct", "order"},
    exp.Subquery: {"with_", "this", "alias", "order"},
    exp.Table: {"this", "db", "catalog", "alias", "hints", "version", "when", "ordinality"},
    exp.Join: {"this", "on", "using", "side", "kind", "hint"},
    exp.With: {"expressions"},
    exp.Distinct: {"expressions"},
}
_CLAUSE_NAMES = {
    "on": "distinct on",
    "pivots": "pivot",
    "method": "natural` or `asof",
    "joins": "join` in brackets `()",
}
_BY_POSITION = "It picks rows by their place among the others, so a failing row can stay out of sight behind another."
_BY_OTHER_ROWS = "It returns a row for failures that a subquery finds, so more of those are not seen. Select them."


class NoGuarantee(Exception):
    """The SQL has no form that we know. The message says why, for whoever accepts its rows."""


def check_clauses(outline: Outline, root: Block | Stack) -> None:
    """Raises NoGuarantee unless all that makes the rows, or decides which stay, is permitted."""
    blocks = list(_makers(root))
    parts = [part for block in blocks for condition in conditions_of(block) for part in split(condition, _reads_data)]
    unmatched = {optional_source(part.left) for part in parts if part.sign == IS_NULL and part.is_certain}
    for block in blocks:
        _check_nodes(block)
        for source in block.sources:
            if is_anti_joined(source) or source in unmatched:
                on = [
                    each.join.args.get("on")
                    for each in block.sources
                    if each.join and source in (each, block.sources[0])
                ]
                check_excuses(outline, source.node, block.select, on[0] if on else None)
            elif source.inner and _is_looked_up(source):
                _check_joined(outline, source, parts)
    for part in parts:
        info = info_of(*part.sides)
        if info.chance:
            raise NoGuarantee("It picks rows by chance.")
        for window in info.windows:
            _check_window(window, part, parts)
        for subquery in info.subqueries:
            _check_subquery(outline, subquery, part, parts)


def conditions_of(block: Block) -> Iterator[Term]:
    """A select's conditions, without its windows of time and the `where` config."""
    select = block.select
    clauses = [select.args.get("where"), *(source.join and source.join.args.get("on") for source in block.sources)]
    found = [Term(block, part) for clause in clauses for part in conjuncts(clause)]
    found += [block.term(part) for clause in ("having", "qualify") for part in conjuncts(select.args.get(clause))]
    return (term for term in found if not (is_window(term.node) or is_where_config(term.node)))


def has_rule(query: exp.Expr, clauses: tuple[type[exp.Expr], ...] = (exp.Where, exp.Having, exp.Qualify)) -> bool:
    """Whether a query may keep only the bad records. `1 = 1`, `is not null` and the keys of a join don't."""
    for node in query.walk():
        if isinstance(node, exp.Except | exp.Intersect) or (isinstance(node, exp.Join) and node.kind == "ANTI"):
            return True
        is_clause = isinstance(node, clauses if node.parent is query else (exp.Where, exp.Having, exp.Qualify))
        for part in conjuncts(node if is_clause else node.args.get("on") if isinstance(node, exp.Join) else None):
            is_filter = is_window(part) or is_where_config(part) or _is_key(part) or _is_not_null(part)
            if not is_filter and part.find(exp.Column, exp.AggFunc, exp.Window):
                return True
    return False


def has_rule_before(window: Term) -> bool:
    """Whether the rows that a window works across have been through a rule."""
    return has_rule(window.block.select, (exp.Where, exp.Having))


def check_excuses(outline: Outline, query: exp.Expr, beside: exp.Expr, on: exp.Expr | None = None) -> None:
    """For rows whose presence makes a record pass, as in `not in`. Failing records must not excuse one another."""
    if outline.tables_in(query).isdisjoint(outline.tables_in(beside, but=query)):
        return
    outer = {id(column) for column in outer_columns(query)} if isinstance(query, exp.Query) else set()
    links = [part for where in query.find_all(exp.Where) for part in conjuncts(where)]
    links = [part for part in links if any(id(column) in outer for column in part.find_all(exp.Column))]
    links += [part for part in conjuncts(on) if len({each.table.lower() for each in part.find_all(exp.Column)}) > 1]
    if not all(map(_is_key, links)) or query.find(exp.Join, exp.Except) or _picks_rows(query):
        raise NoGuarantee(_BY_POSITION)


def _makers(relation: Block | Stack) -> Iterator[Block]:
    """The selects that the rows come from, as opposed to those that are only looked into."""
    if isinstance(relation, Stack):
        for branch in relation.branches if relation.is_union else relation.branches[:1]:
            yield from _makers(branch)
        return
    yield relation
    for source in relation.sources:
        if source.inner and not source.is_literal and not _is_looked_up(source):
            yield from _makers(source.inner)


def _is_looked_up(source: Source) -> bool:
    """Whether a source adds no rows of its own: each row of the others finds its one match in it, or none."""
    if is_anti_joined(source) or (source.join and source.join.kind == "SEMI"):
        return True
    inner, makers = source.inner, grain_of(source.block, before_grouping=True)
    if inner is None or len(source.block.sources) == 1:
        return False
    own = {grouping.block for grouping in makers.groupings if not grouping.is_joined}
    own |= {each.block for family in makers.tables for each in family}
    return own.isdisjoint(blocks_in(inner)) and bool(source.node.find(exp.AggFunc, exp.Group, exp.Distinct, exp.Limit))


def _check_nodes(block: Block) -> None:
    nodes: list[exp.Expr | None] = [block.select, block.select.args.get("distinct"), block.select.args.get("with_")]
    around = block.select.parent
    while isinstance(around, exp.Subquery | exp.SetOperation) and _is_first_in(nodes, around):
        nodes += [around, around.args.get("with_")]
        around = around.parent
    for source in block.sources:
        nodes += [source.join, source.node]
        if source.inner is None and not source.is_table and reads_a_table(source.node):
            raise NoGuarantee("It reads a table through a source that can't be followed, such as a `lateral`.")
    for node in filter(None, nodes):
        permitted = next((names for kind, names in _PERMITTED.items() if isinstance(node, kind)), None)
        for name in (name for name, value in node.args.items() if value and permitted and name not in permitted):
            shown = _CLAUSE_NAMES.get(name, name.strip("_").replace("_", " "))
            raise NoGuarantee(f"Its SQL has a `{shown}`, which can keep failing rows out of sight.")


def _is_first_in(below: list[exp.Expr | None], node: exp.Expr) -> bool:
    """A chain of unions is checked once, from its first select."""
    return any(node.this is each for each in below[-2:]) or node.this is below[0] or isinstance(node, exp.Subquery)


def _check_window(window: Term, part: Comparison, parts: list[Comparison]) -> None:
    function = window.node.this.this if isinstance(window.node.this, exp.IgnoreNulls | exp.Filter) else window.node.this
    if isinstance(function, exp.Lag | exp.Lead):
        is_permitted = not (part.sign == IS_NULL and part.is_certain and has_rule_before(window))
    elif isinstance(function, STATISTICS):  # a running total of failing rows is a place among them
        is_permitted = not (window.node.args.get("order") and has_rule_before(window))
    elif (
        isinstance(function, (*PLACES, exp.Count)) and info_of(window).aggregates and part.sign not in ("=", "<", "<=")
    ):
        raise NoGuarantee("It judges a group by its rank, which can stay the same while the group gets worse.")
    else:
        is_permitted = finds_later_copies(part) or (
            not isinstance(function, PLACES) and part.sign in ("<", ">", "!=") and number_of(part.right) is None
        )
    # Over rows that no rule has chosen, it only says which to judge, as in "the latest version of each".
    has_other_rule = any(each is not part and not _is_key_of_join(each) for each in parts)
    if not is_permitted and (has_rule_before(window) or not has_other_rule):
        raise NoGuarantee(_BY_POSITION)


def finds_later_copies(part: Comparison) -> bool:
    """Whether it is `row_number() over (…) > 1` or `count(*) over (…) > 1`, which more rows can only make more true."""
    counts = all(
        isinstance(root.node, exp.Window) and isinstance(root.node.this, (*PLACES, exp.Count))
        for root in part.left.roots()
    )
    bound = number_of(part.right)
    return counts and bound is not None and (part.sign in (">", ">=") or (part.sign, bound) == ("!=", 1))


def _check_subquery(outline: Outline, subquery: Term, part: Comparison, parts: list[Comparison]) -> None:
    query, holder = subquery.node, subquery.node.parent
    if not reads_a_table(query):
        return
    if not subquery.block.sources:  # the subquery is all that the test reads
        check_clauses(outline, inner := outline.relation(query))
        check_totals(inner, part)
    elif not isinstance(holder, exp.In | exp.Exists | exp.Any | exp.All):
        _check_picked(outline, query, subquery.block, part.sign != "=", parts)
    elif isinstance(holder, exp.All) or not (part.left.node is holder and part.sign != HOLDS):
        # A record fails because the subquery has a match, so the subquery may hold the true failures.
        if has_rule(query) and not (_finds_duplicates(query) or _is_by_key(outline, subquery)):
            raise NoGuarantee(_BY_OTHER_ROWS)
        _check_picked(outline, query, subquery.block, False, parts)
    else:
        check_excuses(outline, query, subquery.block.select)


def check_totals(relation: Block | Stack, *parts: Comparison) -> None:
    """For comparisons of aggregates over these selects: one more bad record must change the aggregate."""
    totals = [block for block in _makers(relation) if block.aggregates_rows]
    for block in totals:
        beneath = (each for source in block.sources if source.inner for each in _makers(source.inner))
        for each in beneath:
            own = (info_of(condition) for condition in conditions_of(each))
            if any(total.block.sources and total.block.aggregates_rows for info in own for total in info.aggregates):
                raise NoGuarantee("It adds up groups that failed, so a group that gets worse is not seen. Select them.")
    for part in filter(asks_if_any, parts):
        for root in part.left.roots():
            is_subquery = isinstance(root.node, exp.Subquery) and root.block not in blocks_in(relation)
            for block in totals[:1] if is_subquery else [root.block] if root.block in totals else []:
                is_merged = any(each.merges_rows for each in grain_of(block, before_grouping=True).groupings)
                nodes = block.select.expressions if is_subquery else [root.node]
                is_capped = any(node.find(exp.Distinct, exp.Least, exp.Sign) for node in nodes)
                if (is_merged or is_capped or (part.is_certain and not part.right)) and has_rule(
                    block.select, (exp.Where,)
                ):
                    raise NoGuarantee("It only shows that some records fail, and not how many. Select or count them.")


def asks_if_any(part: Comparison) -> bool:
    """Whether it is `count(…) > 0` or `min(id) is not null`, which hold as soon as there is one row."""
    return (part.sign, number_of(part.right)) in ((">", 0), (">=", 1), ("!=", 0), ("is not null", None))


def _check_joined(outline: Outline, source: Source, parts: list[Comparison]) -> None:
    query = source.node
    if reads_a_table(query) and not _finds_duplicates(query):
        if has_rule(query) and not query.find(exp.AggFunc, exp.Limit):
            raise NoGuarantee(_BY_OTHER_ROWS)
        judged = (part for part in parts if any(source in t.block.ancestors for t in info_of(*part.sides).aggregates))
        _check_picked(outline, query, source.block, any(part.sign != "=" for part in judged), parts)
    if not query.find(exp.Limit) and source.inner:
        for block in _makers(source.inner):
            _check_nodes(block)


def _check_picked(outline: Outline, query: exp.Expr, block: Block, is_bound: bool, parts: list[Comparison]) -> None:
    """For a value that other rows give. It may be a bound or a look-up, but must not pick among the failing records."""
    if not _picks_rows(query) or _finds_duplicates(query):
        return
    is_same_table = not outline.tables_in(query).isdisjoint(outline.tables_in(block.select, but=query))
    is_compared = is_bound and any(source.node is query for source in block.sources) and bool(outline.comparisons)
    if is_same_table and has_rule(query) and not is_compared:
        raise NoGuarantee(_BY_POSITION)
    rules = [part for part in parts if not _is_key_of_join(part)]
    if not is_bound and all(any(each.node is query for each in info_of(*part.sides).subqueries) for part in rules):
        raise NoGuarantee(_BY_POSITION)  # the pick is its only condition


def _picks_rows(query: exp.Expr) -> bool:
    return any(
        isinstance(node, exp.Limit | exp.Fetch | exp.Offset | exp.TableSample | exp.Window)
        or (isinstance(node, exp.Distinct) and bool(node.args.get("on")))
        or (isinstance(node, exp.AggFunc) and not isinstance(node, STATISTICS))
        for node in query.walk()
    )


def _finds_duplicates(query: exp.Expr) -> bool:
    """Whether it is the values that are there more than once, so that each new copy is a new failing row."""
    select = query.unnest()
    having = list(conjuncts(select.args.get("having")))
    is_floor = len(having) == 1 and isinstance(having[0], exp.GT | exp.GTE) and isinstance(having[0].this, exp.Count)
    others = (node for node in select.find_all(exp.AggFunc, exp.Limit, exp.Window) if not isinstance(node, exp.Count))
    return is_floor and not any(others) and not has_rule(select, (exp.Where,))


def _is_by_key(outline: Outline, subquery: Term) -> bool:
    """Whether the subquery is matched on the key of another table, so that it says something of one parent."""
    inner = outline.relation(subquery.node)
    beside = outline.tables_in(subquery.block.select, but=subquery.node)
    if not isinstance(inner, Block) or not outline.tables_in(subquery.node).isdisjoint(beside):
        return False
    matched = [term for output in inner.outputs for term in output.terms if isinstance(subquery.node.parent, exp.In)]
    links = (column.parent for column in outer_columns(inner.select))
    matched += [Term(inner, side) for link in links if link and _is_key(link) for side in link.iter_expressions()]
    key = grain_of(inner).key_terms()
    return bool(key) and {term.identity for term in key or ()} <= {r.identity for each in matched for r in each.roots()}


def _reads_data(term: Term) -> bool:
    return term.node.find(exp.Column, exp.AggFunc, exp.Window, exp.Query, exp.Rand, exp.Anonymous) is not None


def _is_key(part: exp.Expr) -> bool:
    sides = [side.this if isinstance(side, exp.Cast) else side for side in part.iter_expressions()]
    is_of_columns = isinstance(part, exp.EQ | exp.NullSafeEQ) and all(isinstance(side, exp.Column) for side in sides)
    return is_of_columns and sides[0].text("table").lower() != sides[1].text("table").lower()


def _is_key_of_join(part: Comparison) -> bool:
    parent = part.left.node.parent
    return part.sign == "=" and parent is not None and _is_key(parent) and not info_of(*part.sides).windows


def _is_not_null(part: exp.Expr) -> bool:
    test = part.this.unnest() if isinstance(part, exp.Not) else part
    is_negated = isinstance(part, exp.Not) != bool(test.args.get("negate"))
    return (
        isinstance(test, exp.Is) and isinstance(test.expression, exp.Null) and is_negated and test.this.key == "column"
    )
