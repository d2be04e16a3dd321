"""Benchmarks against other libraries. Run them from the top of a clone."""
