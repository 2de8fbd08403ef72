"""Benchmarks of ppl against other samplers on reference posteriors: `python -m benchmarks --help`."""
