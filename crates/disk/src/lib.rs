//! Headrace's direct I/O engine.
