"""Keeps the demo away from the user's files, settings and AWS account."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DEFAULT_FOLDER = ROOT / ".demo"
_MARKER = ".made-by-the-demo"
_USERS_OWN = ("AWS_", "DBT_", "SNS_TOPIC_", "RUN_DATA_TESTS_", "FLIGHTS_", "GITHUB_", "GITLAB_", "CI_", "MOTO_")


class DemoFailed(Exception):
    """A step failed, or something that the demo was about to say is not so."""


def check(holds: object, claim: str) -> None:
    if not holds:
        raise DemoFailed(f"it is not true that {claim}.")


def empty_folder(folder: Path) -> None:
    """A folder given as an argument is wiped only if the demo made it."""
    try:
        if folder.exists():
            if folder != DEFAULT_FOLDER and any(folder.iterdir()) and not (folder / _MARKER).exists():
                raise DemoFailed(f"{folder} holds other files. Name a new or empty folder.")
            shutil.rmtree(folder)
        (folder / "tmp").mkdir(parents=True)
        (folder / _MARKER).touch()
    except OSError as error:
        raise DemoFailed(f"{folder} can't be used: {error.strerror}.") from None


def seal_environment(folder: Path) -> None:
    for name in [name for name in os.environ if name.upper().startswith(_USERS_OWN)]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="demo",
        AWS_SECRET_ACCESS_KEY="demo",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        NO_PROXY="127.0.0.1",
        no_proxy="127.0.0.1",
        DO_NOT_TRACK="1",
        FLIGHTS_DUCKDB=str(folder / "flights.duckdb"),
        DBT_TARGET_PATH=str(folder / "dbt"),
        DBT_LOG_PATH=str(folder / "dbt"),
        XDG_CACHE_HOME=str(folder / "cache"),
        TMPDIR=str(folder / "tmp"),
    )
