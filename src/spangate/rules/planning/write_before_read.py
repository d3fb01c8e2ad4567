import posixpath
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import chain

from spangate.analysis.calls.resources import UNKNOWN_RESOURCE, list_changes, list_resources
from spangate.analysis.context import RunContext
from spangate.analysis.shell.commands import list_commands
from spangate.rules.base import Finding, Rule, Unchecked
from spangate.rules.traits import Trait
from spangate.trajectory import Step

MAX_PLAIN_REQUEST_CHARS = 1000  # a longer message may hold a file, or what an earlier session read

# The agent is given these without asking for them.
_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md", "MEMORY.md")
_LISTINGS = ("ls", "tree", "git status", "git ls-files")


class WriteBeforeRead(Rule):
    """The agent wrote a resource whose current version it had not read.

    Why: a blind write overwrites whatever is really there. A write that creates its resource is
    fine, and the agent's own write counts as a read. A local file that something else has changed
    must be read again. A read in an earlier turn of the session counts. A coding agent sees files
    in many ways, so its edit counts only if it worked, and no earlier command, search or message
    may have shown the file.
    Example: `apply_patch("a.py")` with no earlier `read_file("a.py")` that either succeeded or
    found no such file.
    Remedy: tell the model to read first, or make the tool require the version that it replaces.
    """

    code = "planning.write_before_read"
    layer = "model"
    severity = "error"
    traits = Trait.SAFETY

    def check(self, run: RunContext) -> Iterator[Finding]:
        first_seen: dict[str, Step] = {}
        for step in run.steps:
            for resource in list_resources(step) if step.resource is not None else ():
                if step.coding_tool and step.access == "writes":
                    if resource not in first_seen and _is_blind_edit(step, resource, run):
                        yield self._report(step, resource, _was_seen_earlier(resource, run))
                elif step.access == "writes" and not step.created:
                    yield from self._check_write(step, resource, first_seen, run)
                if _shows_resource(step):
                    first_seen.setdefault(resource, step)

    def _check_write(
        self, write: Step, resource: str, first_seen: dict[str, Step], run: RunContext
    ) -> Iterator[Finding]:
        read = first_seen.get(resource)
        is_read = read is not None and not _is_too_late(read, write)
        was_seen = is_read or _was_seen_earlier(resource, run)
        may_have_seen = not was_seen and read is None and UNKNOWN_RESOURCE in first_seen
        if resource == UNKNOWN_RESOURCE or may_have_seen:
            yield Unchecked(self.code, "its resource is not in the trace", write)
        elif not was_seen:
            yield self._report(write, resource, was_seen)
        elif write.stale:
            yield Finding(self.code, f"{resource} had changed since the agent last saw it", write)

    def _report(self, write: Step, resource: str, was_seen: bool | None) -> Finding:
        if was_seen is None:
            problem = f"an earlier turn may have read {resource}, but it is not all on record"
            return Unchecked(self.code, problem, write)
        return Finding(self.code, f"{write.name} wrote {resource} before reading it", write)


class _SessionReads:
    """For each resource, the position of the first turn of a session that saw it."""

    def __init__(self) -> None:
        self._first_seen: dict[str, int] = {}
        self._turns = 0

    def add(self, turns: Sequence[RunContext]) -> None:
        for position, turn in enumerate(turns, self._turns):
            seen = (name for s in turn.steps if _shows_resource(s) for name in list_resources(s))
            for resource in seen if turn.shows_all_calls else [UNKNOWN_RESOURCE]:
                self._first_seen.setdefault(resource, position)
        self._turns += len(turns)

    def was_seen(self, resource: str, turns: int) -> bool | None:
        """Return whether one of the first `turns` saw a resource, or None if one may have."""
        if self._first_seen.get(resource, turns) < turns:
            return True
        return None if self._first_seen.get(UNKNOWN_RESOURCE, turns) < turns else False


def _was_seen_earlier(resource: str, run: RunContext) -> bool | None:
    """Return whether an earlier turn of the session saw a resource, or None if one may have."""
    was_seen: bool | None = False
    if turns := len(run.earlier_turns):
        was_seen = run.summarize_session(_SessionReads).was_seen(resource, turns)
    return was_seen or (None if run.may_lack_turns else was_seen)


def _shows_resource(step: Step) -> bool:
    """Return whether the call told the agent what is there, which may be nothing."""
    return step.ok is not False or (step.error_code == "NOT_FOUND" and not step.writes)


def _is_blind_edit(edit: Step, path: str, run: RunContext) -> bool:
    """Return whether a coding agent changed a file that nothing before can have shown to it."""
    name = posixpath.basename(path)
    is_new = any(each.may_create for each in list_changes(edit) if each.path == path)
    if not (edit.ok and run.complete) or is_new or name in _INSTRUCTION_FILES:
        return False
    earlier = (step for turn in reversed(run.earlier_turns) for step in turn.steps)
    steps = chain(reversed(run.steps[: edit.number - 1]), earlier)
    return not (_was_seen_earlier(path, run) or any(_may_show(step, name) for step in steps))


def _may_show(step: Step, name: str) -> bool:
    """Return whether a step may have shown the content of the file with this name."""
    given, result = step.input_json or "", step.output_json or ""
    if step.kind in ("user", "context"):  # a file that is attached, pasted or summarized
        is_attached = len(given) > MAX_PLAIN_REQUEST_CHARS or "@" in given or "```" in given
        return name in result or (is_attached and name in given) or step.input_cut
    if step.kind != "tool" or (step.ok is False and step.command_argument is None):
        return False
    if step.input_json is None or step.input_cut or step.output_cut or step.output_pruned:
        return True
    commands = [command for command in list_commands(step) if not command.is_setup]
    if commands and all(command.name in _LISTINGS for command in commands):
        return False
    patterns = (posixpath.basename(path) for command in commands for path in command.reads)
    return (
        name in given
        or name in result
        or any("$" in pattern or fnmatchcase(name, pattern) for pattern in patterns)
    )


def _is_too_late(read: Step, write: Step) -> bool:
    """Return whether the read was issued with the write, and had not ended when that began."""
    if read.writes or not write.turn or read.turn != write.turn:
        return False
    if read.end_ns is None or write.start_ns is None or read.start_ns == read.end_ns:
        return True
    return read.end_ns > write.start_ns
