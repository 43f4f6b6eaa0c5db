"""The run's temporary tables, bulk reading of failing rows, and the published mirror."""
