"""The processes that run jobs.

A `Pool` dispatches jobs to workers. Each worker is a subprocess of a host, which is this machine or
a Dask worker, so both kinds give the same results and fail in the same ways.
"""
