"""Follows the tutorial in a shell, and holds each command to the output that the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
_VARYING = re.compile(r"\d{8}T\d{9}Z-\w{8}|\d{4}-\d\d-\d\d( \d\d:\d\d)?|\d+(\.\d+)? ?s\b")


def steps():
    """(command, output). A block of `sh` is one step, whose output is not shown."""
    for kind, block in re.findall(r"^```(sh|console)\n(.*?)^```$", PAGE.read_text(encoding="utf-8"), re.M | re.S):
        if kind == "sh":
            yield block, "..."
        else:
            yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M)


def plain(text):
    return " ".join(_VARYING.sub("*", text).split())


def test_each_command_prints_what_the_page_shows(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    exit_codes = []
    for command, shown in steps():
        done = subprocess.run(
            ["sh", "-ec", command],
            cwd=tmp_path,
            env={**os.environ, "PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        pattern = ".*".join(re.escape(plain(part)) for part in shown.split("..."))
        assert re.fullmatch(pattern, plain(done.stdout)), f"$ {command}\n{done.stdout}"
        if command == "run-data-tests":
            exit_codes.append(done.returncode)
        else:
            assert done.returncode == 0, done.stdout
    assert exit_codes == [1, 0, 1]
    assert "not_null_orders_amount" in (tmp_path / "report.html").read_text(encoding="utf-8")
