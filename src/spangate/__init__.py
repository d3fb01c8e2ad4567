"""Trace AI agents, say at which step a run went wrong, and block changes that make them worse."""

from importlib import import_module

TYPE_CHECKING = False  # type checkers take the name as true, and `typing` stays unloaded
if TYPE_CHECKING:
    from spangate.analysis.context import RunContext as RunContext
    from spangate.dialects.raw_span import RawEvent as RawEvent
    from spangate.dialects.raw_span import RawLog as RawLog
    from spangate.dialects.raw_span import RawSpan as RawSpan
    from spangate.dialects.registry import Dialect as Dialect
    from spangate.errors import Blocked as Blocked
    from spangate.errors import BudgetExceeded as BudgetExceeded
    from spangate.errors import InputError as InputError
    from spangate.gating import gate as gate
    from spangate.json_record import JsonRecord as JsonRecord
    from spangate.readers.input_file import InputFile as InputFile
    from spangate.readers.registry import Reader as Reader
    from spangate.readers.run_builder import RunBuilder as RunBuilder
    from spangate.results.api import compare as compare
    from spangate.results.evaluation import Evaluation as Evaluation
    from spangate.results.evaluation import evaluate as evaluate
    from spangate.rules import CardFinding as CardFinding
    from spangate.rules import Finding as Finding
    from spangate.rules import Rule as Rule
    from spangate.rules import Unchecked as Unchecked
    from spangate.runner.api import run_suite as run_suite
    from spangate.runner.task import Task as Task
    from spangate.scoring.card import Card as Card
    from spangate.scoring.scores.declaration import score as score
    from spangate.sources.run_loader import load as load
    from spangate.suite import Case as Case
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
    from spangate.tracing.feedback import feedback as feedback
    from spangate.tracing.framework_tools import wrap_tools as wrap_tools
    from spangate.tracing.lifecycle import flush as flush
    from spangate.tracing.run import run as run
    from spangate.trajectory import Run as Run
    from spangate.trajectory import Span as Span
    from spangate.trajectory import Step as Step
else:
    # Each name is imported on first use, so that the command line starts quickly.
    _EXPORTS = {
        # Tracing
        "tracing.config": "configure",
        "tracing.lifecycle": "flush",
        "tracing.run": "run",
        "tracing.feedback": "feedback",
        "tracing.decorators": "approval context current_step model retrieval tool verifier",
        "tracing.framework_tools": "wrap_tools",
        "tracing.exporters": "ParquetSpanExporter RedactingSpanExporter",
        # Grading
        "sources.run_loader": "load",
        "results.evaluation": "Evaluation evaluate",
        "results.api": "compare",
        "scoring.card": "Card",
        "gating": "gate",
        "suite": "Case Suite",
        "runner.api": "run_suite",
        "runner.task": "Task",
        "trajectory": "Run Span Step",
        # Your own scores and rules
        "scoring.scores.declaration": "score",
        "rules": "CardFinding Finding Rule Unchecked",
        "analysis.context": "RunContext",
        # Your own readers and dialects
        "readers.registry": "Reader",
        "readers.input_file": "InputFile",
        "readers.run_builder": "RunBuilder",
        "json_record": "JsonRecord",
        "dialects.registry": "Dialect",
        "dialects.raw_span": "RawEvent RawLog RawSpan",
        # Errors
        "errors": "Blocked BudgetExceeded InputError",
    }
    _MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
    __all__ = sorted(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'spangate' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"spangate.{_MODULES[name]}"), name)
        return value

    def __dir__():
        return __all__
