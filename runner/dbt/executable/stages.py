"""What is left to run after a stage. dbt skips what follows any failing test; we go on past those that we forgive."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from graphlib import TopologicalSorter


def stopped(
    parents: Mapping[str, Collection[str]], broken: Collection[str], stoppers: Collection[Collection[str]]
) -> set[str]:
    """The unique ids of the nodes that must not be built, and that no test may read.

    `parents` has every node that is not a test. `broken` are those that could not be built or failed a unit test, and
    `stoppers` holds, for each data test that failed, what it reads. As in dbt, such a test stops a node only if all
    that it reads is upstream of that node.
    """
    read = {unique_id for stopper in stoppers for unique_id in stopper}
    found = set(broken)
    read_upstream: dict[str, set[str]] = {}
    for node in TopologicalSorter(parents).static_order():
        own = parents.get(node, ())
        read_upstream[node] = read.intersection(own).union(*(read_upstream[parent] for parent in own))
        if found.intersection(own) or any(each and read_upstream[node].issuperset(each) for each in stoppers):
            found.add(node)
    return found
