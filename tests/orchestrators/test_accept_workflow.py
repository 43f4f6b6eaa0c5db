"""The script of the workflow that accepts rows, run as GitHub runs it, on a real project."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.shop import AMOUNT

pytestmark = pytest.mark.slow

WORKFLOW = yaml.safe_load((Path(__file__).parents[2] / "config/github/accept-rows.yml").read_text())


@pytest.fixture
def submit(shop):
    """Fails three rows, and returns the function that submits the form."""
    shop.failing(1, 2, 3)
    run_id = shop.run().json["run_id"]
    script = shop.write("accept.sh", WORKFLOW["jobs"]["accept"]["steps"][-1]["run"])

    def submitted(**fields):
        form = {"TEST": f" {AMOUNT} ", "RUN": run_id, "KEYS": "all", "REASON": "Old", "UNTIL": "14d"} | fields
        job = {"FLIGHTS_STATE": "set", "GITHUB_ACTIONS": "true", "GITHUB_ACTOR": "orders-owner"}
        job |= {"GITHUB_STEP_SUMMARY": "summary.md", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", script]
        return subprocess.run(command, env=os.environ | job | form).returncode

    return submitted


def test_the_named_rows_are_accepted_until_a_day_by_whoever_asked(submit, shop):
    reason = "It's $(touch made) `touch made`"
    assert submit(KEYS="id=1; id=3;", REASON=reason, UNTIL="2999-01-31") == 0
    assert set(shop.known()) == {'{"id":"1"}', '{"id":"3"}'}
    shown = json.dumps(shop.run("known", "show", AMOUNT).json)
    assert all(text in shown for text in (reason, "orders-owner", "2999-01-31"))
    assert "2 keys added" in (shop.root / "summary.md").read_text() and not (shop.root / "made").exists()


def test_all_takes_every_new_row(submit, shop):
    assert (submit(KEYS=" All"), len(shop.known())) == (0, 3)


@pytest.mark.parametrize("field", [{"KEYS": " "}, {"KEYS": ";"}, {"UNTIL": " "}, {"TEST": "--all"}], ids=str)
def test_a_blank_field_or_a_flag_accepts_nothing(submit, shop, field):
    assert submit(**field) != 0
    assert shop.versions() == {}
