"""Narrates, and runs the installed command as a user would."""

from __future__ import annotations

import json
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

from rich.console import Console

from demo.sandbox import ROOT, DemoFailed

Result = dict[str, Any]
_COMMAND = Path(sys.executable).with_name("run-data-tests")
_WIDTH = 100


class Stage:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._scenes = 0

    def scene(self, title: str) -> None:
        self._scenes += 1
        self._console.print(f"\n== {self._scenes}. {title} ".ljust(_WIDTH + 1, "="), style="bold magenta")

    def say(self, text: str) -> None:
        self._console.print("\n" + textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False))

    def quote(self, text: str) -> None:
        self._console.print("\n" + "\n".join(f"  | {line}".rstrip() for line in text.splitlines()))

    def suggest(self, *words: str, **variables: str) -> None:
        settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
        self._console.print(f"  {settings} {shlex.join((_from_root(_COMMAND), *words))}", style="blue")

    def path(self, name: str) -> str:
        return _from_root(self._folder / name)

    def run(self, name: str, *words: str, exit_code: int = 0, only: tuple[str, ...] | None = None) -> Result:
        """Returns the command's `--json`, kept as `name`.json. With `only`, shows the lines that start so."""
        words = (*words, "--json", self.path(f"{name}.json"))
        self._console.print(f"\n$ {shlex.join((_COMMAND.name, *words))}", style="bold green")
        self._console.file.flush()
        if not _COMMAND.exists():
            raise DemoFailed(f"{_COMMAND} is not installed. `make demo` installs it.")
        output = None if only is None else subprocess.PIPE
        done = subprocess.run([_COMMAND, *words], cwd=ROOT, stdout=output, text=True, check=False)
        expected = done.returncode == exit_code
        if only is not None:
            lines = [line for line in done.stdout.splitlines() if line.strip()]
            shown = [line for line in lines if line.startswith(only) or not expected]
            if len(shown) < len(lines):
                self._console.print(f"({len(shown)} of its {len(lines)} lines)", style="dim")
            self._console.print("\n".join(shown))
        if not expected:
            raise DemoFailed(f"the command exited with {done.returncode}, not {exit_code}.")
        result: Result = json.loads((self._folder / f"{name}.json").read_text(encoding="utf-8"))
        return result


def _from_root(path: Path) -> str:
    """As it would be typed in the repository's root, where the commands run."""
    return str(path.relative_to(ROOT) if path.is_relative_to(ROOT) else path)
