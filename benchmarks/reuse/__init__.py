"""Measures the prefix cache's signals: `python -m benchmarks.reuse.accuracy`, `.events` and `.logs`."""
