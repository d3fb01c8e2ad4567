"""Compares a run with what its case expects: a path of calls, and things to be said."""
