"""The stored record of every run."""
