"""A run's data, search space and pretrained weights."""
