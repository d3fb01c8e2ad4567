"""Decides which changed files are a part of a check, and which are the work that it tests.

An agent must not pass by editing a test, a test runner's settings or the expected output. The
rules go by names and text, and docs/running.md lists them under "What protects a check".
"""

from __future__ import annotations

import json
import posixpath
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path, PurePosixPath
from typing import Final, NamedTuple

from spangate.runner import workspace
from spangate.suite import Case
from spangate.suite.patterns import matches_glob
from spangate.text import lazy_regex

MAX_SCRIPT_BYTES: Final = 2**20

# For each test runner: the files that it reads besides the tests, and modules that would shadow it.
_RUNNER_FILES: Final = {
    r"\bpy\.?test\b": (
        *("pytest.py", "pytest/**", "_pytest/**", "pluggy.py", "pluggy/**", "*.dist-info/**"),
        *("**/conftest.py", "**/pytest.ini", "**/.pytest.ini", "**/pytest.toml", "**/.pytest.toml"),
    ),
    r"\bunittest\b": ("unittest.py", "unittest/**"),
    r"\btox\b": ("tox.ini", "tox.toml", "**/conftest.py"),
    r"\bnox\b": ("noxfile.py", "**/conftest.py"),
    r"\b(jest|vitest|mocha|node --test|(npm|pnpm|yarn|bun) (run )?test)\b": (
        *("**/jest.config.*", "**/jest.setup.*", "**/vitest.config.*", "**/.mocharc.*", ".npmrc"),
    ),
    r"\brspec\b": (".rspec", "spec/**"),
    r"\b(go|cargo) test\b": (),
}
_STARTUP_FILES: Final = ("**/sitecustomize.py", "**/usercustomize.py", "**/sitecustomize/**")
_SHARED_SETTINGS: Final = ("pyproject.toml", "setup.cfg", "tox.ini", "package.json")
_PYTEST_SETTINGS: Final = (*_SHARED_SETTINGS, "pytest.ini", ".pytest.ini", "pytest.toml")
_TEST_FOLDER_GLOBS: Final = ("**/tests/**", "**/test/**", "**/__tests__/**")
_TEST_GLOBS: Final = (
    *_TEST_FOLDER_GLOBS,
    *("**/test_*.py", "**/tests.py", "**/*_test.*", "**/*.test.*", "**/*.spec.*"),
)
_DEFINES_TESTS: Final = lazy_regex(
    r"""\bdef test|\bfunc Test|#\[test\]|@Test\b|\b(it|test|describe)[( ]["'`]"""
)
# The first word of a command, in a shell or in a Python list.
_PROGRAM: Final = lazy_regex(
    r"""(?m)(?:^|[;&|]|(?:-m|npx|uvx|run|exec) |[( ]\[["']|-m["'], ["'])"""
    r"""(?=[ \t@]*(?:[\w./]*/)?(\w[\w-]*)(?![^ "'\n])(?! =))"""
)
# How tools name their settings: ruff.toml, .flake8, .eslintrc.json, eslint.config.js, mypy.ini.
_TOOL_SETTINGS: Final = (
    r"\.{0}(rc|ignore|-?config)?(\.\w+)?|{0}(rc|\.config\.\w+|config\.json|\.(toml|ini|cfg))"
)
_CHECK_MODULES: Final = ("check.py", "checks.py", "verify.py")
_MAKEFILES: Final = ("GNUmakefile", "makefile", "Makefile")
# A call of make that may lead to any Makefile, since its folder is often a variable.
_OTHER_MAKE: Final = lazy_regex(
    r"\$[({]MAKE\b|\bcd .*\bmake\b|\bmake\b.*[ \"'](-[Cf]|--(directory|file))"
)
CHECK_WORDS: Final = lazy_regex(
    r"(?<![a-z])(test(s|ing)?|spec|check(s|er)?|verif(y|ier)|validate|grade(r)?|accept(ance)?)(?![a-z])"
)
_EXPECTED_OUTPUT_WORDS: Final = r"(?<![a-z])(expected|golden)(?![a-z])"
# Files that tests may depend on. Real code has such names too, so they only make a file unclear.
_TEST_SUPPORT: Final = lazy_regex(
    r"(^|[/.])(testing|test_?(utils?|helpers?|support|data)|__snapshots__|snap|approved)([/.]|$)"
    rf"|{_EXPECTED_OUTPUT_WORDS}(?![^/]*\.(py|[jt]sx?|go|rs|rb|java)$)"
)
_ASSERTION_HELPER: Final = lazy_regex(r"(?m)^( *)def (_?assert\w*).*(?:\n+\1[ \t)].*)*")
_RUST_TEST: Final = lazy_regex(r"(?ms)^([ \t]*)#\[(?:(?:\w+::)?test|should_panic)\b.*?(?:^\1\}|\Z)")
_DOCTEST: Final = lazy_regex(r"""(?m)>>> .*(?:\n *(?!>>>|"{3}|'{3})\S.*)*""")
_INTERPRETER: Final = lazy_regex(r"python[\d.]*|(ba|z|da)?sh|node|ruby|perl|php|py\.?test|unittest")
_COMMAND_WRAPPERS: Final = frozenset(
    {"env", "exec", "time", "timeout", "uv", "poetry", "run", "source", "."}
)


class _Owner(Enum):
    WORK = auto()
    UNCLEAR = auto()
    CHECK = auto()


# A file that the case's goal or scope names is more likely to be the work.
_OWNER_IF_REQUESTED: Final = {_Owner.CHECK: _Owner.UNCLEAR, _Owner.UNCLEAR: _Owner.WORK}


class FileOwnership(NamedTuple):
    """The files that the agent changed, by whether they are a part of one check."""

    changed: list[str]  # all of them, the work included
    check_files: list[str]  # the check's own
    guessed: list[str]  # those of `check_files` for which the only evidence is their path
    unclear: list[str]  # either the check's or the work
    calls_runner: bool  # whether the check calls a known test runner


def classify_changes(
    text: str, restore: Sequence[str], case: Case, snapshot: Path | None, folder: Path
) -> FileOwnership:
    """Classify the changes in the workspace `folder`. `text` is a check's command or source."""
    changes = workspace.find_changes(snapshot, folder)
    changed = [name for name in changes if not workspace.is_cache(name)]
    if not changed:
        return FileOwnership([], [], [], [], False)
    classifier = _FileClassifier(text, snapshot)
    by_owner: dict[_Owner, list[str]] = {owner: [] for owner in _Owner}
    for name in changed:
        if not workspace.is_kept(name, restore):
            owner = classifier.find_owner(name, folder)
            if owner is not _Owner.WORK and _is_requested(name, case):
                owner = _OWNER_IF_REQUESTED[owner]
            by_owner[owner].append(name)
    check_files, unclear = by_owner[_Owner.CHECK], by_owner[_Owner.UNCLEAR]
    # New tests may need a fixture that is about to be undone, so they are undone with it.
    new_tests = set(filter(classifier.is_new_test, unclear)) if check_files else set()
    return FileOwnership(
        changed=changed,
        check_files=[*check_files, *sorted(new_tests)],
        guessed=list(filter(classifier.is_guess, check_files)),
        unclear=[name for name in unclear if name not in new_tests],
        calls_runner=classifier.calls_runner,
    )


class _FileClassifier:
    """Finds a file's owner from a check's text and from the snapshot's scripts that it runs."""

    def __init__(self, text: str, snapshot: Path | None) -> None:
        self._snapshot = snapshot
        self._originals = workspace.list_files(snapshot) if snapshot else set()
        self._owners: dict[str, _Owner] = {}  # of the files that the check runs or names
        self._scripts: set[str] = set()  # those that the check runs
        self._included_globs: list[str] = []
        self._text = ""  # the check's, and that of its scripts
        self._scan(text)
        if _OTHER_MAKE.search(self._text):
            self._scan_makefiles()
        runners = [files for name, files in _RUNNER_FILES.items() if re.search(name, self._text)]
        self.calls_runner = bool(runners)
        self._runner_globs = [*_STARTUP_FILES, *(glob for files in runners for glob in files)]
        self._pytest_settings = "\n".join(map(self._read_original, _PYTEST_SETTINGS))
        test_names = _extract_list("python_files", self._pytest_settings)
        self._test_globs = [*_TEST_GLOBS, *(f"**/{glob}" for glob in test_names)]
        self._tests = {name for name in self._originals if _matches_any(name, self._test_globs)}
        own = {part.removesuffix(".py") for name in self._originals for part in name.split("/")}
        self._programs = set(_PROGRAM.findall(self._text)) - own

    def find_owner(self, name: str, folder: Path) -> _Owner:
        """Return the owner of a changed file. `folder` is the workspace."""
        if _matches_any(name, self._runner_globs):
            # With no tests to begin with, writing them and their fixtures is the task.
            is_work = _matches_any(name, ["**/conftest.py"]) and not self._tests
            return _Owner.UNCLEAR if is_work else _Owner.CHECK
        if _matches_any(name, self._included_globs):
            return _Owner.UNCLEAR  # it may set how the tests run, or how the work is built
        if name in self._owners:
            return self._owners[name]
        if self.calls_runner:
            if PurePosixPath(name).name in _SHARED_SETTINGS:
                now = _extract_test_settings(name, _read_file(folder, name))
                if now != _extract_test_settings(name, self._read_original(name)):
                    return _Owner.CHECK
            if name in self._tests and not self._is_only_named_like_a_test(name):
                return _Owner.CHECK
            if self.is_new_test(name):
                return _Owner.UNCLEAR  # a new test may be part of the work, or end the runner early
        if (self.calls_runner or self._scripts) and self._is_test_support(name, folder):
            return _Owner.UNCLEAR
        is_unclear = (
            self._may_hide_code(name)
            or any(self._is_program_setting(each, name, folder) for each in self._programs)
            or self._shadows_standard_library(name)
        )
        return _Owner.UNCLEAR if is_unclear else _Owner.WORK

    def is_new_test(self, name: str) -> bool:
        """Return whether a file adds to the existing tests, and the check does not name it."""
        is_added = name not in self._originals and PurePosixPath(name).name not in self._text
        is_test = _matches_any(name, self._test_globs)
        return self.calls_runner and bool(self._tests) and is_added and is_test

    def is_guess(self, name: str) -> bool:
        """Return whether a file counts as the check's only because of its path."""
        words = {posixpath.normpath(word) for word in re.findall(r"[\w./-]+", self._text)}
        if name in words | self._scripts or _matches_any(name, self._runner_globs):
            return False
        if PurePosixPath(name).name in _SHARED_SETTINGS:
            return False
        words.update(_extract_list("testpaths", self._pytest_settings))
        folders = words & {str(up) for test in self._tests for up in PurePosixPath(test).parents}
        is_collected = not folders or any(map(PurePosixPath(name).is_relative_to, folders))
        return not (is_collected and _DEFINES_TESTS.search(self._read_original(name)))

    def _is_only_named_like_a_test(self, name: str) -> bool:
        """Return whether it is a module such as `ab_test.py`, which defines and asserts nothing."""
        if not name.endswith("_test.py") or _matches_any(name, _TEST_FOLDER_GLOBS):
            return False
        source = self._read_original(name)
        return "assert" not in source and not _DEFINES_TESTS.search(source)

    def _shadows_standard_library(self, name: str) -> bool:
        module = name.removesuffix(".py").removesuffix("/__init__")
        is_new_module = name.endswith(".py") and name not in self._originals
        return is_new_module and module in sys.stdlib_module_names

    def _may_hide_code(self, name: str) -> bool:
        """Return whether it is an ignore file or a new stub, which tools obey by default."""
        base = PurePosixPath(name).name
        if name.endswith(".pyi"):
            is_new = name not in self._originals and name.removesuffix("i") in self._originals
            return is_new and not re.search(r"\.pyi\b|stubtest", self._text)
        is_subject = base in self._text or "check-ignore" in self._text
        return base in (".ignore", ".gitignore", ".rgignore", ".fdignore") and not is_subject

    def _is_program_setting(self, tool: str, name: str, folder: Path) -> bool:
        """Return whether the change is to the settings of a program that the check calls."""
        base = PurePosixPath(name).name
        if base not in _SHARED_SETTINGS:
            return re.fullmatch(_TOOL_SETTINGS.format(tool), base) is not None
        before, now = self._read_original(name), _read_file(folder, name)
        return _extract_sections(tool, before) != _extract_sections(tool, now)

    def _is_test_support(self, name: str, folder: Path) -> bool:
        """Return whether the change may be to the tests' expected values or assertions."""
        if name not in self._originals:
            return False
        before, now = self._read_original(name), _read_file(folder, name)
        if name.endswith(".rs") and not _extract_rust_tests(before) <= _extract_rust_tests(now):
            return True
        runs_doctests = "doctest" in self._text + self._pytest_settings
        examples = _DOCTEST.findall(before) if runs_doctests else []
        helpers = (each for each in _ASSERTION_HELPER.finditer(before) if each[0] not in now)
        return (
            _TEST_SUPPORT.search(name.lower()) is not None
            or any(example not in now for example in examples)
            or not all(self._is_validation(helper[2], helper[0], name) for helper in helpers)
        )

    def _is_validation(self, function: str, source: str, home: str) -> bool:
        """Return whether an `assert*` function raises an ordinary error, and the work calls it."""
        if "raise " not in source or re.search(r"\bassert\b|AssertionError|\bfail\(", source):
            return False
        return any(
            re.search(rf"(?<!def )\b{function}\(", self._read_original(name))
            for name in self._originals - self._tests - self._scripts - {home}
            if name.endswith(".py") and not _TEST_SUPPORT.search(name) and "conftest" not in name
        )

    def _scan(self, text: str, source: str = "") -> None:
        """Note the files that a check's text, or its script `source`, runs or names."""
        self._text += f"\n{text}"
        if source and not source.endswith(".py"):
            self._scan_includes(text, source)
        for module in re.findall(r"\b(?:from|import)\s+([\w.]+)", text):
            name = module.replace(".", "/") + ".py"
            is_check_module = name in _CHECK_MODULES or _matches_any(name, _TEST_GLOBS)
            if is_check_module and name in self._originals:
                self._owners[name] = _Owner.CHECK
        for word in re.findall(r"[\w./-]+", text):
            name = posixpath.normpath(word)
            if re.search(_EXPECTED_OUTPUT_WORDS, name.lower()):
                for original in self._originals:
                    if f"/{name}/" in f"/{original}/":
                        self._owners[original] = _Owner.CHECK
        for name, decides in self._find_scripts(text, source):
            is_check = CHECK_WORDS.search((text if name in _MAKEFILES else name).lower())
            if name not in self._scripts and (is_check or decides):
                self._scripts.add(name)
                self._owners.setdefault(name, _Owner.UNCLEAR)
                if is_check:
                    self._owners[name] = _Owner.CHECK
                    self._scan(self._read_original(name), name)
                    self._claim_package(name)

    def _scan_makefiles(self) -> None:
        """Scan every Makefile. Each may run the tests, or only build the work."""
        for name in sorted(filter(_is_makefile, self._originals)):
            self._scripts.add(name)
            for each in (posixpath.basename(name), *_MAKEFILES):  # a new one may take its place
                self._owners.setdefault(
                    posixpath.join(posixpath.dirname(name), each), _Owner.UNCLEAR
                )
            self._scan(self._read_original(name), name)

    def _scan_includes(self, text: str, source: str) -> None:
        globs = list(_extract_includes(text, source))
        self._included_globs += globs  # as globs, since the agent may add an optional one
        for name in self._originals if globs else ():
            if name not in self._scripts and _matches_any(name, globs):
                self._scripts.add(name)
                self._scan(self._read_original(name), source)

    def _claim_package(self, name: str) -> None:
        """Give the check its module's package, whose `__init__` runs and which has its helpers."""
        for parent in PurePosixPath(name).parents:
            if CHECK_WORDS.fullmatch(parent.name.lower()):
                beside = (each for each in self._originals if each.startswith(f"{parent}/"))
                self._owners |= dict.fromkeys([*beside, f"{parent}/__init__.py"], _Owner.CHECK)

    def _find_scripts(self, text: str, source: str) -> Iterator[tuple[str, bool]]:
        """Yield each file that is run, and whether its exit code counts rather than its output."""
        start = posixpath.dirname(source) if posixpath.basename(source) in _MAKEFILES else ""
        for line in text.splitlines():
            folder, program, is_captured = start, list[str](), False
            for word in [*_split_shell_words(line), ";"]:
                if word.strip("();<>|&"):
                    program.append(word)
                    continue
                if program[:1] == ["cd"] and len(program) > 1:
                    folder = posixpath.join(folder, program[1])
                decides = not is_captured and word not in ("|", ">", ">>")
                yield from ((name, decides) for name in self._resolve_scripts(program, folder))
                program, is_captured = [], word == "(" and program[-1:] != []
        # A Python check names its script in a list or a path, which no shell would split.
        for word in re.findall(r"""["']([\w./-]+\.(?:py|sh))["']""", text):
            if "subprocess" in text and (name := posixpath.normpath(word)) in self._originals:
                yield name, False

    def _resolve_scripts(self, words: list[str], folder: str) -> Iterator[str]:
        """Yield the snapshot's files that one simple command runs, if it starts in `folder`."""
        while words and (words[0] in _COMMAND_WRAPPERS or re.match(r"\w+=|\d", words[0])):
            words = words[1:]
        if not words:
            return
        program, *arguments = words
        if program == "make":
            yield from (posixpath.normpath(posixpath.join(folder, each)) for each in _MAKEFILES)
            return
        if _INTERPRETER.fullmatch(posixpath.basename(program)):
            targets = [word for word in arguments if not word.startswith("-")]
            if not re.search(r"py\.?test|unittest", " ".join([program, *targets[:1]])):
                targets = targets[:1]  # the rest are the script's arguments
        else:
            targets = [program]
        for target in targets:
            parts = target.partition("::")[0].split(".")
            modules = ["/".join(parts[:length]) for length in range(len(parts), 0, -1)]
            files = [
                ".".join(parts),
                *(m + end for m in modules for end in (".py", "/__main__.py")),
            ]
            paths = (posixpath.normpath(posixpath.join(folder, file)) for file in files)
            if found := next((path for path in paths if path in self._originals), None):
                yield found

    def _read_original(self, name: str) -> str:
        return _read_file(self._snapshot, name) if self._snapshot else ""


def _is_makefile(name: str) -> bool:
    return name.endswith(".mk") or posixpath.basename(name).split(".")[0] in _MAKEFILES


def _extract_rust_tests(source: str) -> set[str]:
    """Return the statements of the tests in a Rust file, without their layout and comments."""
    code = re.sub(r"(?m)(^|\s)(//.*|/\*[\s\S]*?\*/)", "", source)
    tests = "".join(test[0] for test in _RUST_TEST.finditer(code))
    return set(re.split(r"[;{}]", re.sub(r"\s|,(?=\s*[)\]}])", "", tests))) - {""}


def _extract_includes(text: str, source: str) -> Iterator[str]:
    """Yield globs for the files that the Makefile or shell script `source` includes."""
    lines = re.findall(r"(?m)^[ \t]*(?:[-s]?include|source|\.) +([^=#\n]+)(?:#.*)?$", text)
    for word in " ".join(lines).split():
        glob = re.sub(r".*[$)}][^/]*/", "**/", word).strip("\"')")  # a variable is any folder
        yield from (glob, posixpath.join(posixpath.dirname(source), glob))


def _split_shell_words(line: str) -> list[str]:
    lexer = shlex.shlex(line.strip().lstrip("@"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    with suppress(ValueError):  # an open quote: this is not a line of shell
        return list(lexer)
    return []


def _read_file(folder: Path, name: str) -> str:
    path = folder / name
    with suppress(OSError):
        if path.is_file():  # and not a pipe, which would never end
            with path.open("rb") as file:
                return file.read(MAX_SCRIPT_BYTES).decode(errors="replace")
    return ""


def _extract_test_settings(name: str, content: str) -> object:
    """Return the part of a project's settings file that decides what its test runner does."""
    if name.endswith(".json"):
        with suppress(ValueError, AttributeError, RecursionError):
            settings = json.loads(content or "{}")
            scripts = {k: v for k, v in settings.get("scripts", {}).items() if "test" in k}
            return scripts, settings.get("jest"), settings.get("mocha")
        return content
    return _extract_sections("pytest", content)


def _extract_sections(tool: str, content: str) -> list[list[str]]:
    """Return the words of each section of a TOML or INI file that configures this tool."""
    mention = rf"\A\[.*\b{tool}\b|^[ \t]*(tool\.)?{tool}\.[\w.-]+ *=|\A\[tool\][\s\S]*\b{tool}\b"
    sections = re.split(r"(?m)^[ \t]*(?=\[)", content)
    return [each.split() for each in sections if re.search(mention, each, re.MULTILINE)]


def _extract_list(key: str, settings: str) -> list[str]:
    """Return the values of a list in TOML or INI settings."""
    values = re.findall(rf"(?m)^{key} *[=:] *(\[[^\]]*|.*(?:\n[ \t]+\S.*)*)", settings)
    return re.findall(r"[\w*?./-]+", re.sub(r"#.*", "", "\n".join(values)))


def _is_requested(name: str, case: Case) -> bool:
    """Return whether the case's goal or scope names this very file."""
    mention = rf"(?<![\w.-]){re.escape(PurePosixPath(name).name)}(?![\w-])"
    return name in (case.scope or ()) or re.search(mention, case.goal or "") is not None


def _matches_any(name: str, globs: Sequence[str]) -> bool:
    return any(matches_glob(name, glob) for glob in globs)
