from datetime import timedelta

import polars as pl
import pytest

from runner.model.coverage import Coverage
from runner.model.meta import ShrinkPolicy
from runner.model.snapshot import Draft
from runner.triage.versions import revised
from tests.support.values import NOON, a_draft, a_snapshot, a_test, as_snapshot, copies_in, judged, rows

ELSEWHERE = {"coverage": Coverage("other sql", "other inputs")}
EMPTY = {"table_rows": {"orders": 0}}


@pytest.mark.parametrize(
    ("meta", "run", "fixed", "held"),
    [
        ({}, {}, 1, False),
        ({}, {"coverage": Coverage("other sql", "inputs")}, 0, True),
        ({}, {"coverage": Coverage("sql", "other inputs")}, 1, False),
        ({}, ELSEWHERE, 0, True),
        ({}, EMPTY, 0, True),
        ({}, {"racing": (NOON - timedelta(seconds=1), NOON)}, 0, False),
        ({}, {**ELSEWHERE, **EMPTY, "shrink": True}, 1, False),
        ({"shrink": ShrinkPolicy.ALWAYS}, {**ELSEWHERE, **EMPTY}, 1, False),
        ({"shrink": ShrinkPolicy.NEVER}, {"shrink": True}, 0, False),
        ({"pins": {"prod": 1}}, {"shrink": True}, 0, False),
        ({"pins": {"ci": 1}}, {}, 1, False),
    ],
)
def test_absence_is_not_always_a_fix(meta, run, fixed, held):
    evaluation = judged(rows(id=[2]), a_test(meta=meta), snapshot=a_snapshot(id=[1, 2]), **run)
    assert (evaluation.counts.fixed, evaluation.revision is not None) == (fixed, bool(fixed))
    assert [finding.code for finding in evaluation.findings] == ["shrink_held"] * held


def test_a_run_drops_only_what_was_in_the_version_that_it_read():
    read = a_snapshot(id=[1, 2, 3])
    shrink = judged(rows(id=[3]), snapshot=read).revision
    accepted_since = a_draft(id=[2, 4], accepted_at=NOON + timedelta(minutes=1))
    latest = as_snapshot(Draft(read.header, pl.concat([a_draft(id=[1, 3]).rows, accepted_since.rows])), 3)
    assert set(copies_in(revised(shrink, read, latest))) == {'{"id":"2"}', '{"id":"3"}', '{"id":"4"}'}


def test_two_runs_that_see_the_same_fix_apply_it_once():
    read = a_snapshot(id=[1], copies=[3])
    shrink = judged(rows(id=[1, 1]), snapshot=read).revision
    winner = as_snapshot(revised(shrink, read, read), 2)
    assert (copies_in(winner), revised(shrink, read, winner)) == ({'{"id":"1"}': 2}, None)


def test_a_snapshot_that_was_started_again_meanwhile_is_left_alone():
    read = a_snapshot(id=[1])
    assert revised(judged(rows(id=[]), snapshot=read).revision, read, as_snapshot(a_draft(code=[1]), 2)) is None
