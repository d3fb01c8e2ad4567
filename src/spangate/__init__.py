"""Trace AI agents, say at which step a run went wrong, and block changes that make them worse."""

from importlib import import_module

TYPE_CHECKING = False  # type checkers take the name as true, and `typing` stays unloaded
if TYPE_CHECKING:
    from spangate.errors import Blocked as Blocked
    from spangate.errors import BudgetExceeded as BudgetExceeded
    from spangate.gating import gate as gate
    from spangate.results.evaluation import Evaluation as Evaluation
    from spangate.results.evaluation import evaluate as evaluate
    from spangate.rules import Finding as Finding
    from spangate.rules import Rule as Rule
    from spangate.runner.task import Task as Task
    from spangate.sources.runs import load as load
    from spangate.suite import Suite as Suite
    from spangate.tracing.config import configure as configure
    from spangate.tracing.decorators import approval as approval
    from spangate.tracing.decorators import context as context
    from spangate.tracing.decorators import current_step as current_step
    from spangate.tracing.decorators import model as model
    from spangate.tracing.decorators import retrieval as retrieval
    from spangate.tracing.decorators import tool as tool
    from spangate.tracing.decorators import verifier as verifier
    from spangate.tracing.exporters import ParquetSpanExporter as ParquetSpanExporter
    from spangate.tracing.exporters import RedactingSpanExporter as RedactingSpanExporter
    from spangate.tracing.lifecycle import flush as flush
    from spangate.tracing.run import feedback as feedback
    from spangate.tracing.run import run as run
    from spangate.trajectory import Run as Run
    from spangate.trajectory import Step as Step
else:
    # Each name loads on first use, so the command line pays for none of them.
    _HOMES = {
        "Blocked": "errors",
        "BudgetExceeded": "errors",
        "Task": "runner.task",
        "gate": "gating",
        "load": "sources.runs",
        "Finding": "rules",
        "Rule": "rules",
        "Evaluation": "results.evaluation",
        "evaluate": "results.evaluation",
        "Suite": "suite",
        "ParquetSpanExporter": "tracing.exporters",
        "RedactingSpanExporter": "tracing.exporters",
        "feedback": "tracing.run",
        "run": "tracing.run",
        "configure": "tracing.config",
        "flush": "tracing.lifecycle",
        "approval": "tracing.decorators",
        "context": "tracing.decorators",
        "current_step": "tracing.decorators",
        "model": "tracing.decorators",
        "retrieval": "tracing.decorators",
        "tool": "tracing.decorators",
        "verifier": "tracing.decorators",
        "Run": "trajectory",
        "Step": "trajectory",
    }
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'spangate' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"spangate.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return __all__
