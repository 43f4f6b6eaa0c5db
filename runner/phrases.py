"""Small pieces of the text that people read."""

from __future__ import annotations

import difflib
import hashlib
import re
import shlex
from collections.abc import Iterable, Mapping

PROGRAM = "run-data-tests"
MASK = "***"
REASON_PLACEHOLDER = "WHY"

# Controls, line and paragraph separators, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ARN = re.compile(r"arn:aws[a-z-]*:[a-z0-9-]+:[a-z0-9-]*:\d*:([\w./:-]*[\w-])")
_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|token|credential|private|webhook|apikey|_(pass|pwd|dsn|auth|pat|salt)_"
    r"|(?<!primary)(?<!partition)(?<!unique)(?<!sort)(?<!foreign)(?<!surrogate)_key_$|_(api|access)_key_"
)
_SECRET_IN_TEXT = re.compile(r"""(?<=://)[^/@\s"]+(?=@)|(?:(?<=password=)|(?<=pwd=))[^\s;&"]+""", re.IGNORECASE)
_LONGEST_SLUG = 120


def plural(count: int, noun: str, many: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else many or noun + 's'}"


def one_line(text: str, longest: int | None = None) -> str:
    """Text that can't break a line or drive a terminal."""
    if longest is not None and len(text) > longest:
        text = text[: longest - 1] + "…"
    return _UNPRINTABLE.sub(lambda found: ascii(found.group())[1:-1], text)


def listed(names: Iterable[str], most: int = 12) -> str:
    every = list(names)
    more = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + more


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    found = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[found[0]] if found else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    found = nearest(word, choices)
    return f" Did you mean '{found}'?" if found else ""


def column_name(text: str) -> str:
    """Column names ignore case and the quotes that SQL needs."""
    text = text.strip()
    quoted = len(text) > 2 and text[0] == text[-1] and text[0] in '"`' and text[0] not in text[1:-1]
    return (text[1:-1] if quoted else text).lower()


def command(*words: str) -> str:
    """A command that is safe to paste into a shell."""
    return one_line(shlex.join((PROGRAM, *words)))


def without_arns(text: str) -> str:
    """Some teams keep ARNs private, so only an ARN's last part is shown."""
    return _ARN.sub(r"\1", text)


def looks_secret(name: str) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
    return _SECRET_NAME.search(f"_{words}_") is not None


def without_secrets(text: str, variables: Mapping[str, object] | None = None) -> str:
    """Masks passwords in connection strings, ARNs, and the values of those `variables` whose names look secret."""
    for name, value in (variables or {}).items():
        if looks_secret(name) and len(str(value)) > 3:
            text = text.replace(str(value), MASK)
    return without_arns(_SECRET_IN_TEXT.sub(MASK, text))


def short_hash(text: str, length: int = 16) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:length]


def slug(name: str) -> str:
    """A path segment of `[a-z0-9_-]`, with a hash added where that loses something."""
    plain = re.sub(r"-{2,}", "-", re.sub(r"[^a-z0-9_-]", "_", name.lower()))[:_LONGEST_SLUG]
    return plain if plain == name and plain else f"{plain.rstrip('-')}-{short_hash(name, 8)}"
