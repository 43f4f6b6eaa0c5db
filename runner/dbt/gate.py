"""dbt's rule for what a failing test keeps from being built: the nodes downstream of everything that it reads.

revenue reads orders; margin reads orders and costs
a test of orders             holds back revenue and margin
a test of orders and costs   holds back only margin
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from graphlib import TopologicalSorter

from runner.model.result import BuiltNode


def held_back(
    blockers: Mapping[str, Collection[str]], built: Collection[BuiltNode], parents: Mapping[str, Collection[str]]
) -> dict[str, tuple[str, ...]]:
    """`Ending.held_back`, from the tests that failed or erred, each with the unique ids of what it reads.

    A unit test also holds back its own model. `parents` is `Project.parents`.
    """
    skipped = sorted((node for node in built if node.status == "skipped"), key=lambda node: node.name)
    upstream = {node.unique_id: _upstream(node.unique_id, parents) for node in skipped} if blockers else {}

    def holds(test: str, node: str) -> bool:
        read = blockers[test]
        return (bool(read) and upstream[node].issuperset(read)) or (test.startswith("unit_test.") and node in read)

    found = {test: tuple(node.name for node in skipped if holds(test, node.unique_id)) for test in blockers}
    return {test: names for test, names in found.items() if names}


def _upstream(unique_id: str, parents: Mapping[str, Collection[str]]) -> set[str]:
    found: set[str] = set()
    pending = [unique_id]
    while pending:
        unseen = set(parents.get(pending.pop(), ())) - found
        found |= unseen
        pending += unseen
    return found


def blocked(
    parents: Mapping[str, Collection[str]], broken: Collection[str], blockers: Collection[Collection[str]]
) -> set[str]:
    """The unique ids of the nodes that must not be built, and that no test may read.

    `parents` has every node that is not a test. `broken` are those that could not be built or failed a unit test, and
    `blockers` holds, for each data test that failed, what it reads.
    """
    read = {unique_id for blocker in blockers for unique_id in blocker}
    found = set(broken)
    read_upstream: dict[str, set[str]] = {}
    for node in TopologicalSorter(parents).static_order():
        own = parents.get(node, ())
        read_upstream[node] = read.intersection(own).union(*(read_upstream[parent] for parent in own))
        if found.intersection(own) or any(each and read_upstream[node].issuperset(each) for each in blockers):
            found.add(node)
    return found
