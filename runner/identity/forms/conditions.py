"""The conditions that every form permits: those by which one failing record can't hide another.

    permitted    where amount < 0 and customer_id not in (select id from customers)
    permitted    where amount < 0 and version = (select max(version) from orders)
    refused      where amount < 0 and id = (select min(id) from orders where amount < 0)

A condition on the record alone is always safe. What needs a look is a window, a subquery or a joined total.
"""

from __future__ import annotations

from sqlglot import exp

from runner.identity.forms.clauses import (
    NoGuarantee,
    check_syntax,
    has_rule,
    has_rule_before,
    is_join_key,
    is_looked_up,
    makers,
    rule_conditions,
)
from runner.identity.forms.totals import check_totals
from runner.sql.blocks import Block, Source, Stack, Term
from runner.sql.comparisons import HOLDS, IS_NULL, Comparison, number_of, split
from runner.sql.expression_info import PLACES, STATISTICS, info_of
from runner.sql.grain import grain_of, is_anti_joined, optional_source
from runner.sql.outline import Outline
from runner.sql.tree import conjuncts, outer_columns, reads_a_table

_BY_POSITION = "It picks rows by their place among the others, so a failing row can stay out of sight behind another."
_BY_OTHER_ROWS = "It returns a row for failures that a subquery finds, so more of those are not seen. Select them."


def check_clauses(outline: Outline, root: Block | Stack) -> None:
    """Raises NoGuarantee unless all that makes the rows, or decides which stay, is permitted."""
    blocks = list(makers(root))
    parts = [part for block in blocks for condition in rule_conditions(block) for part in split(condition, _reads_data)]
    unmatched = {optional_source(part.left) for part in parts if part.sign == IS_NULL and part.is_certain}
    for block in blocks:
        check_syntax(block)
        for source in block.sources:
            if is_anti_joined(source) or source in unmatched:
                on = [each.on for each in block.sources if each.join and source in (each, block.sources[0])]
                check_excuses(outline, source.node, block.select, on[0] if on else None)
            elif source.join and source.join.kind == "SEMI" and has_rule(source.join):
                raise NoGuarantee(_BY_OTHER_ROWS)
            elif source.inner and is_looked_up(source):
                _check_joined(outline, source, parts)
    for part in parts:
        info = info_of(*part.sides)
        if info.chance:
            raise NoGuarantee("It picks rows by chance.")
        for window in info.windows:
            _check_window(window, part, parts)
        for subquery in info.subqueries:
            _check_subquery(outline, subquery, part, parts)


def check_excuses(outline: Outline, query: exp.Expr, beside: exp.Expr, on: exp.Expr | None = None) -> None:
    """For rows whose presence makes a record pass, as in `not in`. Failing records must not excuse one another."""
    if not _shares_a_table(outline, query, beside):
        return
    outer = {id(column) for column in outer_columns(query)} if isinstance(query, exp.Query) else set()
    links = [part for where in query.find_all(exp.Where) for part in conjuncts(where)]
    links = [part for part in links if any(id(column) in outer for column in part.find_all(exp.Column))]
    links += [part for part in conjuncts(on) if len({each.table.lower() for each in part.find_all(exp.Column)}) > 1]
    if not all(map(is_join_key, links)) or query.find(exp.Join, exp.Except) or _picks_rows(query):
        raise NoGuarantee(_BY_POSITION)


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
        inner = outline.relation(exp.select("*").from_(exp.Subquery(this=query.unnest().copy())))
        check_clauses(outline, inner)
        check_totals(inner, part)
    elif not isinstance(holder, exp.In | exp.Exists | exp.Any | exp.All):
        _check_picked(outline, query, subquery.block, part.sign != "=", parts)
    elif isinstance(holder, exp.All) or not (part.left.node is holder and part.sign != HOLDS):
        # A record fails because the subquery has a match, so the subquery may hold the true failures.
        is_a_filter = _is_by_key(outline, subquery) or _only_filters(outline, query, subquery.block, parts)
        if has_rule(query) and not (_finds_duplicates(query) or is_a_filter):
            raise NoGuarantee(_BY_OTHER_ROWS)
        _check_picked(outline, query, subquery.block, False, parts)
    else:
        check_excuses(outline, query, subquery.block.select)


def _check_joined(outline: Outline, source: Source, parts: list[Comparison]) -> None:
    query = source.node
    if reads_a_table(query) and not _finds_duplicates(query):
        if has_rule(query) and not (
            query.find(exp.AggFunc, exp.Limit) or _only_filters(outline, query, source.block, parts)
        ):
            raise NoGuarantee(_BY_OTHER_ROWS)
        judged = (part for part in parts if any(source in t.block.ancestors for t in info_of(*part.sides).aggregates))
        _check_picked(outline, query, source.block, any(part.sign != "=" for part in judged), parts)
    if not query.find(exp.Limit) and source.inner:
        for block in makers(source.inner):
            check_syntax(block)


def _check_picked(outline: Outline, query: exp.Expr, block: Block, is_bound: bool, parts: list[Comparison]) -> None:
    """For a subquery or join that gives one value. It may be a bound, but must not pick some of the failing records."""
    if not _picks_rows(query) or _finds_duplicates(query):
        return
    is_compared = is_bound and any(source.node is query for source in block.sources) and bool(outline.comparisons)
    if _shares_a_table(outline, query, block.select) and has_rule(query) and not is_compared:
        raise NoGuarantee(_BY_POSITION)
    only_counts = not query.find(exp.Limit) and all(
        isinstance(each, (*STATISTICS, exp.Count)) for each in query.find_all(exp.AggFunc)
    )
    if not (is_bound or only_counts or _has_other_rule(query, parts)):
        raise NoGuarantee(_BY_POSITION)


def _only_filters(outline: Outline, query: exp.Expr, block: Block, parts: list[Comparison]) -> bool:
    """Whether another table only says which records to judge, as the test has a rule of its own for them."""
    return not _shares_a_table(outline, query, block.select) and _has_other_rule(query, parts)


def _shares_a_table(outline: Outline, query: exp.Expr, around: exp.Expr) -> bool:
    """Whether a subquery reads a table that the rest of the query `around` it reads too."""
    return not outline.tables_in(query).isdisjoint(outline.tables_in(around, but=query))


def _has_other_rule(query: exp.Expr, parts: list[Comparison]) -> bool:
    rules = (info_of(*part.sides) for part in parts if not _is_key_of_join(part))
    return any(all(each.node is not query for each in info.subqueries) for info in rules)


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
    if not isinstance(inner, Block) or _shares_a_table(outline, subquery.node, subquery.block.select):
        return False
    matched = [term for output in inner.outputs for term in output.terms if isinstance(subquery.node.parent, exp.In)]
    links = (column.parent for column in outer_columns(inner.select))
    matched += [Term(inner, side) for link in links if link and is_join_key(link) for side in link.iter_expressions()]
    key = grain_of(inner).key_terms()
    return bool(key) and {term.identity for term in key or ()} <= {r.identity for each in matched for r in each.roots()}


def _reads_data(term: Term) -> bool:
    return term.node.find(exp.Column, exp.AggFunc, exp.Window, exp.Query, exp.Rand, exp.Anonymous) is not None


def _is_key_of_join(part: Comparison) -> bool:
    parent = part.left.node.parent
    return part.sign == "=" and parent is not None and is_join_key(parent) and not info_of(*part.sides).windows
