"""Which models a failing test holds back."""

import pytest

from runner.dbt.gate import blocked, held_back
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


# a and b feed joined, which feeds report. a also feeds side.
JOINED = {"a": ["source"], "b": [], "joined": ["a", "b"], "report": ["joined"], "side": ["a"]}


@pytest.mark.parametrize(
    ("broken", "blockers", "expected"),
    [
        pytest.param([], [], set(), id="nothing failed"),
        pytest.param([], [["a"]], {"joined", "report", "side"}, id="a test stops all that follows its model"),
        pytest.param([], [["a", "b"]], {"joined", "report"}, id="a test of two models stops what needs both"),
        pytest.param([], [["a", "joined"]], {"report"}, id="a test does not stop a model that it reads"),
        pytest.param([], [["source"]], {"a", "joined", "report", "side"}, id="a test of a source"),
        pytest.param([], [[]], set(), id="a test that reads nothing"),
        pytest.param(["b"], [], {"b", "joined", "report"}, id="a broken model"),
    ],
)
def test_what_is_stopped(broken, blockers, expected):
    assert blocked(JOINED, broken, blockers) == expected
