"""The one way from the paths that a user names to runs.

`paths` says what each path is. `source_set` opens them and cuts them into partitions of whole
runs, and `lookup` finds single runs. `run_loader` wraps both for callers that only want runs.

Nothing is re-exported here, so that resolving a results file does not load the trace pipeline.
"""
