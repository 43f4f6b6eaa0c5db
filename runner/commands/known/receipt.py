"""What `known accept` prints under each snapshot that it changes."""

from __future__ import annotations

from runner.model.rows import Guarantee, KeySource
from runner.privacy.columns import masked_key
from runner.text.phrases import listed
from runner.text.rows import describe_row
from runner.triage.accept import Terms
from runner.triage.accept_candidate import AcceptCandidate
from runner.triage.known_rows import IS_NEW

_SAMPLES = 3
_PROMISES = {
    Guarantee.EXACT: "Any other record that fails is reported.",
    Guarantee.COUNTED: "More records or a worse measure is reported. A swap that leaves the numbers equal is not.",
    Guarantee.NONE: "Other failures can hide behind these.",
}


def key_and_sample(candidate: AcceptCandidate, terms: Terms) -> list[str]:
    """The key, a few accepted rows and what the key can miss, so that a bad key is seen at once."""
    identity, meaning = candidate.identity, candidate.meaning
    key = listed(identity.columns) or (
        "none; only the number of rows" if identity.source is KeySource.COUNT else "the table"
    )
    kind = ", with its gap to passing" if identity.measured else ", with its count" if identity.weighted else ""
    lines = [f"Key: {key}{kind}" + " (the whole row)" * (identity.source is KeySource.WHOLE_ROW)]
    is_new = candidate.rows.select(IS_NEW).to_series()
    first = (is_new if is_new.any() else ~is_new).arg_true().head(_SAMPLES)
    # A log may be public, so it gets the shown columns alone.
    for row_key in candidate.rows["row_key"].gather(first):
        shown = {
            k: v
            for k, v in masked_key(row_key, candidate.pii_columns).items()
            if k in candidate.shown_columns or identity.source is not KeySource.WHOLE_ROW
        }
        lines += [f"Such as: {describe_row(shown)}"] if shown else []
    if meaning and meaning.guarantee:
        lines.append(
            f"Guarantee: {meaning.guarantee}. {_PROMISES[meaning.guarantee]} {meaning.blind_spot or ''}".strip()
        )
    return [
        *dict.fromkeys(lines),
        *([f"Until: {terms.until}. After that day they are new again."] if terms.until else []),
    ]
