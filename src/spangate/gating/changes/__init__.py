"""Finds what changed between the baseline and the candidate, from a few runs of each."""
