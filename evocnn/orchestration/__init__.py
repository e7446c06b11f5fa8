"""Loops that submit jobs and record their results. `policy` makes their decisions."""
