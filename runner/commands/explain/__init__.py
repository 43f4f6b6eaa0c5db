"""`explain`: why a test or a row got its verdict."""
