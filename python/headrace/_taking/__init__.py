"""How batches are taken: who asks, for what, and ahead of time."""
