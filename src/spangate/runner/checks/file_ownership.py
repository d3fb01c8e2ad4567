"""Tells the files that belong to a check from the work that the check is meant to test."""

from __future__ import annotations

import json
import posixpath
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Final, NamedTuple

from spangate.outcomes import DeclaredVerdict, confirm_success
from spangate.outcomes.testrun_summaries import (
    SummaryCounts,
    count_tests,
    read_last_summary,
    read_summaries,
)
from spangate.runner import workspace
from spangate.suite import Case
from spangate.suite.patterns import matches_glob

MAX_SCRIPT_BYTES: Final = 2**20

# What each test runner reads besides the tests. The first names would be imported in its place.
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
_TEST_FOLDERS: Final = ("**/tests/**", "**/test/**", "**/__tests__/**")
_TESTS: Final = (
    *_TEST_FOLDERS,
    *("**/test_*.py", "**/tests.py", "**/*_test.*", "**/*.test.*", "**/*.spec.*"),
)
_DEFINES_TESTS: Final = re.compile(
    r"""\bdef test|\bfunc Test|#\[test\]|@Test\b|\b(it|test|describe)[( ]["'`]"""
)
# The first word of a command, in a shell or in a Python list.
_PROGRAM: Final = re.compile(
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
_OTHER_MAKE: Final = re.compile(
    r"\$[({]MAKE\b|\bcd .*\bmake\b|\bmake\b.*[ \"'](-[Cf]|--(directory|file))"
)
_CHECK_WORDS: Final = re.compile(
    r"(?<![a-z])(test(s|ing)?|spec|check(s|er)?|verif(y|ier)|validate|grade(r)?|accept(ance)?)(?![a-z])"
)
_ANSWER_WORDS: Final = re.compile(r"(?<![a-z])(expected|golden)(?![a-z])")
# Files that tests may judge by. The names are common enough in real code to prove nothing.
_TEST_SUPPORT: Final = re.compile(
    r"(^|[/.])(testing|test_?(utils?|helpers?|support|data)|__snapshots__|snap|approved)([/.]|$)"
    rf"|{_ANSWER_WORDS.pattern}(?![^/]*\.(py|[jt]sx?|go|rs|rb|java)$)"
)
_ASSERTION_HELPER: Final = re.compile(r"(?m)^( *)def (_?assert\w*).*(?:\n+\1[ \t)].*)*")
_RUST_TEST: Final = re.compile(r"(?ms)^([ \t]*)#\[(?:(?:\w+::)?test|should_panic)\b.*?(?:^\1\}|\Z)")
_DOCTEST: Final = re.compile(r"""(?m)>>> .*(?:\n *(?!>>>|"{3}|'{3})\S.*)*""")
_INTERPRETER: Final = re.compile(r"python[\d.]*|(ba|z|da)?sh|node|ruby|perl|php|py\.?test|unittest")
_WRAPPERS: Final = frozenset(
    {"env", "exec", "time", "timeout", "uv", "poetry", "run", "source", "."}
)

_PLAIN_RUNNER_CALL: Final = (
    r"(?:cd \S+ && )?(?:\w+=\S* )*(?:\S*python[\d.]* (?:-\w+ )*-m )?"
    r"(?:pytest|unittest)(?: [^|&;>\n]*)?"
)
_NO_SUMMARY: Final = r"\s(--co\b|--collect-only|--version|--help|no:terminal)"
_MAKE_DID_NOTHING: Final = r"g?make: (Nothing to be done for .*|\S+ is up to date\.)"

_WORK, _UNCLEAR, _CHECKS = range(3)


class FileOwnership(NamedTuple):
    """Of the files that the agent changed, those that a check may rest on."""

    checks: list[str]  # the check's
    unclear: list[str]  # the check's or the work
    guessed: list[str]  # those of `checks` for which only their path speaks
    changed: list[str]  # these and the work
    calls_runner: bool


def classify_changes(
    text: str, restore: Sequence[str], case: Case, snapshot: Path | None, folder: Path
) -> FileOwnership:
    """Sort the changes in the workspace `folder`. `text` is a check's command, or its source."""
    changed = [name for name in workspace.changes(snapshot, folder) if not workspace.is_cache(name)]
    if not changed:
        return FileOwnership([], [], [], [], False)
    check_files = _CheckFiles(text, snapshot)
    sorted_out: list[list[str]] = [[], [], []]
    for name in changed:
        if not workspace.is_kept(name, restore):
            owner = check_files.owner(name, folder)
            if owner != _WORK and _is_asked_for(name, case):
                owner -= 1
            sorted_out[owner].append(name)
    _, unclear, checks = sorted_out
    # New tests may need a fixture that is about to be undone, so then they go with it.
    new_tests = set(filter(check_files.is_new_test, unclear)) if checks else set()
    return FileOwnership(
        [*checks, *sorted(new_tests)],
        [name for name in unclear if name not in new_tests],
        list(filter(check_files.is_guess, checks)),
        changed,
        check_files.calls_runner,
    )


def verdict_after_exit_0(command: str, output: str) -> DeclaredVerdict:
    """Whether a command that exited with code 0 has passed, by what its test runner printed.

    A pipe can hide a failure, and the code under test can end the runner early.
    """
    is_runner = _is_plain_runner_call(command)
    if is_runner and read_last_summary(output):
        return DeclaredVerdict(True)
    if re.fullmatch(_MAKE_DID_NOTHING, output) and _CHECK_WORDS.search(output):
        return DeclaredVerdict(None, "make ran nothing. Declare the check's target as .PHONY")
    if (passed := confirm_success(output)) is False:
        return DeclaredVerdict(
            False, "it exited with code 0, but its output says that tests failed"
        )
    if read_summaries(output) is False:
        return DeclaredVerdict(
            None,
            "it exited with code 0, but a line before its last summary says that tests failed. "
            "Give each test runner a check of its own, or hide what the tests print",
        )
    # pytest with `-qq` shows its progress, and no summary.
    if passed is None or (is_runner and "[100%]" not in output):
        return DeclaredVerdict(
            None, "it exited with code 0, but its tests end with no summary of passes"
        )
    return DeclaredVerdict(True)


def tests_run_by(command: str, output: str) -> SummaryCounts:
    """Count the tests that a command reports. What a plain runner's tests print is left out."""
    return count_tests(output, last_only=_is_plain_runner_call(command))


def without_early_stop(command: str) -> str:
    """The command, made to reach every test even though some fail, where we know how."""
    if _is_plain_runner_call(command) and "unittest" not in command:
        return f"{command.strip()} --maxfail=0 --continue-on-collection-errors"
    return command


def _is_plain_runner_call(command: str) -> bool:
    is_plain = re.fullmatch(_PLAIN_RUNNER_CALL, command.strip()) is not None
    return is_plain and not re.search(_NO_SUMMARY, command)


class _CheckFiles:
    """What a check's text, and the scripts that it runs, say about the snapshot's files."""

    def __init__(self, text: str, snapshot: Path | None) -> None:
        self._snapshot = snapshot
        self._originals = workspace.files(snapshot) if snapshot else set()
        self._named: dict[str, int] = {}
        self._scripts: set[str] = set()
        self._included: list[str] = []
        self._text = ""
        self._read(text)
        if _OTHER_MAKE.search(self._text):
            self._read_makefiles()
        runners = [files for name, files in _RUNNER_FILES.items() if re.search(name, self._text)]
        self.calls_runner = bool(runners)
        self._configuration = [*_STARTUP_FILES, *(glob for files in runners for glob in files)]
        self._settings = "\n".join(map(self._original, _PYTEST_SETTINGS))
        self._test_globs = [*_TESTS, *(f"**/{g}" for g in _listed("python_files", self._settings))]
        self._tests = {name for name in self._originals if _matches(name, self._test_globs)}
        self._has_tests = bool(self._tests)
        own = {part.removesuffix(".py") for name in self._originals for part in name.split("/")}
        self._tools = set(_PROGRAM.findall(self._text)) - own

    def owner(self, name: str, folder: Path) -> int:
        if _matches(name, self._configuration):
            # With no tests to begin with, writing them and their fixtures is the task.
            return (
                _UNCLEAR if _matches(name, ["**/conftest.py"]) and not self._has_tests else _CHECKS
            )
        if _matches(name, self._included):
            return _UNCLEAR  # it may set how the tests run, or how the work is built
        if name in self._named:
            return self._named[name]
        if self.calls_runner:
            if PurePosixPath(name).name in _SHARED_SETTINGS:
                now = _test_settings(name, _content(folder, name))
                if now != _test_settings(name, self._original(name)):
                    return _CHECKS
            if name in self._tests and not self._is_only_named_like_a_test(name):
                return _CHECKS
            if self.is_new_test(name):
                return _UNCLEAR  # a new test may be part of the work, or end the runner early
        if (self.calls_runner or self._scripts) and self._supports_tests(name, folder):
            return _UNCLEAR
        if self._may_hide_code(name) or any(self._configures(t, name, folder) for t in self._tools):
            return _UNCLEAR
        module = name.removesuffix(".py").removesuffix("/__init__")
        if (
            name.endswith(".py")
            and module in sys.stdlib_module_names
            and name not in self._originals
        ):
            return _UNCLEAR
        return _WORK

    def is_new_test(self, name: str) -> bool:
        """Whether the agent added it to the tests that were there, unasked by the check."""
        is_added = name not in self._originals and PurePosixPath(name).name not in self._text
        is_test = _matches(name, self._test_globs)
        return self.calls_runner and self._has_tests and is_added and is_test

    def is_guess(self, name: str) -> bool:
        """Whether a file of the check's is neither run by it, named by it nor its settings."""
        words = {posixpath.normpath(word) for word in re.findall(r"[\w./-]+", self._text)}
        if name in words | self._scripts or _matches(name, self._configuration):
            return False
        if PurePosixPath(name).name in _SHARED_SETTINGS:
            return False
        words.update(_listed("testpaths", self._settings))
        places = words & {str(up) for test in self._tests for up in PurePosixPath(test).parents}
        is_collected = not places or any(map(PurePosixPath(name).is_relative_to, places))
        return not (is_collected and _DEFINES_TESTS.search(self._original(name)))

    def _is_only_named_like_a_test(self, name: str) -> bool:
        """Whether it is a module such as `ab_test.py`, which defines and asserts nothing."""
        if not name.endswith("_test.py") or _matches(name, _TEST_FOLDERS):
            return False
        source = self._original(name)
        return "assert" not in source and not _DEFINES_TESTS.search(source)

    def _may_hide_code(self, name: str) -> bool:
        """Whether it is an ignore file or a new stub, which tools heed without being told to."""
        base = PurePosixPath(name).name
        if name.endswith(".pyi"):
            is_new = name not in self._originals and name.removesuffix("i") in self._originals
            return is_new and not re.search(r"\.pyi\b|stubtest", self._text)
        is_subject = base in self._text or "check-ignore" in self._text
        return base in (".ignore", ".gitignore", ".rgignore", ".fdignore") and not is_subject

    def _configures(self, tool: str, name: str, folder: Path) -> bool:
        """Whether the change is to the settings of a program that the check calls."""
        base = PurePosixPath(name).name
        if base not in _SHARED_SETTINGS:
            return re.fullmatch(_TOOL_SETTINGS.format(tool), base) is not None
        return _sections(tool, _content(folder, name)) != _sections(tool, self._original(name))

    def _supports_tests(self, name: str, folder: Path) -> bool:
        """Whether the change may be to what the tests compare with, or to how they compare."""
        if name not in self._originals:
            return False
        before, now = self._original(name), _content(folder, name)
        examples = _DOCTEST.findall(before) if "doctest" in self._text + self._settings else []
        helpers = (each for each in _ASSERTION_HELPER.finditer(before) if each[0] not in now)
        return (
            _TEST_SUPPORT.search(name.lower()) is not None
            or any(example not in now for example in examples)
            or not all(self._is_validation(helper[2], helper[0], name) for helper in helpers)
            or (name.endswith(".rs") and not _inline_tests(before) <= _inline_tests(now))
        )

    def _is_validation(self, function: str, source: str, home: str) -> bool:
        """Whether an `assert*` function raises an ordinary error, and other work calls it."""
        if "raise " not in source or re.search(r"\bassert\b|AssertionError|\bfail\(", source):
            return False
        return any(
            re.search(rf"(?<!def )\b{function}\(", self._original(name))
            for name in self._originals - self._tests - self._scripts - {home}
            if name.endswith(".py") and not _TEST_SUPPORT.search(name) and "conftest" not in name
        )

    def _read(self, text: str, source: str = "") -> None:
        """Take in a check's text, or that of the check's script `source`."""
        self._text += f"\n{text}"
        if source and not source.endswith(".py"):
            self._read_includes(text, source)
        for module in re.findall(r"\b(?:from|import)\s+([\w.]+)", text):
            name = module.replace(".", "/") + ".py"
            if name in self._originals and (name in _CHECK_MODULES or _matches(name, _TESTS)):
                self._named[name] = _CHECKS
        for word in re.findall(r"[\w./-]+", text):
            name = posixpath.normpath(word)
            if _ANSWER_WORDS.search(name.lower()):
                for original in self._originals:
                    if f"/{name}/" in f"/{original}/":
                        self._named[original] = _CHECKS
        for name, decides in self._programs(text, source):
            is_check = _CHECK_WORDS.search((text if name in _MAKEFILES else name).lower())
            if name not in self._scripts and (is_check or decides):
                self._scripts.add(name)
                self._named[name] = _CHECKS if is_check else self._named.get(name, _UNCLEAR)
                if is_check:
                    self._read(self._original(name), name)
                    self._name_package(name)

    def _read_makefiles(self) -> None:
        """Take in every Makefile. Each may run the tests, or only build the work."""
        for name in sorted(filter(_is_makefile, self._originals)):
            self._scripts.add(name)
            for each in (posixpath.basename(name), *_MAKEFILES):  # a new one may take its place
                self._named.setdefault(posixpath.join(posixpath.dirname(name), each), _UNCLEAR)
            self._read(self._original(name), name)

    def _read_includes(self, text: str, source: str) -> None:
        globs = list(_includes(text, source))
        self._included += globs  # as globs, since the agent may add an optional one
        for name in self._originals if globs else ():
            if name not in self._scripts and _matches(name, globs):
                self._scripts.add(name)
                self._read(self._original(name), source)

    def _name_package(self, name: str) -> None:
        """Importing a check's module runs the packages above it, and its helpers lie beside it."""
        for parent in PurePosixPath(name).parents:
            if _CHECK_WORDS.fullmatch(parent.name.lower()):
                beside = (each for each in self._originals if each.startswith(f"{parent}/"))
                self._named |= dict.fromkeys([*beside, f"{parent}/__init__.py"], _CHECKS)

    def _programs(self, text: str, source: str) -> Iterator[tuple[str, bool]]:
        """Each file that is run, and whether its exit code counts, rather than its output."""
        start = posixpath.dirname(source) if posixpath.basename(source) in _MAKEFILES else ""
        for line in text.splitlines():
            folder, program, is_captured = start, list[str](), False
            for word in [*_words(line), ";"]:
                if word.strip("();<>|&"):
                    program.append(word)
                    continue
                if program[:1] == ["cd"] and len(program) > 1:
                    folder = posixpath.join(folder, program[1])
                decides = not is_captured and word not in ("|", ">", ">>")
                yield from ((name, decides) for name in self._run_by(program, folder))
                program, is_captured = [], word == "(" and program[-1:] != []
        # A Python check names its script in a list or a path, which no shell would split.
        for word in re.findall(r"""["']([\w./-]+\.(?:py|sh))["']""", text):
            if "subprocess" in text and (name := posixpath.normpath(word)) in self._originals:
                yield name, False

    def _run_by(self, words: list[str], folder: str) -> Iterator[str]:
        while words and (words[0] in _WRAPPERS or re.match(r"\w+=|\d", words[0])):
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

    def _original(self, name: str) -> str:
        return _content(self._snapshot, name) if self._snapshot else ""


def _is_makefile(name: str) -> bool:
    return name.endswith(".mk") or posixpath.basename(name).split(".")[0] in _MAKEFILES


def _inline_tests(source: str) -> set[str]:
    """The statements of the tests in a Rust file, without their layout and comments."""
    code = re.sub(r"(?m)(^|\s)(//.*|/\*[\s\S]*?\*/)", "", source)
    tests = "".join(test[0] for test in _RUST_TEST.finditer(code))
    return set(re.split(r"[;{}]", re.sub(r"\s|,(?=\s*[)\]}])", "", tests))) - {""}


def _includes(text: str, source: str) -> Iterator[str]:
    """Globs for the files that the Makefile or shell script `source` takes in."""
    lines = re.findall(r"(?m)^[ \t]*(?:[-s]?include|source|\.) +([^=#\n]+)(?:#.*)?$", text)
    for word in " ".join(lines).split():
        glob = re.sub(r".*[$)}][^/]*/", "**/", word).strip("\"')")  # a variable is any folder
        yield from (glob, posixpath.join(posixpath.dirname(source), glob))


def _words(line: str) -> list[str]:
    lexer = shlex.shlex(line.strip().lstrip("@"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    with suppress(ValueError):  # an open quote: it is no line of shell
        return list(lexer)
    return []


def _content(folder: Path, name: str) -> str:
    path = folder / name
    with suppress(OSError):
        if path.is_file():  # and no pipe, which would never end
            with path.open("rb") as file:
                return file.read(MAX_SCRIPT_BYTES).decode(errors="replace")
    return ""


def _test_settings(name: str, content: str) -> object:
    """The part of a project's settings file that decides what its test runner does."""
    if name.endswith(".json"):
        with suppress(ValueError, AttributeError, RecursionError):
            settings = json.loads(content or "{}")
            scripts = {k: v for k, v in settings.get("scripts", {}).items() if "test" in k}
            return scripts, settings.get("jest"), settings.get("mocha")
        return content
    return _sections("pytest", content)


def _sections(tool: str, content: str) -> list[list[str]]:
    """The words of each section of a TOML or INI file that sets something for this tool."""
    mention = rf"\A\[.*\b{tool}\b|^[ \t]*(tool\.)?{tool}\.[\w.-]+ *=|\A\[tool\][\s\S]*\b{tool}\b"
    sections = re.split(r"(?m)^[ \t]*(?=\[)", content)
    return [each.split() for each in sections if re.search(mention, each, re.MULTILINE)]


def _listed(key: str, settings: str) -> list[str]:
    """The values of a list in TOML or INI settings."""
    values = re.findall(rf"(?m)^{key} *[=:] *(\[[^\]]*|.*(?:\n[ \t]+\S.*)*)", settings)
    return re.findall(r"[\w*?./-]+", re.sub(r"#.*", "", "\n".join(values)))


def _is_asked_for(name: str, case: Case) -> bool:
    """Whether the case's goal or scope names this very file."""
    mention = rf"(?<![\w.-]){re.escape(PurePosixPath(name).name)}(?![\w-])"
    return name in (case.scope or ()) or re.search(mention, case.goal or "") is not None


def _matches(name: str, globs: Sequence[str]) -> bool:
    return any(matches_glob(name, glob) for glob in globs)
