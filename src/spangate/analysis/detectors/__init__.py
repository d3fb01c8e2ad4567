"""Finds patterns in a run: loops, stale checks, unsupported claims and reported failures."""
