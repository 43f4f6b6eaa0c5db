"""The engine that drives a dbt program of any version, through its command line, its log and its artifacts."""
