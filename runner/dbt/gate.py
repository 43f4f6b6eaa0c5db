"""dbt's rule for what a failing test keeps from being built: the nodes downstream of everything that it reads.

revenue reads orders; margin reads orders and costs
a test of orders             holds back revenue and margin
a test of orders and costs   holds back only margin
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from graphlib import TopologicalSorter

from runner.model.result import BuiltNode


def held_back(
    blockers: Mapping[str, Collection[str]], built: Collection[BuiltNode], parents: Mapping[str, Collection[str]]
) -> dict[str, tuple[str, ...]]:
    """`Ending.held_back`, from the tests that failed or erred, each with the unique ids of what it reads.

    A unit test also holds back its own model. `parents` is `Project.parents`.
    """
    skipped = sorted((node for node in built if node.status == "skipped"), key=lambda node: node.name)
    upstream = _read_upstream(parents, blockers.values()) if skipped else {}

    def holds(test: str, node: str) -> bool:
        read = blockers[test]
        return _covers(upstream.get(node, set()), read) or (test.startswith("unit_test.") and node in read)

    found = {test: tuple(node.name for node in skipped if holds(test, node.unique_id)) for test in blockers}
    return {test: names for test, names in found.items() if names}


def blocked(
    parents: Mapping[str, Collection[str]], broken: Collection[str], blockers: Collection[Collection[str]]
) -> set[str]:
    """The unique ids of the nodes that must not be built, and that no test may read.

    `parents` has every node that is not a test. `broken` are those that could not be built or failed a unit test, and
    `blockers` holds, for each data test that failed, what it reads.
    """
    found = set(broken)
    for node, upstream in _read_upstream(parents, blockers).items():
        if found.intersection(parents.get(node, ())) or any(_covers(upstream, read) for read in blockers):
            found.add(node)
    return found


def _read_upstream(parents: Mapping[str, Collection[str]], blockers: Iterable[Collection[str]]) -> dict[str, set[str]]:
    """For each node, parents first: those of its ancestors that a blocker reads."""
    read, found = set[str]().union(*blockers), dict[str, set[str]]()
    for node in TopologicalSorter(parents).static_order():
        own = parents.get(node, ())
        found[node] = read.intersection(own).union(*(found[parent] for parent in own))
    return found


def _covers(upstream: set[str], read: Collection[str]) -> bool:
    return bool(read) and upstream.issuperset(read)
