"""The backend for GPUs: one executable for each network runs several whole training steps.

Compilation takes longer than a first rung, so a worker compiles the next candidates on all of its
cores while the GPU trains one.
"""
