"""The `spangate run` process: plans trials, hands them out and collects their spans.

`SuiteRunner` decides which trial runs next. `TrialFactory` prepares its job, and a `TrialExecutor`
(or a `RayExecutor`) runs that job and returns its spans.
"""
