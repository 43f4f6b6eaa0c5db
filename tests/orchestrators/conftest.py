"""The flights project, built once, and the orchestrators' own Pythons."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.postgres import free_port

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[1]


class Flights:
    """A copy of the project, with every failing row accepted."""

    def __init__(self, root):
        self.root, self.project = root, root / "dbt_fixture_project"
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(root),
            "PYTHONPATH": str(CHECKOUT),
            "DO_NOT_TRACK": "1",
            "DAGSTER_DISABLE_TELEMETRY": "1",
            "HTTPS_PROXY": f"http://127.0.0.1:{free_port()}",  # dagster-dbt runs `dbt --version`, which looks online
            "AWS_EC2_METADATA_DISABLED": "true",
            "FLIGHTS_DUCKDB": "../flights.duckdb",  # the same in each copy, or the copy would be another tenant
            "RUN_DATA_TESTS_CONFIG": str(root / "run-data-tests.yml"),
            "DBT_MANIFEST": str(self.project / "target" / "manifest.json"),
        }

    def call(self, *command, **environment):
        done = subprocess.run(
            command, cwd=self.project, env=self.environment | environment, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]

    def ours(self, *words):
        self.call(Path(sys.executable).with_name("run-data-tests"), *words, "--env", "prod")

    def drive(self, orchestrator, script, *words, **environment):
        """Runs a script of this folder in the orchestrator's environment, and returns the JSON that it wrote."""
        programs, answer = CHECKOUT / f".venv-{orchestrator}" / "bin", self.root / "answer.json"
        assert programs.exists(), "Run these tests with `make test-orchestrators`, which installs the orchestrators."
        path = os.pathsep.join([str(programs), self.environment["PATH"]])
        self.call(programs / "python", HERE / script, answer, *words, PATH=path, **environment)
        return json.loads(answer.read_text())


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    flights = Flights(tmp_path_factory.mktemp("built"))
    leftovers = shutil.ignore_patterns("target", "logs", ".data-tests", "*.duckdb")
    shutil.copytree(CHECKOUT / "dbt_fixture_project", flights.project, ignore=leftovers)
    config = (
        "project_dir: dbt_fixture_project\nprofiles_dir: dbt_fixture_project\nenvironments: {prod: {deliver: false}}"
    )
    (flights.root / "run-data-tests.yml").write_text(config)
    for step in ("seed", "run"):
        flights.call(Path(sys.executable).with_name("dbt"), step, "--target", "prod")
    flights.ours("known", "accept", "--all", "--until", "7d", "--reason", "Backlog")  # one test has no guarantee
    return flights.root


@pytest.fixture
def flights(built, tmp_path):
    return Flights(shutil.copytree(built, tmp_path / "flights"))
