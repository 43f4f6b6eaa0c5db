"""Whatever happens in whatever order: a relapse is told, a bad record is kept, and unchanged data is no news."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from runner.errors import Fault
from tests.support.desk import Desk

# The orders that can go bad, each with its region and its age in days at the start. A hundred more never do.
ORDERS = {1: ("eu", 0), 2: ("eu", 2), 3: ("eu", 20), 4: ("us", 0)}
FOREVER = 10**4
SQL = {
    "var": "select * from {orders} where amount is null and region = '{region}' and day >= date '{ds}' - {days}",
    "clock": "select * from {orders} where amount is null and region = '{region}' and day >= current_date - {days}",
}
FAULTS = ["publish", "create test_known_failure", "replace test_run", "replace alert_memory", "delete alert_memory"]


@dataclass(frozen=True)
class Job:
    """What a run looks at."""

    tenant: str = "acme"
    region: str = "eu"
    days: int = 999
    skips: int = 0  # the order that the test's `where` leaves out


@dataclass
class Tenant:
    """The truth about one tenant's orders, and what can be said for sure of the state without reading it."""

    bad: set = field(default_factory=lambda: {1, 2, 3, 4})
    deleted: set = field(default_factory=set)
    surely_known: set = field(default_factory=set)
    maybe_known: set = field(default_factory=set)
    last_day: dict = field(default_factory=dict)
    surely_told: set = field(default_factory=set)
    maybe_told: set = field(default_factory=set)
    # Told, and then fixed or accepted: only for these may "resolved" be sent.
    settled: set = field(default_factory=set)


ORDER = st.sampled_from([1, 1, 2, 2, 3, 4])
JOB = st.builds(
    Job,
    st.sampled_from(["acme", "acme", "acme", "beta"]),
    st.sampled_from(["eu", "eu", "eu", "us"]),
    st.sampled_from([3, 999, 1]),
    st.sampled_from([0, 0, 1, 2]),
)


class Orders(RuleBasedStateMachine):
    """Every rule ends in a run.

    A fault often shows only one run later, as when a row is wrongly dropped and then comes back. A few short random
    sequences seldom get that far, so each starts with a backlog, and some rules take both steps.
    """

    def __init__(self):
        super().__init__()
        self.folder, self.patch = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
        self.desk = Desk(Path(self.folder.name), self.patch, "", hold_for="999d")
        self.desk.sql("create schema acme; create schema beta")
        self.tenants, self.day, self.first_day = {"acme": Tenant(), "beta": Tenant()}, 0, self.desk.today

    def teardown(self):
        self.patch.undo()
        self.folder.cleanup()

    @initialize(
        window=st.sampled_from(list(SQL)), until=st.sampled_from([None, None, 3]), days=st.sampled_from([3, 999])
    )
    def starts_with_a_backlog(self, window, until, days):
        self.desk.text = SQL[window]
        self.accepts(Job(days=days), until)

    @rule(order=ORDER, job=JOB, fault=st.none() | st.just("publish") | st.sampled_from(FAULTS))
    def breaks(self, order, job, fault):
        self.tenants[job.tenant].bad.add(order)
        self.tenants[job.tenant].deleted.discard(order)
        self.check(job, fault)
        if fault:
            self.check(job)

    @rule(
        order=ORDER, job=JOB, deletes=st.booleans(), fault=st.none() | st.sampled_from(FAULTS), relapses=st.booleans()
    )
    def fixes(self, order, job, deletes, fault, relapses):
        tenant = self.tenants[job.tenant]
        for orders in (tenant.bad, tenant.surely_known, tenant.surely_told):
            orders.discard(order)
        tenant.deleted |= {order} if deletes else set()
        tenant.settled |= {order} & tenant.maybe_told
        self.check(job, fault)
        if relapses:
            self.breaks(order, job, None)

    @rule(order=st.sampled_from([1, 2]), deletes=st.booleans(), days=st.sampled_from([30, 999]))
    def a_backlog_row_is_fixed_and_relapses(self, order, deletes, days):
        self.fixes(order, Job(days=days), deletes, None, True)

    @rule(job=JOB, until=st.none() | st.just(3))
    def accepts(self, job, until):
        tenant, visible = self.tenants[job.tenant], self.check(job)
        self.desk.accept(run_id=self.desk.run_id, until=until and f"{self.day + until}d", tests=())
        for order in visible:
            lapsed = tenant.last_day.get(order, self.day) < self.day
            if order not in tenant.maybe_known or (lapsed and order in tenant.surely_known):
                tenant.surely_known.add(order)
                tenant.last_day[order] = self.day + until if until else FOREVER
            elif lapsed or order not in tenant.surely_known:  # it may have kept its old end, or taken the new one
                tenant.surely_known.discard(order)
                tenant.last_day[order] = FOREVER
        tenant.maybe_known |= visible
        tenant.settled |= visible & tenant.maybe_told
        tenant.surely_told -= visible
        self.check(job)

    @rule(job=JOB, days=st.sampled_from([4, 2]))
    def days_pass(self, job, days):
        self.day += days
        self.desk.later = timedelta(days=self.day)
        self.looks_elsewhere_and_back(job)

    @rule(job=JOB)
    def looks_elsewhere_and_back(self, job):
        self.check(job)
        self.check(Job())

    @rule(
        job=JOB,
        missing=st.sampled_from([{1}, {2, 3}, set(ORDERS)]),
        share=st.sampled_from([0, 50]),
        twice=st.booleans(),
    )
    def loads_in_part(self, job, missing, share, twice):
        self.check(job)  # a table that was never seen whole can't be known to have lost rows
        for _ in range(1 + twice):
            self.check(job, missing=missing if share else set(ORDERS), sound=share)
        self.check(replace(job, days=999))

    @rule(job=JOB, missing=st.sampled_from([{1}, {2, 3}]), tries_to_accept=st.booleans())
    def builds_a_sample(self, job, missing, tries_to_accept):
        self.desk.sampled = True
        self.check(job, missing=missing)
        self.desk.sampled = False
        if tries_to_accept:
            with suppress(Fault):
                self.desk.accept(run_id=self.desk.run_id, tests=())
        self.check(job)

    @rule(job=JOB)
    def nothing_changes(self, job):
        self.check(job)
        self.check(job)
        assert self.desk.heard() == []

    def in_view(self, job):
        return {
            order
            for order, (region, age) in ORDERS.items()
            if region == job.region and age + self.day <= job.days and order != job.skips
        }

    def run(self, job, fault, missing, sound):
        desk, tenant = self.desk, self.tenants[job.tenant]
        orders = ", ".join(f"({order}, '{region}', {age})" for order, (region, age) in ORDERS.items())
        desk.sql(
            f"create or replace table {job.tenant}.orders as select id, "
            f"if(id in {list(tenant.bad)}, null, 1) as amount, "
            f"region, date '{self.first_day}' - age as day from (values {orders} union all "
            f"select n + 100, 'eu', 0 from range({sound}) t (n)) o (id, region, age) "
            f"where id not in {list(tenant.deleted | missing)}"
        )
        desk.target, desk.where = job.tenant, f"id <> {job.skips}"
        with desk.failing(*filter(None, [fault])):
            return desk.run(vars={"region": job.region, "days": job.days, "ds": str(desk.today)})

    def check(self, job, fault=None, missing=frozenset(), sound=100):
        tenant, rows = self.tenants[job.tenant], self.run(job, fault, missing, sound).rows
        heard, visible = self.desk.heard(), (self.in_view(job) & tenant.bad) - missing
        in_force = {order for order, day in tenant.last_day.items() if day >= self.day}
        surely_new = visible - (tenant.maybe_known & in_force)
        surely_known = visible & tenant.surely_known & in_force

        assert not rows or rows.total == len(visible)
        assert (rows.new if rows else 0) >= len(surely_new), "a row that nobody accepted is forgiven"
        assert (rows.known if rows else 0) >= len(surely_known), "a known row that is still bad was dropped"
        assert (rows.fixed if rows else 0) <= len(tenant.maybe_known - tenant.bad), "a bad record is called fixed"
        if surely_new - tenant.maybe_told and fault != "publish":
            assert heard == ["failure"], "nobody hears of a new row"
        if visible - surely_known <= tenant.surely_told:
            assert "failure" not in heard, "an alert with nothing new"
        if "recovery" in heard:
            assert tenant.settled and not surely_new, "resolved, while the records are still bad"

        if "failure" in heard or "reminder" in heard:
            tenant.maybe_told |= visible
            tenant.surely_told |= set() if fault else surely_new
        if fault is None and not missing:  # nothing could keep a fix from being seen
            fixed = self.in_view(job) - tenant.bad
            tenant.maybe_known -= fixed
            tenant.maybe_told -= fixed
        return visible


TestAnySequence = Orders.TestCase
# Shrinking would take minutes, and eight steps can be read as they are.
TestAnySequence.settings = settings(
    max_examples=settings().max_examples // 10, stateful_step_count=8, phases=[Phase.generate]
)
