"""The parts of `weights.py`."""
