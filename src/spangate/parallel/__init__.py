"""Does one piece of work for many items in other processes: on this machine, or on Ray."""

from spangate.parallel.pool import ProcessPool, WorkerPool

__all__ = ["ProcessPool", "WorkerPool"]
