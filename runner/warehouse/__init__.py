"""The run's own tables, bulk reading of failing rows, and the published mirror."""
