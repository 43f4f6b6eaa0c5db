"""Four days of the flights project, with everything on this machine. Run it with `make demo`."""
