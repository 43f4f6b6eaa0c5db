"""Follows the first guide in a shell, on the practice project, and checks the commands of the other guides."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
import yaml

from runner.cli.main import cli
from runner.config.schema import ConfigFile, EnvironmentSection

DOCS = Path(__file__).parents[2] / "docs"
_VARYING = re.compile(r"\d{8}T\d{9}Z-\w{8}|\d{4}-\d\d-\d\d( \d\d:\d\d)?|\d+(\.\d+)? ?s\b")


def steps(page):
    """(command, output). A block of `sh` is one step, whose output is not shown."""
    for kind, block in re.findall(
        r"^```(sh|console)\n(.*?)^```$", (DOCS / page).read_text(encoding="utf-8"), re.M | re.S
    ):
        if kind == "sh":
            yield block, "..."
        else:
            yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M)


def plain(text):
    return " ".join(_VARYING.sub("*", text).split())


def test_each_command_of_the_adoption_guide_prints_what_it_shows(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    exit_codes = []
    project = tmp_path / "shop"
    for command, shown in (*steps("tutorial.md"), *steps("guides/adopt.md")):
        done = subprocess.run(
            ["sh", "-ec", command],
            cwd=project if project.exists() else tmp_path,
            env={**os.environ, "PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        pattern = ".*".join(re.escape(plain(part)) for part in shown.split("..."))
        assert re.fullmatch(pattern, plain(done.stdout)), f"$ {command}\n{done.stdout}"
        if command in ("run-data-tests --env prod", "run-data-tests build --env prod"):
            exit_codes.append(done.returncode)
        else:
            assert done.returncode == 0, done.stdout
    assert exit_codes == [1, 0, 1]
    assert "not_null_orders_amount" in (project / "report.html").read_text(encoding="utf-8")
    assert not (project / ".data-tests").exists()


@pytest.mark.parametrize(
    "page", ["guides/schedule.md", "guides/answer-an-alert.md", "guides/backlog.md", "../README.md"]
)
def test_each_command_and_flag_exists(page):
    lines = "".join(block for block, _ in steps(page)).replace("\\\n", "").splitlines()
    calls = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("run-data-tests ")]
    assert calls
    for words in calls:
        command = cli
        while isinstance(command, click.Group) and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        command.make_context(command.name, words)  # raises for an unknown flag, or a missing one


def test_the_config_of_the_schedule_guide_is_valid():
    (block,) = re.findall(r"```yaml\n(.*?)```", (DOCS / "guides/schedule.md").read_text(encoding="utf-8"), re.S)
    document = yaml.safe_load(block)
    EnvironmentSection.model_validate(document.pop("environments")["prod"])
    ConfigFile.model_validate(document)
