"""The backend for CPUs: Python chains one cached executable for each subgraph.

Compiling a whole network for a CPU takes longer than its first rung. An offspring shares most
subgraphs with its parents, so most of its executables exist already.
"""
