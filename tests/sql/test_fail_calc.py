import pytest

from runner.model.connection import Query
from runner.model.project import DataTest, Kind, Thresholds
from runner.sql.fail_calc import Worse, contributions_of
from runner.sql.outline import Outline

SQL = "select region, count(*) as n, sum(amount) as total from main.orders group by 1"


@pytest.mark.parametrize(
    ("fail_calc", "error_if", "expected"),
    [
        ("count(*)", "!= 0", []),
        ("sum(n)", "> 10", []),
        ("not sql (", "!= 0", []),
        ("coalesce(sum(total), 0)", "!= 0", [(Worse.FURTHER_FROM_ZERO, True)]),
        ("max(total)", "> 10", [(Worse.LARGER, True)]),
        ("avg(total)", ">= 0.5", [(Worse.LARGER, False)]),
        ("sum(total)", "< 10", [(Worse.SMALLER, False)]),
        ("sum(total)", ">= 0", [(Worse.ANY, False)]),
        ("100 - sum(total)", "> 10", [(Worse.ANY, False)]),
        ("max(total) + min(total)", "> 10", [(Worse.ANY, False)] * 2),
    ],
)
def test_which_way_is_worse_and_whether_a_zero_passes(fail_calc, error_if, expected):
    outline = Outline(DataTest("t", "shop", "t", Kind.SINGULAR), Query(SQL, "postgres"), ["region", "n", "total"])
    shares = contributions_of(Thresholds(fail_calc=fail_calc, error_if=error_if), outline)
    assert [(share.worse, share.zero_passes) for share in shares] == expected
