"""What the labels mean: the objective, metrics and calibration. This package never imports JAX."""
