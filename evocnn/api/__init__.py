"""The Python API, which the CLI also calls."""
