"""Every command but the run. They return values, and `cli/` prints them."""
