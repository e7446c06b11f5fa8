"""Benchmarks of running time and memory."""
