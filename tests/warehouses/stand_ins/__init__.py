"""Servers that stand in for the cloud warehouses. Each listens on loopback and takes any credentials."""
