"""What the tests and benchmarks of verl's trainer share."""
