"""Histories written through the real writer, without waiting for dbt."""

import io
import json
import os
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from datetime import date, datetime, timedelta, timezone

import openpyxl
import polars as pl

from runner.cli.main import main
from runner.model.request import Location
from runner.reports.backlog import read_backlog
from runner.reports.failing_rows import Where
from runner.state.history.order import save_order, with_run_placed
from runner.state.history.store import History
from runner.state.history.tables import EXCEPTIONS, FAILING_ROWS, RESULTS, RUNS, SCHEMAS, file_of, new_run_id
from runner.state.storage.locations import open_storage
from runner.workspace import open_workspace
from tests.support.shop import Result

START = datetime(2026, 3, 1, 6, tzinfo=timezone.utc)


def result(name, new=(), known=(), excepted=(), kinds=None, **fields):
    """A test whose rows were loaded. A row is an id, or its cells."""
    rows = [
        (status, row if isinstance(row, dict) else {"id": str(row)})
        for status, given in (("new", new), ("known", known), ("excepted", excepted))
        for row in given
    ]
    counts = Counter(status for status, _ in rows)
    record = {
        **unloaded(name, "fail" if new else "forgiven" if rows else "pass", len(rows)),
        **{f"num_{status}": counts[status] for status in ("new", "known", "excepted", "fixed")},
        "rows": rows,
    }
    if rows:
        record["key_columns"] = ["id"]
        record["column_kinds"] = json.dumps(dict.fromkeys(rows[0][1], "text") | (kinds or {}))
    return record | fields


def unloaded(name, status, count=None, **fields):
    return {
        "package": "shop",
        "test_name": name,
        "unique_id": f"test.shop.{name}",
        "table_name": "orders",
        "description": f"The rule of {name}.",
        "topics": ["finance"],
        "status": status,
        "num_failing_rows": count,
        "rows": [],
        **fields,
    }


def exception(name, line, covered, **fields):
    return {
        "package": "shop",
        "test_name": name,
        "unique_id": f"test.shop.{name}",
        "exception_file": "seeds/test_exceptions.csv",
        "exception_line": line,
        "scope": f"id={line}",
        "reason": f"Reason {line}",
        "owner": "finance",
        "num_covered": covered,
        **fields,
    }


class Ledger:
    def __init__(self, root):
        self.root, self.state = root, root / "state" / "prod"
        self.config = root / "run-data-tests.yml"
        self.html, self.xlsx = root / "out" / "report.html", root / "out" / "report.xlsx"
        self.config.write_text("environments: {prod: {state: state}}")
        (root / "dbt_project.yml").write_text("name: shop\nprofile: shop\n")
        self.history = History(open_storage(str(root / "state"), "prod"))
        self._project, self._started_at = set(), START - timedelta(days=1)

    def run(
        self, *results, exceptions=(), gone=(), after=timedelta(days=1), finished=True, clock=timedelta(), **fields
    ):
        """A run a day after the last. The project keeps every test that it has had, but for `gone`.

        `clock` is how fast the worker's clock is. As in an older release, only a slow one's run is put in order.
        """
        self._started_at += after
        self._project = (self._project | {r["test_name"] for r in results}) - set(gone)
        claimed = self._started_at + clock
        run_id, day = new_run_id(claimed), claimed.date()
        run = {"started_at": claimed, "run_date": day, "as_of": day, "root_package": "shop"}
        run["project_tests"] = [f"shop.{name}" for name in self._project]
        rows = [self._row(record, status, cells) for record in results for status, cells in record["rows"]]
        datasets = {FAILING_ROWS: rows, RESULTS: results, EXCEPTIONS: exceptions}
        for name, records in (datasets | ({RUNS: [run | fields]} if finished else {})).items():
            records = [{column: record.get(column) for column in SCHEMAS[name]} for record in records]
            frame = pl.from_dicts(records, schema=SCHEMAS[name]).with_columns(run_id=pl.lit(run_id))
            self.history.write(name, run_id, frame.lazy())
            os.utime(self.state / file_of(name, run_id), (0, self._started_at.timestamp()))
        if clock < timedelta():
            self.history.run_ids()
            placed = with_run_placed(self.history.order, self.history.stored_at(), run_id, timedelta())
            save_order(self.history.storage, placed)
        return run_id

    def _row(self, record, status, cells):
        key = {name: cells[name] for name in sorted(record["key_columns"])}
        masked = cells | dict.fromkeys(record.get("pii_columns", ()), "***")
        return {
            **record,
            "row_key": json.dumps(key, separators=(",", ":"), ensure_ascii=False),
            "row": json.dumps(masked),
            "row_status": status,
            "copies": 1,
            "first_seen": START if status == "known" else None,
            **({"exception_file": "seeds/test_exceptions.csv", "exception_line": 2} if status == "excepted" else {}),
        }

    def backlog(self, run_id=None, topic=None, where=()):
        workspace = open_workspace(Location("prod", self.config))
        conditions = Where.parse(where, workspace.settings.timezone) if where else None
        return read_backlog(workspace.history, workspace.settings, run_id, topic, conditions)

    def command(self, *words):
        output, document = io.StringIO(), self.root / "result.json"
        with redirect_stdout(output), redirect_stderr(output):
            code = main([*map(str, ("report", "--env", "prod", "--config", self.config, "--json", document, *words))])
        assert "Traceback" not in output.getvalue(), output.getvalue()
        return Result(code, output.getvalue(), json.loads(document.read_text()) if document.exists() else None)

    def report(self, *words):
        """Writes both reports."""
        done = self.command("--html", self.html, "--xlsx", self.xlsx, *words)
        assert done.exit_code == 0, done.output
        return done

    def book(self):
        return openpyxl.load_workbook(self.xlsx)

    def everything_written(self):
        cells = (str(cell) for sheet in self.book() for row in sheet.values for cell in row)
        return "\n".join([self.html.read_text(encoding="utf-8"), *self.book().sheetnames, *cells])


def table(sheet):
    header, *rows = sheet.values
    return [dict(zip(header, row, strict=True)) for row in rows]


def march(day):
    return date(2026, 3, day)
