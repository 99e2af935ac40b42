"""Whole commands, timed side by side with their baselines. See docs/benchmarks.md."""
