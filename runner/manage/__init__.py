"""The operations behind every command but the run."""
