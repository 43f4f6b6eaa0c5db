"""Which skipped models a test answers for."""

import pytest

from runner.dbt.held_back import held_back
from runner.model.result import BuiltNode

PARENTS = {"a": ("source",), "b": (), "from_a": ("a",), "joined": ("from_a", "b"), "built": ("a",)}
NODES = [BuiltNode(name, name, "model", "success" if name in ("b", "built") else "skipped") for name in PARENTS]
CASES = {
    "a test holds back all that is downstream": ("test.t", ["a"], ("from_a", "joined")),
    "a test of two tables holds back only what needs both": ("test.t", ["a", "b"], ("joined",)),
    "a unit test holds back its own model too": ("unit_test.t", ["from_a"], ("from_a", "joined")),
    "a stale source holds back its readers": ("source", ["source"], ("a", "from_a", "joined")),
    "a test of the last model holds back nothing": ("test.t", ["joined"], None),
    "a test that reads no table holds back nothing": ("test.t", [], None),
}


@pytest.mark.parametrize(("test", "reads", "names"), CASES.values(), ids=CASES)
def test_held_back(test, reads, names):
    assert held_back({test: reads}, NODES, PARENTS).get(test) == names
