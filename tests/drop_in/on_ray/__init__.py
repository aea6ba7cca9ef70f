"""Tests that share one real Ray node."""
