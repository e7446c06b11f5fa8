"""Correctness checks and benchmarks for a GPU, in one command that runs offline."""
