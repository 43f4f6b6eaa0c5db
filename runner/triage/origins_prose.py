"""Moved to `origins`."""

from runner.triage.origins import describe_exposures, describe_trait, records_noun, shown_trace, trace_lines

__all__ = ["describe_exposures", "describe_trait", "records_noun", "shown_trace", "trace_lines"]
