"""The services that carry an alert, one in each file."""
