"""Finds the tests, builds and linters that a run's shell calls ran, and how each of them ended."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import Struct

from spangate.analysis.shell.commands import ShellCommand, list_commands, select_possible_failures
from spangate.analysis.shell.programs import CheckKind
from spangate.outcomes.failure_signals import parse_if_structured
from spangate.outcomes.testrun_summaries import (
    confirm_success,
    extract_output,
    read_build_summary,
    read_last_summary,
    read_summaries,
    remove_build_summaries,
)
from spangate.stored_names import EXIT_CODE
from spangate.suite import Suite
from spangate.suite.patterns import compile_pattern
from spangate.text import lazy_regex
from spangate.trajectory import Step

MAX_OUTPUT_CHARS: Final = 8000  # that are read of an output's end, where the summaries are
MAX_ENDING_CHARS: Final = 1000

_STOPPED_CODES: Final = ("TIMEOUT", "CANCELLED", "PERMISSION_DENIED", "BLOCKED")
_STOPPED_EXIT_CODES: Final = (124, 126, 127, 130, 137, 143)  # not found, timed out or killed
_NOT_RUN: Final = (
    *("command not found", ": not found\n", "cd: ", "no such file or directory", "\nusage: "),
    *("python: no module named", "python3: no module named", "missing script", "no rule to make"),
    *("no tests ran", "no tests found", "unrecognized arguments", "unknown option"),
    *("unknown command", "could not determine executable"),
)
_OUTPUT_LABEL: Final = lazy_regex(r"(?m)^(?:Output|Stdout|Stderr): |^\w[\w ]{0,20}: \(none\)$")
_COVERAGE_FAILURE: Final = lazy_regex(r"(?m)^(?:FAIL Required test coverage|ERROR: Coverage) .*")
_FOLDER_ARGUMENTS: Final = ("workdir", "cwd", "directory", "dir_path")
_LEAVES_OUT_TESTS: Final = lazy_regex(
    r" (?:-DskipTests|-Dmaven\.test\.skip|--deselect|--ignore|--skip|-skip|-x test"
    r"|--testPathIgnorePatterns|-k '?not)\b(?!=false|-)"
)
_BACKGROUND_ARGUMENT: Final = lazy_regex(r'"\w*background":(?:true|"true")')


class ShellCheck(Struct, frozen=True, gc=False):
    """One run of tests, a build or a linter in a shell call."""

    call: Step
    command: ShellCommand
    kind: CheckKind
    ok: bool | None
    # False for one that did not pass, but may not have started or may have been stopped.
    has_finished: bool = True

    @property
    def name(self) -> str:
        """What to call it in a message."""
        return self.command.name or self.call.name

    @property
    def folder(self) -> str:
        """Where it ran, by the call's arguments and any `cd`, or "" if neither says."""
        arguments = self.call.input if isinstance(self.call.input, dict) else {}
        start = next(filter(None, map(arguments.get, _FOLDER_ARGUMENTS)), "")
        folder = posixpath.join(str(start), self.command.folder)
        return folder and posixpath.normpath(folder)


def collect_shell_checks(calls: Sequence[Step], suite: Suite) -> list[ShellCheck]:
    """Return the checks in shell calls, in order, except those run with the work stashed away."""
    checks: list[ShellCheck] = []
    is_stashed = False
    for call in calls:
        commands = list_commands(call)
        tool = suite.tool(call.name) if suite.tools else None
        found: list[tuple[ShellCommand, CheckKind]] = []
        for command in commands:
            if command.name == "git stash" and not {"list", "show"}.intersection(command.arguments):
                is_stashed = {"pop", "apply", "drop", "clear"}.isdisjoint(command.arguments)
            kind = command.kind or _find_declared_kind(command, tool.checks_when if tool else None)
            if kind and not is_stashed and not call.checks:
                found.append((command, kind))
        if found:
            checks += _read_checks(call, commands, found)
    return checks


def read_output(call: Step) -> str:
    """Return the end of what a shell call printed, without the labels that a harness puts in."""
    text = extract_output(parse_if_structured(call.output)) or call.error_message or ""
    return _OUTPUT_LABEL.sub("", text[-MAX_OUTPUT_CHARS:])


def leaves_out_tests(command: ShellCommand) -> bool:
    """Return whether a check is told to pass over some tests, as with `--deselect`."""
    return command.kind != "lint" and _LEAVES_OUT_TESTS.search(command.text) is not None


def is_expected_failure(call: Step) -> bool:
    """Return whether a shell call failed by giving an answer: a check's no, or no match."""
    suspects = select_possible_failures(list_commands(call))
    is_answer = all(each.kind or each.is_read_only for each in suspects) or suspects[-1].kind
    return bool(suspects and is_answer) and call.error_code not in ("CANCELLED", "BLOCKED")


def _find_declared_kind(command: ShellCommand, pattern: str | None) -> CheckKind | None:
    is_check = pattern is not None and compile_pattern(pattern)(" ".join(command.words).encode())
    return "tests" if is_check else None


def _read_checks(
    call: Step, commands: Sequence[ShellCommand], found: list[tuple[ShellCommand, CheckKind]]
) -> Iterator[ShellCheck]:
    """Yield the checks of one call, each by its exit status or else by its own summary."""
    output = _COVERAGE_FAILURE.sub("", read_output(call))  # which is no test's failure
    is_in_background = call.ok and _BACKGROUND_ARGUMENT.search(call.input_json or "")
    status = None if is_in_background else call.ok
    # The last lines are enough where they need only agree with the exit status.
    is_known = status is not None and len(found) == 1 and found[0][0].must_pass
    ending = output[-MAX_ENDING_CHARS:] if is_known and found[0][0] is commands[-1] else output
    summaries = _read_summaries(ending, [kind for _, kind in found])
    suspects = select_possible_failures(commands)
    # Whichever command of `a && b` failed, the last one did not pass.
    culprit = suspects[-1] if suspects else None
    for (command, kind), summary in zip(found, summaries, strict=True):
        own = _read_status_echo(command, output)
        if own or (status and command.must_pass):
            is_alone = kind == "tests" and len(found) == 1
            ok = confirm_success(ending) if is_alone else kind != "tests" or summary is not False
            yield ShellCheck(call, command, kind, ok)
        elif summary is False:
            yield ShellCheck(call, command, kind, False)
        elif own is False or (status is False and command is culprit and False not in summaries):
            is_sure = own is False or len(suspects) == 1
            has_finished = is_sure and not _was_stopped(call, output)
            # Tests that passed may be followed by another step that fails, such as coverage.
            ok = False if summary is None else None if is_sure else True
            yield ShellCheck(call, command, kind, ok, has_finished)
        elif summary is None and _is_missing(command, output):
            yield ShellCheck(call, command, kind, False, has_finished=False)
        else:
            yield ShellCheck(call, command, kind, summary)


def _read_summaries(output: str, kinds: list[CheckKind]) -> list[bool | None]:
    """Return what the output says of each check. One summary cannot fail two of them."""
    if kinds == ["tests"]:
        return [read_summaries(output)]
    summaries: list[bool | None] = [None] * len(kinds)
    tests = [at for at, kind in enumerate(kinds) if kind == "tests"]
    others = [at for at, kind in enumerate(kinds) if kind != "tests"]
    if tests:
        text = remove_build_summaries(output)
        summaries[tests[-1]] = last = read_last_summary(text)
        if last and len(tests) > 1:
            summaries[tests[-2]] = read_summaries(text)
    if others:
        summaries[others[-1]] = read_build_summary(output)
    return summaries


def _read_status_echo(command: ShellCommand, output: str) -> bool | None:
    """Return the status that `echo "exit: $?"` printed after a command, if it did."""
    if command.status_echo is None:
        return None
    before, _, after = map(re.escape, command.status_echo.partition("$?"))
    codes = re.findall(rf"(?m)^{before}(\d{{1,3}}){after}\r?$", output)
    return codes[0] == "0" if len(codes) == 1 else None


def _is_missing(command: ShellCommand, output: str) -> bool:
    program = command.name.partition(" ")[0]
    signs = (f"{program}: command not found", f"not found: {program}", f"No module named {program}")
    return any(sign in output for sign in signs)


def _was_stopped(call: Step, output: str) -> bool:
    """Return whether a command that failed may not have got as far as checking anything."""
    exit_code, text = call.attributes.get(EXIT_CODE), f"\n{output.lower()}\n"
    was_stopped = (
        exit_code in _STOPPED_EXIT_CODES if exit_code else call.error_code in _STOPPED_CODES
    )
    return was_stopped or any(sign in text for sign in _NOT_RUN)
