"""Runs one function on many items in other processes: on this machine, or on a Ray cluster."""

from spangate.parallel.pool import ProcessPool, WorkerPool

__all__ = ["ProcessPool", "WorkerPool"]
