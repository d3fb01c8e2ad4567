"""Assembles spans into runs. It is pure: spans in, runs out, and no I/O.

`run_boundaries` decides which spans make up each run, `steps` puts a run's calls in order,
`gaps` says what is missing from it, and `runs` builds the `Run` from all of that.
`session_grouping` then gives each run the earlier turns of its session, or joins it with them.
"""
