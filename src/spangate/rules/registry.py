"""Loads users' rules, from a suite and from entry points, and reads a rule's documentation."""

from __future__ import annotations

import inspect
import re
from operator import attrgetter
from typing import Any, Final, get_args

from msgspec import Struct

from spangate.analysis.context import RunContext
from spangate.errors import InputError
from spangate.plugins import load_plugins
from spangate.rules.base import Layer, Rule, Severity
from spangate.rules.built_in import load_built_in_rules
from spangate.rules.rule_set import RuleSet
from spangate.rules.traits import CATEGORIES
from spangate.suite import Suite
from spangate.suite.user_code import import_reference
from spangate.trajectory import Run

ENTRY_POINT_GROUP: Final = "spangate.rules"

_SETTINGS: Final = ("code", "layer", "severity", "needs", "needs_payloads", "guards")


def load_rules(suite: Suite, *extra: Rule) -> RuleSet:
    """Return the built-in rules, the installed ones, the suite's and any `extra` ones."""
    rules = {rule.code: rule for rule in load_built_in_rules()}
    for rule in (*load_installed_rules(), *load_suite_rules(suite), *map(_make_rule, extra)):
        if _get_class(rules.setdefault(rule.code, rule)) is not _get_class(rule):
            raise InputError(f"two rules have the code `{rule.code}`", remedy="Rename one")
    return RuleSet(rules)


def load_suite_rules(suite: Suite) -> list[Rule]:
    """Import the rules that the suite lists."""
    return [_make_rule(import_reference(reference, suite.folder)) for reference in suite.rules]


def load_installed_rules() -> list[Rule]:
    """Import the rules that installed packages offer by entry point."""
    return [_make_rule(plugin) for plugin in load_plugins(ENTRY_POINT_GROUP).values()]


def _make_rule(given: Any) -> Rule:
    """Return a user's class or instance as a valid `Rule`."""
    try:
        instance = given() if isinstance(given, type) else given
    except TypeError as error:
        remedy = "Give its settings defaults, or name an instance"
        raise InputError(f"cannot create the rule: {error}", remedy=remedy) from None
    rule = instance if isinstance(instance, Rule) else _DuckTypedRule(instance)
    if not (
        re.fullmatch(rf"({'|'.join(CATEGORIES)})\.\w+", str(getattr(rule, "code", "")))
        and callable(getattr(instance, "check", None))
        and _is_run_attribute(rule.needs)
        and rule.layer in get_args(Layer)
        and rule.severity in get_args(Severity)
    ):
        raise InputError(
            f"{type(instance).__name__} is not a valid rule",
            remedy=f"It needs `check(run)`, and a `code` such as `policy.reason` whose category "
            f"is one of {', '.join(CATEGORIES)}; `layer` is one of {', '.join(get_args(Layer))}, "
            "`severity` is error or warning, and `needs` names an attribute of the run",
        )
    return rule


def _is_run_attribute(name: object) -> bool:
    """Return whether every run has this dotted attribute, even an empty one."""
    empty = RunContext.build(Run(run_id="", steps=(), tool_calls=()), Suite())
    try:
        attrgetter(str(name))(empty)
    except AttributeError:
        return False
    return True


class _DuckTypedRule(Rule):
    """Gives the defaults of `Rule` to a user's object that does not inherit from it."""

    def __init__(self, wrapped: Any) -> None:
        self.wrapped = wrapped
        vars(self).update({n: getattr(wrapped, n) for n in _SETTINGS if hasattr(wrapped, n)})

    def check(self, run: RunContext) -> Any:
        return self.wrapped.check(run)


def _get_class(rule: Rule) -> type:
    return type(rule.wrapped if isinstance(rule, _DuckTypedRule) else rule)


class RuleDoc(Struct, frozen=True):
    """A rule's documentation. Its fields are the keys of `spangate explain --output json`."""

    code: str
    category: str
    layer: str
    severity: str
    summary: str
    paragraphs: list[str]  # a built-in rule's start with "Why: ", "Example: " and "Remedy: "

    @classmethod
    def from_rule(cls, rule: Rule) -> RuleDoc:
        """Read the documentation from the rule's docstring."""
        parts = re.split(r"\n\n|\n(?=(?:Why|Example|Remedy):)", explain_rule(rule))
        summary, *paragraphs = (" ".join(part.split()) for part in parts)
        category = rule.code.partition(".")[0]
        return cls(rule.code, category, rule.layer, rule.severity, summary, paragraphs)


def explain_rule(rule: Rule) -> str:
    """Return the docstring of a rule, without its indentation."""
    return inspect.cleandoc(_get_class(rule).__doc__ or "")
