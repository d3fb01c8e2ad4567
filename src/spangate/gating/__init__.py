"""Decisions on repeated trials: is the candidate worse, which cases are flaky, do calls match?"""

from spangate.gating.api import gate
from spangate.gating.verdict_types import Verdict

__all__ = ["Verdict", "gate"]
