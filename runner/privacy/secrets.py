"""Keeps passwords, tokens and ARNs out of what is printed or stored."""

from __future__ import annotations

import re
from collections.abc import Mapping

from runner.text.rows import MASK

_ARN = re.compile(r"arn:aws[a-z-]*:[a-z0-9-]+:[a-z0-9-]*:\d*:([\w./:-]*[\w-])")
_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|token|credential|private|webhook|apikey|_(pass|pwd|dsn|auth|pat|salt)_"
    r"|(?<!primary)(?<!partition)(?<!unique)(?<!sort)(?<!foreign)(?<!surrogate)_key_$|_(api|access)_key_"
)
_SECRET_IN_TEXT = re.compile(r"""(?<=://)[^/@\s"]+(?=@)|(?:(?<=password=)|(?<=pwd=))[^\s;&"]+""", re.IGNORECASE)


def without_arns(text: str) -> str:
    """Some teams keep ARNs private, so only an ARN's last part is shown."""
    return _ARN.sub(r"\1", text)


def looks_secret(name: str) -> bool:
    """Whether a variable's name suggests a password, token or key."""
    words = re.sub(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
    return _SECRET_NAME.search(f"_{words}_") is not None


def without_secrets(text: str, variables: Mapping[str, object] | None = None) -> str:
    """Masks passwords in connection strings, ARNs, and the values of those `variables` whose names look secret."""
    for name, value in (variables or {}).items():
        if looks_secret(name) and len(str(value)) > 3:
            text = text.replace(str(value), MASK)
    return without_arns(_SECRET_IN_TEXT.sub(MASK, text))
