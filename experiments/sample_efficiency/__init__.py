"""The sample efficiency of the evolutionary algorithm, compared with baseline optimizers."""
