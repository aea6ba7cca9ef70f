"""Helpers that callers of TransferQueue import."""
