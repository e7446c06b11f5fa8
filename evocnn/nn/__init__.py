"""Layers, losses, optimizers and augmentation, written once for every backend and device.

`recipe` imports neither JAX nor NumPy, and `weights` only NumPy, so the coordinator can use them.
"""
