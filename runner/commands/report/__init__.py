"""`report`: gathers the backlog from the history."""
