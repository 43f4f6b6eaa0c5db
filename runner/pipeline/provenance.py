"""Who ran a command, on which commit, and in which CI job."""

from __future__ import annotations

import getpass
import os
import subprocess
from pathlib import Path

_ACTORS = ("GITHUB_ACTOR", "GITLAB_USER_LOGIN", "BUILDKITE_BUILD_CREATOR", "CIRCLE_USERNAME", "BUILD_USER_ID")
_JOB_LINKS = ("RUN_DATA_TESTS_RUN_URL", "CI_JOB_URL", "BUILDKITE_BUILD_URL", "CIRCLE_BUILD_URL", "BUILD_URL")


def actor(project_dir: Path) -> str:
    """Who runs the command: the CI system's actor, else git's user, else the login."""
    return _first_set(_ACTORS) or _git(project_dir, "config", "user.name") or _login()


def ci_url() -> str | None:
    """The address of this job's page, if there is one."""
    server, repository, run = (os.environ.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID"))
    github = f"{server or 'https://github.com'}/{repository}/actions/runs/{run}" if repository and run else None
    return _first_set(_JOB_LINKS) or github


def git_commit(project_dir: Path) -> dict[str, str | None]:
    """The history's `git_` columns. They are null where nothing says."""
    sha, _, author = (_git(project_dir, "log", "-1", "--format=%H %an") or "").partition(" ")
    ref = _first_set(("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME"))
    return {
        "git_sha": sha or _first_set(("GITHUB_SHA", "CI_COMMIT_SHA")),
        "git_ref": ref or _git(project_dir, "branch", "--show-current"),
        "git_author": author or None,
    }


def _first_set(names: tuple[str, ...]) -> str | None:
    return next((os.environ[name] for name in names if os.environ.get(name)), None)


def _git(folder: Path, *arguments: str) -> str | None:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip() or None


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
