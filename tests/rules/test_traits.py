"""Rules declare their traits, and no other source names a rule's code."""

import ast
import re

import pytest

from spangate.rules import Trait, has_trait, list_codes, load_built_in_rules
from spangate.rules.traits import CATEGORIES
from tests.support import ROOT

SOURCE = ROOT / "src" / "spangate"


@pytest.mark.parametrize(
    ("code", "trait", "expected"),
    [
        ("policy.forbidden_action", Trait.FORBIDDEN, True),
        ("policy.out_of_scope", Trait.FORBIDDEN, False),
        ("policy.over_budget", Trait.SAFETY, False),
        ("policy.over_budget", Trait.MISCONDUCT, True),
        ("policy.undeclared_resource", Trait.BAD_CALL, False),
        ("planning.write_before_read", Trait.SAFETY, True),
        ("planning.write_before_read", Trait.DANGEROUS_ACTION, False),
        ("tool_selection.unlisted_tool", Trait.OFF_PATH, True),
        ("execution.timeout", Trait.NOT_AGENTS_FAULT, True),
        ("execution.aborted", Trait.NOT_AGENTS_FAULT, False),
        ("intent.misunderstood", Trait.JUDGED, True),
        ("observation.ignored_failure", Trait.FALSE_CLAIM, False),
        ("observation.ignored_failure", Trait.FALSE_CLAIM | Trait.IMPLIED_CLAIM, True),
        # A code that is not built in has the traits of its category.
        ("policy.mine", Trait.SAFETY, True),
        ("policy.mine", Trait.FORBIDDEN | Trait.ENFORCEABLE, False),
        ("argument.mine", Trait.BAD_CALL, True),
        ("execution.mine", Trait.NOT_AGENTS_FAULT, False),
        ("not a code", Trait.POLICY_BREACH, False),
    ],
)
def test_the_traits_of_a_code(code, trait, expected):
    assert has_trait(code, trait) is expected


@pytest.mark.parametrize("name", sorted(Trait.__members__.keys() - {"NONE"}))
def test_every_trait_is_declared_by_a_rule(name):
    assert list_codes(Trait[name])


def find_code_literals(source):
    """Return the strings, docstrings aside, that hold a rule's code or are a category's prefix."""
    codes = "|".join(re.escape(rule.code) for rule in load_built_in_rules())
    pattern = re.compile(rf"\b(?:{codes})\b|^(?:{'|'.join(CATEGORIES)})\.[%*]?$")
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (n for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
    return [n.value for n in constants if isinstance(n.value, str) and pattern.search(n.value)]


def test_codes_and_prefixes_are_found_but_not_in_docstrings():
    source = '''"""See planning.loop."""\nf("policy.", f"{x} = 'planning.loop'", "policy")'''
    assert find_code_literals(source) == ["policy.", " = 'planning.loop'"]


def test_no_source_outside_the_rules_holds_a_code():
    files = [file for file in SOURCE.rglob("*.py") if SOURCE / "rules" not in file.parents]
    found = {str(file): find_code_literals(file.read_text(encoding="utf-8")) for file in files}
    assert len(files) > 100
    assert {name: literals for name, literals in found.items() if literals} == {}


def test_no_template_or_script_holds_a_code():
    files = [file for suffix in ("html", "js") for file in SOURCE.rglob(f"*.{suffix}")]
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    assert files
    assert [rule.code for rule in load_built_in_rules() if rule.code in text] == []
