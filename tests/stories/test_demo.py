"""The demo, as `make demo` starts it."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import openpyxl
import pytest

ROOT = Path(__file__).parents[2]
PLANES = "not_null_dim_planes_year_built"


def demo(folder, **variables):
    words = [sys.executable, "-m", "demo", str(folder)]
    return subprocess.run(words, cwd=ROOT, env={**os.environ, **variables}, capture_output=True, text=True)


def project_files():
    return {path: path.stat().st_mtime_ns for path in (ROOT / "dbt_fixture_project").rglob("*")}


@pytest.fixture
def folder():
    """Inside the repository, as that of `make demo` is, so that the demo's commands have relative paths."""
    with tempfile.TemporaryDirectory(prefix=".demo-", dir=ROOT) as name:
        yield Path(name, "demo")


def test_the_demo_tells_its_story_whatever_the_user_has_set(folder):
    before = project_files()
    done = demo(folder, AWS_PROFILE="missing", DBT_TARGET="missing", SNS_TOPIC_WEATHER="not an ARN")
    assert done.returncode == 0, done.stdout + done.stderr

    names = ("first", "green", "2013-02-10", "2013-02-11", "2013-02-12")
    runs = [json.loads((folder / f"{name}.json").read_text()) for name in names]
    assert [run["exit_code"] for run in runs] == [1, 0, 0, 0, 1]
    known = [test["rows"]["known"] for run in runs for test in run["tests"] if test["name"] == PLANES]
    assert known == [0, 70, 60, 50, 40]
    sent = [message for run in runs for message in run["notifications"] if message["status"] == "sent"]
    assert [message["topic"] for message in sent] == ["operations", "weather"]
    assert all(line in done.stdout for line in sent[1]["message"].splitlines())
    airlines = json.loads((folder / "airlines.json").read_text())["notifications"]
    assert {each["topic"]: each["subject"].partition(": ")[2] for each in airlines} == {
        "delta": "2 new bad rows in dim_fleets",
        "united": "1 new bad row in dim_fleets",
    }
    assert [model["name"] for model in runs[-1]["models"] if model["status"] == "skipped"] == ["rpt_airport_days"]
    changes = [json.loads((folder / f"{name}-change.json").read_text()) for name in ("sound", "bad")]
    assert [change["exit_code"] for change in changes] == [0, 1]
    assert "already bad in stg_flights" in done.stdout
    assert PLANES in (folder / "report.html").read_text(encoding="utf-8")
    assert len(openpyxl.load_workbook(folder / "backlog.xlsx").sheetnames) > 1

    suggested = subprocess.run(done.stdout.splitlines()[-1], shell=True, cwd=ROOT, capture_output=True, text=True)
    assert "34 known, 505 excepted" in suggested.stdout, suggested.stderr
    assert project_files() == before


def test_the_demo_wipes_no_folder_that_it_did_not_make(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    done = demo(tmp_path)
    assert done.returncode == 1
    assert "holds other files" in done.stderr
    assert (tmp_path / "notes.txt").read_text() == "mine"
