"""Small pieces of the sentences that people read."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

# Controls, line and paragraph separators, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plural(count: int, noun: str, many: str | None = None) -> str:
    """As in "1 row" and "2,000 rows"."""
    return f"{count:,} {noun if count == 1 else many or noun + 's'}"


def one_line(text: str, longest: int | None = None) -> str:
    """Text that can't break a line or drive a terminal."""
    if longest is not None and len(text) > longest:
        text = text[: longest - 1] + "…"
    return _UNPRINTABLE.sub(lambda found: ascii(found.group())[1:-1], text)


def listed(names: Iterable[str], most: int = 12) -> str:
    """With commas between, and a count in place of those past `most`."""
    every = list(names)
    more = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + more


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that is most like the word, if any is close. Case is ignored."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    found = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[found[0]] if found else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A hint to add to a message, with a space before it, or nothing."""
    found = nearest(word, choices)
    return f" Did you mean '{found}'?" if found else ""
