"""Loads the checkpoints of TransferQueue 0.1.11, without running any code that they name."""
