"""Checks that two nearly equal values get two keys, all the way from a test's SQL.

Each pair is a singular test of a throwaway dbt project, so it is stored and read as a large test of the user's is.
"""

from __future__ import annotations

from datetime import datetime

from runner.commands.doctor.check import Check, failed, noted, passed
from runner.commands.doctor.throwaway import throwaway_project
from runner.config.settings import Settings
from runner.dbt.engine import GateDecision, Plan, RecordedResult, ResultHandle
from runner.dbt.engines import open_engine
from runner.dbt.faults import brief
from runner.dbt.profile import adapter_type
from runner.errors import Fault
from runner.identity.keys import make_keys
from runner.model.enums import Verdict
from runner.model.findings import ExitCode, Finding
from runner.model.outcome import Outcome
from runner.model.project import DataTest, Project
from runner.model.request import RunRequest
from runner.model.result import BuiltNode
from runner.warehouse.dialects import dialect_for
from runner.warehouse.temp_tables import DoctorStore

_CONNECT, _STORE = "warehouse: connect", "warehouse: store rows"
_STILL_FAILS = "A test with such a column in its key is not forgiven; give it a `primary_key` without the column."


def check_warehouse(settings: Settings, project: Project, verbose: bool) -> list[Check]:
    """Connects, then stores, reads back and drops a pair of values of each type."""
    adapter = adapter_type(settings)
    dialect, store, probes = dialect_for(adapter), DoctorStore(settings.max_rows, settings.max_bytes), _ProbeEvaluator()
    tests = {
        name: f"select {one} as probe union all select {other}"
        for name, (one, other) in dialect.precision_probes.items()
    }
    try:
        with throwaway_project(settings, project, tests) as own, open_engine(own, verbose) as engine:
            engine.parse()
            ending = engine.run(RunRequest(), store, probes)
    except Fault as fault:
        return [failed(_CONNECT, str(fault), ExitCode.NOT_JUDGED)]
    if not probes.any_ran:
        cause = next(iter(probes.errors.values()), "No query ran.")
        return [failed(_CONNECT, f"{cause} Check the profile with `dbt debug`.", ExitCode.NOT_JUDGED)]
    checks = [passed(_CONNECT, f"{adapter}, as the target {settings.target}")]
    if store.stored:
        checks.append(passed(_STORE))
    elif dialect.stores_rows and not settings.dbt_executable:
        step = "Let the role create tables to spare that."
        checks.append(noted(_STORE, f"The role can't, so a failing test's SQL runs again for its rows. {step}"))
    checks += [probes.checks[name] for name in dialect.precision_probes]
    if left := [finding.message for finding in ending.findings if finding.code == "tables_left_behind"]:
        checks.append(failed("warehouse: drop tables", f"{left[0]} Let the role drop them.", ExitCode.NOT_JUDGED))
    elif store.stored:
        checks.append(passed("warehouse: drop tables"))
    return checks


class _ProbeEvaluator:
    """An Evaluator that checks only that each test's two rows have two keys."""

    def __init__(self) -> None:
        self.checks: dict[str, Check] = {}
        self.errors: dict[str, str] = {}
        self.any_ran = False

    def selected(self, tests: list[DataTest], since: datetime | None = None) -> Plan:
        return Plan({test.unique_id: 0 for test in tests})

    def recorded(self, since: datetime | None) -> list[RecordedResult]:
        return []

    def built(self, node: BuiltNode) -> None:
        """The project has no models."""

    def judge(self, outcome: Outcome, result: ResultHandle | None = None) -> GateDecision:
        probe = outcome.test.name
        name = f"values: {probe.replace('_', ' ')}"
        if result is None:
            self.errors[probe] = brief(outcome.message)
            self.checks[probe] = noted(name, f"Not tried, as the warehouse refused the sample: {self.errors[probe]}")
        else:
            self.any_ran = True
            self.checks[probe] = _compare(name, result)
        return GateDecision(Verdict.FAIL)


def _compare(name: str, result: ResultHandle) -> Check:
    rows = result.load()
    if isinstance(rows, Finding):
        return failed(name, rows.message, ExitCode.NOT_JUDGED)
    if why := rows.unreadable.get("probe"):
        return noted(name, f"Unreadable, as {why}. {_STILL_FAILS}")
    keys = make_keys(rows.values, rows.kinds, ["probe"])
    if keys.len() == keys.n_unique() == 2:
        return passed(name)
    step = "A new failure could pass for a known one. Keep this type out of keys, and report it as a bug."
    return failed(name, f"Two values were read as {', '.join(keys)}. {step}", ExitCode.NOT_JUDGED)
