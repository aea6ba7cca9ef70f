"""Seeded call sequences, played on whichever `transfer_queue` the process imports."""
