"""Benchmarks. Each is one command: `python -m experiments.NAME --help`."""
