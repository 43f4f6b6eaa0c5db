"""The in-process engine under its former name."""

from runner.dbt.in_process.fit import open_in_process as open_session

__all__ = ["open_session"]
