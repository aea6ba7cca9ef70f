"""Finds or starts the servers of a deployment."""
