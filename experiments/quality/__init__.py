"""Benchmarks of model accuracy and of candidate ranking."""
