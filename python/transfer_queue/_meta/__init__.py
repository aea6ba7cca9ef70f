"""Handles on rows: by index, by key, and what they know of fields."""
