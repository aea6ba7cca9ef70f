"""The parts of `headrace.swap`."""
