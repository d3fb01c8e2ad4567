"""The suite: cases, what is known about tools, and the checks that decide acceptance."""

from spangate.suite.sections import Budget, Case, Check, Expected, Suite, Tool

__all__ = ["Budget", "Case", "Check", "Expected", "Suite", "Tool"]
