"""The naming and documentation conventions of CONTRIBUTING.md that no linter checks."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import spangate

SOURCE = Path(spangate.__file__).parent
MODULES = {
    file.relative_to(SOURCE).as_posix(): ast.parse(file.read_text(encoding="utf-8"))
    for file in SOURCE.rglob("*.py")
}


def test_public_class_names_are_unique():
    files_by_name = defaultdict(list)
    for file, module in MODULES.items():
        for node in module.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                files_by_name[node.name].append(file)
    assert "Span" in files_by_name
    assert {name: files for name, files in files_by_name.items() if len(files) > 1} == {}


def test_limits_are_named_max_or_min():
    constants = {
        node.id
        for module in MODULES.values()
        for node in ast.walk(module)
        if isinstance(node, ast.Name) and node.id.isupper()
    }
    assert any(name.startswith("MAX_") for name in constants)
    other_word = re.compile(
        r"_?(MOST|LEAST|FEWEST|LONGEST|SHORTEST|LARGEST|SMALLEST|DEEPEST)(_|$)|.*_LIMIT$"
    )
    assert sorted(filter(other_word.match, constants)) == []
