"""The PyTorch, Optuna and plain Flax programs that evocnn is compared with."""
