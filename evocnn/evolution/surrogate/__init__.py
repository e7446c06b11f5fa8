"""The Gaussian process surrogate model and its acquisition functions."""
