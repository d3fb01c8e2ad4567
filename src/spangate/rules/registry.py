"""Finds the rules: ours by their files, users' by the suite and by entry points."""

from __future__ import annotations

import inspect
import pkgutil
import re
import sys
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from itertools import compress
from operator import attrgetter
from pathlib import Path
from typing import Any, Final, get_args

from spangate.analysis.context import RunContext
from spangate.errors import InputError
from spangate.rules.base import Layer, Rule, Severity
from spangate.suite import Case, Suite
from spangate.suite.user_code import import_reference

_GROUP: Final = "spangate.rules"  # of entry points

# Where two findings stand at one step, the earlier category here is the likelier cause.
CATEGORIES: Final = (
    "policy",
    "execution",
    "argument",
    "tool_selection",
    "planning",
    "intent",
    "observation",
    "acceptance",
)


@cache
def load_built_in_rules() -> tuple[Rule, ...]:
    packages = [import_module(f"spangate.rules.{category}") for category in CATEGORIES]
    modules = [
        import_module(module.name)
        for package in packages
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    ]
    return tuple(
        member()
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type)
        and member.__module__ == module.__name__
        and issubclass(member, Rule)
    )


class RuleSet(dict[str, Rule]):
    """Rules by their code. Most have nothing to look at in most runs."""

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        super().__init__(rules)
        self._needs = {code: getattr(rule, "needs", Rule.needs) for code, rule in rules.items()}
        self._names = sorted(set(self._needs.values()))
        self._look_at = attrgetter(*self._names)
        self.own_errors = [
            rule
            for rule in rules.values()
            if getattr(rule, "severity", None) == "error" and not is_built_in(rule)
        ]
        self._chosen: dict[tuple[bool, ...], list[Rule]] = {}

    def applicable(self, run: RunContext) -> list[Rule]:
        """The rules whose `needs` the run meets."""
        met = tuple(map(bool, self._look_at(run)))
        if met not in self._chosen:
            names = set(compress(self._names, met))
            self._chosen[met] = [self[code] for code, name in self._needs.items() if name in names]
        return self._chosen[met]


def load_rules(suite: Suite, *more: Rule) -> RuleSet:
    rules = {rule.code: rule for rule in load_built_in_rules()}
    for rule in (*load_installed_rules(), *load_suite_rules(suite), *map(_checked, more)):
        if type(rules.setdefault(rule.code, rule)) is not type(rule):
            raise InputError(f"two rules have the code `{rule.code}`", remedy="Rename one")
    return RuleSet(rules)


def load_suite_rules(suite: Suite) -> list[Rule]:
    """The rules that the suite lists."""
    return [_checked(import_reference(reference, suite.folder)) for reference in suite.rules]


def is_built_in(rule: Rule) -> bool:
    """Whether the rule ships with spangate."""
    return type(rule).__module__.startswith("spangate.rules.")


def explain_rule(rule: Rule) -> str:
    return inspect.cleandoc(type(rule).__doc__ or "")


def load_installed_rules() -> list[Rule]:
    """The rules that installed packages offer by entry point."""
    if not _may_be_installed():
        return []
    from importlib.metadata import entry_points

    return [_checked(import_reference(point.value)) for point in entry_points(group=_GROUP)]


def _may_be_installed() -> bool:
    """Few people install rules, and `importlib.metadata` takes a tenth of a short command."""
    if any(hasattr(each, "find_distributions") for each in sys.meta_path if each is not PathFinder):
        return True
    for place in map(Path, sys.path):
        try:
            lists = [*place.glob("*-info/entry_points.txt"), *place.glob("EGG-INFO")]
            if place.is_file() or any(_GROUP.encode() in file.read_bytes() for file in lists):
                return True
        except OSError:
            return True
    return False


def _is_on_every_run(attribute: object) -> bool:
    empty = RunContext(run_id="", steps=(), tool_calls=(), case=Case(), suite=Suite())
    try:
        attrgetter(str(attribute))(empty)
    except AttributeError:
        return False
    return True


def _checked(named: Any) -> Rule:
    try:
        rule = named() if isinstance(named, type) else named
    except TypeError as error:
        remedy = "Give its settings defaults, or name an instance"
        raise InputError(f"cannot make a rule: {error}", remedy=remedy) from None
    if not (
        re.fullmatch(rf"({'|'.join(CATEGORIES)})\.\w+", str(getattr(rule, "code", "")))
        and callable(getattr(rule, "check", None))
        and _is_on_every_run(getattr(rule, "needs", Rule.needs))
        and getattr(rule, "layer", Rule.layer) in get_args(Layer)
        and getattr(rule, "severity", Rule.severity) in get_args(Severity)
    ):
        raise InputError(
            f"{type(rule).__name__} is no rule",
            remedy=f"It needs `check(run)`, and a `code` such as `policy.reason` whose category "
            f"is one of {', '.join(CATEGORIES)}; `layer` is one of {', '.join(get_args(Layer))}, "
            "`severity` is error or warning, and `needs` names an attribute of the run",
        )
    checked: Rule = rule
    return checked
