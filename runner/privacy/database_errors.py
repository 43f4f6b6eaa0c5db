"""Takes personal values out of a database's error messages."""

from __future__ import annotations

import re

from runner.model.data_test import DataTest
from runner.text.rows import MASK


def masked_error(test: DataTest, message: str) -> str:
    """A database quotes the value that it choked on, so a test that reads personal data has those hidden."""
    if not test.pii_columns or "syntax error at " in message:  # that one quotes SQL, not data
        return message

    def hidden(line: str) -> str:
        if re.match(r"\s*(\w+ Error: )?(relation|column|function|schema|Table|Referenced) .*(exist|found)", line):
            return line
        return re.sub(r"""["'].*["']|["'].*|(?<=[:=] )[^:]*\d[^:]*$""", MASK, line)

    # Past these lines come details and the rest of a quoted value that spans lines.
    return "\n".join(hidden(line) for line in _up_to_first_quote(message.splitlines()[:3]))


def _up_to_first_quote(lines: list[str]) -> list[str]:
    return next((lines[: n + 1] for n, line in enumerate(lines) if re.search("[\"']", line)), lines)
