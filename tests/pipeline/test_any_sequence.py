"""Whatever happens in whatever order: an unaccepted row is told, an accepted one is kept, and no change is no news."""

import tempfile
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from runner.triage.holds import SUSPICIOUS_ABSENCE as SIZE
from tests.support.desk import Desk

# Orders come in blocks that are large enough to be missed. Each job looks at its own blocks.
BLOCKS_OF = {"eu": {0, 1}, "us": {2, 3}}
BLOCK, JOB = st.sampled_from([0, 0, 1, 2, 3]), st.sampled_from(["eu", "eu", "us"])
JOB_OF = {block: job for job, blocks in BLOCKS_OF.items() for block in blocks}
FAULTS = ["publish", "create test_known_failure", "replace test_run", "replace alert_memory", "delete alert_memory"]


class Orders(RuleBasedStateMachine):
    """Every rule ends in a run. The sets are what can be said for sure without reading the state.

    A fault often shows only one run later, as when a row is wrongly dropped and then comes back. A few short random
    sequences seldom get that far, so each starts with a backlog, and some rules take both steps.
    """

    def __init__(self):
        super().__init__()
        self.folder, self.patch = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
        sql = "select * from {orders} where amount is null and region = '{region}'"
        self.desk = Desk(Path(self.folder.name), self.patch, sql, hold_for="999d")
        self.bad, self.unloaded = {0, 2}, set()
        self.surely_known, self.maybe_known, self.last_day = set(), set(), {}
        self.maybe_told, self.day = set(), 0

    def teardown(self):
        self.patch.undo()
        self.folder.cleanup()

    @initialize(days=st.sampled_from([3, None]))
    def starts_with_a_backlog(self, days):
        self.accepts("eu", days)

    @rule(block=BLOCK, job=JOB)
    def breaks(self, block, job):
        self.bad.add(block)
        self.check(job)

    @rule(block=BLOCK, fault=st.none() | st.sampled_from(FAULTS), relapses=st.sampled_from([True, False]))
    def fixes(self, block, fault, relapses):
        self.bad.discard(block)
        self.surely_known.discard(block)
        self.check(JOB_OF[block], fault)
        if relapses:
            self.breaks(block, JOB_OF[block])

    @rule(block=st.sampled_from([1, 2, 3, 0]), fault=st.just("publish") | st.sampled_from(FAULTS))
    def breaks_on_a_bad_day(self, block, fault):
        self.bad.add(block)
        self.check(JOB_OF[block], fault)
        self.check(JOB_OF[block])

    @rule(job=JOB, days=st.none() | st.just(3))
    def accepts(self, job, days):
        self.check(job)
        self.desk.accept({"region": job}, until=days and f"{self.day + days}d", tests=())
        for block in self.visible(job):
            lapsed = self.last_day.get(block, self.day) < self.day
            if block not in self.maybe_known or (lapsed and block in self.surely_known):
                self.surely_known.add(block)
                self.last_day[block] = self.day + days if days else 10**6
            elif lapsed or block not in self.surely_known:  # it may have kept its old end, or taken the new one
                self.surely_known.discard(block)
                self.last_day[block] = 10**6
            self.maybe_known.add(block)
        self.check(job)

    @rule(job=JOB, days=st.sampled_from([4, 2]))
    def days_pass(self, job, days):
        self.day += days
        self.desk.later = timedelta(days=self.day)
        self.check(job)

    @rule(unloaded=st.sampled_from([{0}, {1, 2}, {0, 1, 2, 3}]), job=JOB, stays=st.booleans())
    def loads_in_part(self, unloaded, job, stays):
        self.unloaded = unloaded
        self.check(job)
        if not stays:
            self.unloaded = set()
            self.check(job)

    @rule(job=JOB)
    def nothing_changes(self, job):
        self.check(job)
        self.desk.run(vars={"region": job})
        assert self.desk.heard() == []

    def visible(self, job):
        return (self.bad - self.unloaded) & BLOCKS_OF[job]

    def check(self, job, fault=None):
        desk, visible = self.desk, self.visible(job)
        desk.sql(
            "create or replace table orders as select n as id, "
            f"if(n // {SIZE} in {list(self.bad)}, null, 1) as amount, "
            f"if(n // {SIZE} < 2, 'eu', 'us') as region from range({4 * SIZE}) t (n) "
            f"where n // {SIZE} not in {list(self.unloaded)}"
        )
        with desk.failing(*filter(None, [fault])):
            test = desk.run(vars={"region": job})
        in_force = {block for block, day in self.last_day.items() if day >= self.day}
        surely_new = visible - (self.maybe_known & in_force)
        assert test.rows.new >= SIZE * len(surely_new)
        assert test.rows.known >= SIZE * len(visible & self.surely_known & in_force)
        if surely_new - self.maybe_told and fault != "publish":
            assert desk.heard() == ["failure"]
        assert not (surely_new and "recovery" in desk.heard())

        gone = BLOCKS_OF[job] - visible
        if "failure" in desk.heard() or "reminder" in desk.heard():
            self.maybe_told |= visible
        if fault != "replace alert_memory" or "recovery" in desk.heard():
            self.maybe_told -= gone
        if fault is None and not self.unloaded & BLOCKS_OF[job]:  # nothing could keep a fix from being believed
            self.maybe_known -= gone


TestAnySequence = Orders.TestCase
TestAnySequence.settings = settings(max_examples=settings().max_examples // 6, stateful_step_count=8)
