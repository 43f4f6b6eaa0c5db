"""dbt's artifacts: where they are, and what they say."""
