"""Finds the rules that ship with spangate by their files, and looks up their traits."""

from __future__ import annotations

from functools import cache, lru_cache

from spangate.rules.base import Rule
from spangate.rules.traits import CATEGORIES, Trait


@cache
def load_built_in_rules() -> tuple[Rule, ...]:
    """Return one instance of each built-in rule, in the order of `CATEGORIES`."""
    from spangate.plugins import instantiate_subclasses  # `import spangate` does not need it

    return tuple(
        rule
        for category in CATEGORIES
        for rule in instantiate_subclasses(Rule, f"spangate.rules.{category}")  # type: ignore[type-abstract]
    )


def is_built_in(rule: Rule) -> bool:
    """Return whether the rule ships with spangate."""
    return type(rule) in map(type, load_built_in_rules())


@lru_cache(maxsize=4096)
def has_trait(code: str, trait: Trait) -> bool:
    """Return whether the rule with this code has a trait, or any of several joined by `|`.

    A results file holds only codes, and must be read as its runs would be. So the code alone
    decides, and a code that is not built in has the traits of its category.
    """
    traits = next((rule.traits for rule in load_built_in_rules() if rule.code == code), None)
    if traits is None:
        traits = CATEGORIES.get(code.partition(".")[0], Trait.NONE)
    return bool(traits & trait)


def list_codes(trait: Trait) -> list[str]:
    """Return the codes of the built-in rules that have a trait."""
    return [rule.code for rule in load_built_in_rules() if has_trait(rule.code, trait)]
