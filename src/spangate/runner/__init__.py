"""Runs a suite's trials, each in its own process and folder, and stores and grades them.

    parent/   the `spangate run` process: plans trials, hands them out and collects their spans
    launch/   starts, confines and ends a trial's processes
    child/    a trial's process: calls the agent, with the guard, faults and replay around its tools
    checks/   decides afterwards, by the suite's checks, whether the task was done

The modules beside these folders are shared by several of them. `protocol` is the place to start:
it holds all that the parent and a child tell each other.
"""
