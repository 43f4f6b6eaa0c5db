"""From a wheel and from a git URL, into a clean environment, on a project of the user's own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import unavailable

CHECKOUT = Path(__file__).parents[2]
UV = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
# Taken before the tests' own environment is sealed, since installing needs the machine's index and cache.
MACHINE = dict(os.environ)


def call(*command, **options):
    subprocess.run([str(word) for word in command], check=True, env=MACHINE, **options)


@pytest.mark.installs
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_and_reports_wherever_it_is_installed(pg_shop, tmp_path, source):
    if UV is None:
        unavailable("uv is not installed; `make test` installs it.")
    copy = tmp_path / "copy"
    shutil.copytree(CHECKOUT / "runner", copy / "runner")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, copy)
    if source == "wheel":
        call(UV, "build", "--quiet", "--wheel", "--python", sys.executable, cwd=copy)
        (package,) = (copy / "dist").glob("*.whl")
    else:
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy", "--no-gpg-sign", "--no-verify"]):
            call("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words, cwd=copy)
        package = f"git+{copy.as_uri()}"
    call(UV, "venv", "--quiet", "--python", sys.executable, tmp_path / "clean")
    call(UV, "pip", "install", "-q", "--python", tmp_path / "clean", "-c", CHECKOUT / "constraints.txt", package)
    shutil.rmtree(copy)
    command = str(tmp_path / "clean/bin/run-data-tests")
    pg_shop.failing(1)

    assert pg_shop.installed("init", command=command).exit_code == 0
    assert pg_shop.installed(command=command).rows() == {"new": 1}
    assert pg_shop.installed("report", "--html", "r.html", "--xlsx", "r.xlsx", command=command).exit_code == 0
    assert "not_null_orders_amount" in (pg_shop.root / "r.html").read_text()
    assert (pg_shop.root / "r.xlsx").read_bytes().startswith(b"PK")
