"""Speed and memory, each beside its baseline. Run them with `make bench`."""
