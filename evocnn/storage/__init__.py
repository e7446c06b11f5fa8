"""The run directory: its journal, checkpoints and stored schema."""
