"""Spans to runs: linking, order, duplicates and completeness."""

from spangate.assembly.runs import assemble_runs

__all__ = ["assemble_runs"]
