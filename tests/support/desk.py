"""The real run and `known accept` over SQL on DuckDB in memory, with dbt left out so that a run takes milliseconds.

It serves tests of long sequences of runs. What dbt itself does is for the stories.
"""

import json
import re
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import timedelta

import yaml

import runner
from runner.commands.known import accept
from runner.commands.known.writer import Intent
from runner.dbt.engine import Ending, ResultHandle
from runner.errors import DeliveryError, StorageError
from runner.model import moments
from runner.model.connection import Query
from runner.model.coverage import Coverage, places_of
from runner.model.enums import DbtStatus
from runner.model.meta import Meta
from runner.model.outcome import Outcome
from runner.model.progress import Progress
from runner.model.project import DataTest, Kind, Project, Table
from runner.model.request import Location
from runner.model.stored_names import short_hash
from runner.pipeline import router, steps
from runner.state.storage.folder import Folder
from tests.evidence.bench import Bench

ARN = "arn:aws:sns:us-east-1:111122223333:"


class Desk:
    """One test of the table `orders`, keyed by id. Its SQL may use `{orders}` and the run's vars.

    Between runs, set `text` or `where` to edit the test, `schema` to move its table as a change of code would,
    `target` to run on that target's schema, `sampled` for `--sample`, and `later` to move every clock.
    """

    def __init__(self, folder, monkeypatch, sql, key=("id",), meta=None, **config):
        self.folder, self.text, self.warehouse = folder, sql, Bench()
        self.table = Table("orders", primary_key=key, unique_id="source.shop.orders")
        self.test = DataTest(
            "test.shop.check",
            "shop",
            "check",
            Kind.SINGULAR,
            table_name="orders",
            tables=(self.table,),
            meta=Meta(**(meta or {})),
        )
        self.later, self.broken, self.inbox = timedelta(), set(), {"finance": [], "engineers": []}
        self.in_place_of_rows, self.lookups = None, {}
        self.where, self.schema, self.target, self.sampled = None, "main", None, False
        topics = {name: {"arn": ARN + name, "format": "json"} for name in self.inbox}
        prod = {"state": config.pop("state", "state"), "topics": topics}
        self.config = folder / "run-data-tests.yml"
        self.config.write_text(
            yaml.safe_dump(
                {
                    "fallback": "finance",
                    "errors_to": "engineers",
                    "environments": {"prod": prod, "ci": {"state": "ci_state", "topics": topics}},
                    **config,
                }
            )
        )
        for module in (steps, accept):
            monkeypatch.setattr(module, "check_target", lambda _: None)
            monkeypatch.setattr(module, "open_engine", lambda settings, *_: nullcontext(_Engine(self, settings)))
        monkeypatch.setattr(router, "now", lambda: moments.now() + self.later)
        monkeypatch.setattr("runner.alerts.channels.sns.Sns.publish", lambda _, *sent: self._receive(*sent))
        monkeypatch.setattr("runner.pipeline.provenance._git", lambda *_: None)
        monkeypatch.setattr(Progress, "crashed", _raise)
        for verb in ("open", "create", "replace", "delete"):
            monkeypatch.setattr(Folder, verb, self._unless_broken(verb, vars(Folder)[verb]))

    def sql(self, statements):
        self.warehouse.connection.execute(statements).fetchall()

    @property
    def today(self):
        return (moments.now() + self.later).date()

    def read(self, sql, most_rows=None):
        """The warehouse as a Reader, on the desk's day."""
        return self.warehouse.read(re.sub(r"(?i)\bcurrent_date\b", f"date '{self.today}'", sql), most_rows)

    def run(self, env="prod", **options):
        for messages in self.inbox.values():
            messages.clear()
        result = runner.run(env, config=self.config, as_of=self.today, **options)
        self.notices = {each.code: each.message for each in (*result.notices, *result.problems)}
        self.run_id, self.exit_code = result.run_id, result.exit_code
        return result.tests[0]

    def accept(self, vars=None, **asked):
        where, asked = (
            Location("prod", self.config, vars=vars or {}),
            accept.Acceptance(**{"tests": ("check",), **asked}),
        )
        return accept.accept(where, asked, Intent("Backlog", "ann"), Progress())

    def meta(self, **changes):
        self.test = replace(self.test, meta=replace(self.test.meta, **changes))

    def heard(self, topic="finance"):
        """The kinds of message that the last run sent."""
        return [message["kind"] for message in self.inbox[topic]]

    def told(self, topic="finance"):
        (message,) = self.inbox[topic]
        return json.dumps(message)

    @contextmanager
    def failing(self, *faults):
        """Each fault is `publish`, or a verb of the storage and the start of a key, as in `delete alert_memory`."""
        self.broken = set(faults)
        yield
        self.broken = set()

    def _receive(self, arn, message, *_):
        if "publish" in self.broken:
            raise DeliveryError("down")
        self.inbox[arn.removeprefix(ARN)].append(json.loads(message.text))

    def _unless_broken(self, verb, method):
        method = getattr(method, "unbroken", method)

        def guarded(folder, key, *rest):
            if any(f"{verb} {key}".startswith(fault) for fault in self.broken):
                raise StorageError("As arranged.")
            return method(folder, key, *rest)

        guarded.unbroken = method
        return guarded


def _raise(_, error):
    raise SystemExit(repr(error)) from error  # nothing in the run catches this


class _Engine:
    def __init__(self, desk, settings):
        self.desk, self.vars = desk, settings.dbt_vars

    def parse(self, request=None):
        return Project("shop", self.desk.folder, (self.desk.test,))

    def select(self, selection):
        return [self.desk.test]

    def run(self, request, store, evaluator):
        desk, target = self.desk, self.desk.target or "prod"
        relation = f"{self.vars.get('tenant', desk.target or desk.schema)}.orders"
        orders = f"(select * from {relation} where {desk.where}) dbt_subquery" if desk.where else relation
        template = desk.text.replace("{orders}", orders)
        values = frozenset(str(value) for name, value in self.vars.items() if f"{{{name}}}" in template)
        query = Query(template.format(**self.vars), "duckdb", {relation: desk.table, **desk.lookups}, values)
        given = {"target": target, **self.vars}
        inputs = ",".join(sorted(f"{short_hash(name, 8)}={short_hash(str(given[name]), 8)}" for name in given))
        places = f"{places_of(query.tables)},server={short_hash('desk', 8)},target={short_hash(target, 8)}"
        where = Coverage(short_hash(query.sql.replace(relation, "orders")), short_hash(inputs), places, inputs=inputs)
        rows = desk.read(query.sql)
        count = rows.values.height
        outcome = Outcome(
            desk.test, DbtStatus.FAIL if count else DbtStatus.PASS, count, coverage=where, sampled=desk.sampled
        )
        evaluator.selected([desk.test])
        load = (lambda: desk.in_place_of_rows(rows)) if desk.in_place_of_rows else lambda: replace(rows)
        evaluator.judge(outcome, ResultHandle(query, desk, count, load))
        return Ending()
