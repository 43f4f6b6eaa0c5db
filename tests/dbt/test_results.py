"""Our verdicts in dbt's words."""

import pytest

from runner.dbt.engine import GateDecision
from runner.dbt.results import DbtResult, to_dbt_result
from runner.model.enums import DbtStatus, Verdict
from runner.model.result import RowCounts

OWN = DbtResult(DbtStatus.FAIL, 5, "Got 5 results, configured to fail if != 0")
CASES = {
    "all rows are new": (Verdict.FAIL, RowCounts(5, new=5), OWN),
    "the rows were not loaded": (Verdict.FAIL, None, OWN),
    "all are forgiven": (
        Verdict.FORGIVEN,
        RowCounts(5, excepted=2, known=3),
        DbtResult(DbtStatus.PASS, 0, "Forgiven. Got 5 results: 3 known, 2 excepted"),
    ),
    "too few are left to fail": (
        Verdict.WARN,
        RowCounts(5, excepted=4, new=1),
        DbtResult(DbtStatus.WARN, 1, "Got 5 results: 1 new, 4 excepted"),
    ),
    "a wholesale exception without rows": (
        Verdict.FORGIVEN,
        None,
        DbtResult(DbtStatus.PASS, 0, "Forgiven by run-data-tests, where dbt said fail"),
    ),
}


@pytest.mark.parametrize(("verdict", "counts", "said"), CASES.values(), ids=CASES)
def test_a_verdict_on_a_test_that_dbt_failed(verdict, counts, said):
    assert to_dbt_result(GateDecision(verdict, counts), OWN) == said
