"""The range of the values: outliers in a dataset, and the inputs that a model accepts."""
