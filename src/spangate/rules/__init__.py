"""The rules that say what went wrong in a run. `category/reason.py` holds `category.reason`.

Importing this package is cheap: the rules and their analyses load when they are first needed.
"""

from spangate.rules.base import CardFinding, Finding, Rule, Unchecked
from spangate.rules.built_in import has_trait, list_codes, load_built_in_rules
from spangate.rules.traits import Trait

__all__ = [
    "CardFinding",
    "Finding",
    "Rule",
    "Trait",
    "Unchecked",
    "has_trait",
    "list_codes",
    "load_built_in_rules",
]
