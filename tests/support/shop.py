"""A small real dbt project. Tests fill its tables with SQL, so that no story waits for `dbt run`."""

import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import yaml

from runner.cli.main import main
from runner.exceptions.validation import COLUMNS
from tests.dbt.executable.switch import EXECUTABLE

COMMAND = str(Path(sys.executable).with_name("run-data-tests"))
AMOUNT = "not_null_orders_amount"
# The flag is off by default in early 1.10 releases.
PROJECT = {"name": "shop", "profile": "shop", "flags": {"require_generic_test_arguments_property": True}}


@dataclass
class Result:
    exit_code: int
    output: str
    json: dict | None

    def test(self, name=AMOUNT):
        (found,) = [test for test in self.json["tests"] if test["name"] == name]
        return found

    def rows(self, name=AMOUNT):
        """The counts that are not zero, less the total."""
        return {key: count for key, count in self.test(name)["rows"].items() if count and key != "total"}

    @property
    def verdicts(self):
        return {test["name"]: test["verdict"] for test in self.json["tests"]}

    @property
    def problems(self):
        return [problem["code"] for problem in self.json["problems"]]

    @property
    def notices(self):
        return [notice["code"] for notice in self.json["notices"]]

    def message(self, code):
        return "\n".join(f["message"] for f in self.json["problems"] + self.json["notices"] if f["code"] == code)


class Shop:
    """The model `orders` (id, amount, region), keyed by id, with one test: `amount` is not null."""

    def __init__(self, root, warehouse):
        self.root, self.warehouse = root, warehouse
        self.state = root / "state"
        self.executable = EXECUTABLE
        self.write("dbt_project.yml", PROJECT)
        self.profile()
        self.write("models/orders.sql", "select 1 as id")
        self.columns(amount=["not_null"])
        self.config()
        warehouse.sql("create table orders (id integer, amount numeric(10, 2), region text)")

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = yaml.safe_dump(content) if isinstance(content, dict) else content
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def profile(self, **changes):
        outputs = {name: {**self.warehouse.profile, **changes} for name in ("dev", "prod", "ci")}
        self.write("profiles.yml", {"shop": {"target": "dev", "outputs": outputs}})

    def config(self, prod=None, **settings):
        environments = {"prod": {"state": str(self.state), **(prod or {})}, "ci": {"state": str(self.state)}}
        engine = {"dbt_executable": self.executable} if self.executable else {}
        self.write("run-data-tests.yml", {**engine, **settings, "environments": environments})

    def columns(self, meta=None, **columns):
        """Describes `orders`. A column is a list of tests, or its whole YAML."""
        described = [
            {"name": name, **(value if isinstance(value, dict) else {"data_tests": value})}
            for name, value in columns.items()
        ]
        meta = {"primary_key": "id"} if meta is None else meta
        self.write(
            "models/orders.yml", {"models": [{"name": "orders", "config": {"meta": meta}, "columns": described}]}
        )

    def package(self, name):
        """As `dbt deps` would leave it."""
        self.write("packages.yml", {"packages": [{"local": f"../{name}"}]})
        self.write(f"../{name}/dbt_project.yml", {"name": name})
        (self.root / "dbt_packages").mkdir(exist_ok=True)
        (self.root / "dbt_packages" / name).symlink_to(self.root.parent / name)

    def amount_test(self, **config):
        self.columns(amount=[{"not_null": {"config": config}}])

    def singular(self, name, sql, **config):
        settings = ", ".join(f"{key}={value!r}" for key, value in config.items())
        self.write(f"tests/{name}.sql", f"{{{{ config({settings}) }}}}\n{sql}" if config else sql)

    def exceptions(self, *rows, file="seeds/test_exceptions.csv"):
        usual = {"target_kind": "generic", "exception_kind": "structural", "target_key": AMOUNT}
        cells = [{**usual, "reason": "By design", "owner": "finance", **row} for row in rows]
        lines = [",".join(str(row.get(name, "")) for name in COLUMNS) for row in cells]
        return self.write(file, "\n".join([",".join(COLUMNS), *lines]) + "\n")

    def failing(self, *ids):
        """These orders have no amount. One other has."""
        values = ", ".join(["(999, 1, 'north')", *(f"({each}, null, 'south')" for each in ids)])
        self.warehouse.sql(f"delete from orders; insert into orders values {values}")

    def run(self, *words, env="prod"):
        """The command, in this process."""
        output = io.StringIO()
        with redirect_stdout(output), redirect_stderr(output):
            exit_code = main(self.arguments(words, env))
        return self.result(exit_code, output.getvalue())

    def installed(self, *words, env="prod", command=COMMAND):
        """The installed command, in a process of its own."""
        done = subprocess.run([command, *self.arguments(words, env)], cwd=self.root, capture_output=True, text=True)
        return self.result(done.returncode, done.stdout + done.stderr)

    def accept(self, *words, **options):
        done = self.run("known", "accept", *(words or ["--all", "--rerun"]), "--reason", "Backlog", **options)
        assert done.exit_code == 0, done.output
        return done

    def arguments(self, words, env="prod"):
        words = [str(word) for word in words]
        at = words.index("--") if "--" in words else len(words)
        (self.root.parent / "result.json").unlink(missing_ok=True)
        return [
            *words[:at],
            *(["--env", env] if env else []),
            "--json",
            str(self.root.parent / "result.json"),
            *words[at:],
        ]

    def result(self, exit_code, output):
        path = self.root.parent / "result.json"
        result = Result(exit_code, output, json.loads(path.read_text()) if path.exists() else None)
        assert "Traceback" not in output, output
        if result.json:
            assert result.json["exit_code"] == exit_code
            assert "internal_error" not in result.problems, output
        return result

    def versions(self, test=AMOUNT, env="prod"):
        files = (self.state / env).glob(f"test_known_failure/*/test_name={test}/*/part-0.parquet")
        return {int(path.parent.name.partition("=")[2]): path for path in files}

    def known(self, test=AMOUNT, env="prod"):
        """The latest snapshot's keys with their copies, read as any other program would."""
        versions = self.versions(test, env)
        rows = pl.read_parquet(versions[max(versions)], hive_partitioning=False).drop_nulls("row_key")
        return dict(rows.select("row_key", "copies").iter_rows())

    def known_ids(self, test=AMOUNT, env="prod"):
        return {int(json.loads(key)["id"]) for key in self.known(test, env)}

    def history(self, dataset, env="prod"):
        return pl.read_parquet(sorted((self.state / env / dataset).rglob("*.parquet")), hive_partitioning=False)
