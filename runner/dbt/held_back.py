"""Which models of a build were skipped because of which test."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from runner.model.result import BuiltNode


def held_back(
    stoppers: Mapping[str, Collection[str]], built: Collection[BuiltNode], parents: Mapping[str, Collection[str]]
) -> dict[str, tuple[str, ...]]:
    """`Ending.held_back`, from the tests that failed or erred, each with the unique ids of what it reads.

    As in dbt, a test holds back a node only if everything that the test reads is upstream of that node.
    A unit test also holds back its own model. `parents` is `Project.parents`.
    """
    skipped = sorted((node for node in built if node.status == "skipped"), key=lambda node: node.name)
    upstream = {node.unique_id: _upstream(node.unique_id, parents) for node in skipped} if stoppers else {}

    def holds(test: str, node: str) -> bool:
        read = stoppers[test]
        return (bool(read) and upstream[node].issuperset(read)) or (test.startswith("unit_test.") and node in read)

    found = {test: tuple(node.name for node in skipped if holds(test, node.unique_id)) for test in stoppers}
    return {test: names for test, names in found.items() if names}


def _upstream(unique_id: str, parents: Mapping[str, Collection[str]]) -> set[str]:
    found: set[str] = set()
    pending = [unique_id]
    while pending:
        unseen = set(parents.get(pending.pop(), ())) - found
        found |= unseen
        pending += unseen
    return found
