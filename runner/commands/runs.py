"""Moved to `runner.reports.reader`. Delete this once nothing imports it."""

from runner.reports.reader import check_run

__all__ = ["check_run"]
