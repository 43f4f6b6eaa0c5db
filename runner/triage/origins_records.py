"""Moved to `origins`."""

from runner.triage.origins import record_hashes

__all__ = ["record_hashes"]
