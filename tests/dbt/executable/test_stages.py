import pytest

from runner.dbt.executable.stages import stopped

# a and b feed joined, which feeds report. a also feeds side.
PARENTS = {"a": ["source"], "b": [], "joined": ["a", "b"], "report": ["joined"], "side": ["a"]}


@pytest.mark.parametrize(
    ("broken", "stoppers", "expected"),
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
def test_what_is_stopped(broken, stoppers, expected):
    assert stopped(PARENTS, broken, stoppers) == expected
