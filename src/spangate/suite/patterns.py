"""Matches a suite's regular expressions (RE2, in linear time), tool names and path globs."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from urllib.parse import unquote

import re2

from spangate.text import lazy_regex

_REGEX_BY_WILDCARD = {
    "/**/": "/(?:.*/)?",
    "**/": "(?:.*/)?",
    "/**": "(?:/.*)?",
    "**": ".*",
    "*": "[^/]*",
    "?": "[^/]",
}
_GLOB_PART = lazy_regex(r"/\*\*/|\*\*/|/\*\*$|\*\*|\[[^\]]+\]|.", re.DOTALL)
_URL = lazy_regex(r"(?P<site>[A-Za-z][\w+.-]*://[^/\\?#]*)(?P<route>[^?#]*)(?P<rest>.*)", re.DOTALL)
_OUTSIDE_ROOT = lazy_regex(r"/|~|\.\.(/|$)|[A-Za-z]:/|[A-Za-z][\w+.-]*://")


@cache
def compile_pattern(pattern: str) -> Callable[[bytes], object]:
    """Return a function that searches UTF-8 text for a regular expression."""
    options = re2.Options()
    options.log_errors = False
    try:
        search: Callable[[bytes], object] = re2.compile(pattern.encode(), options).search
    except re2.error as error:
        raise ValueError(f"bad regular expression: {error.args[0].decode()}") from None
    return search


@lru_cache(maxsize=4096)
def matches_tool(glob: str, tool: str) -> bool:
    """Return whether a name or glob matches a tool, with or without a prefix like `mcp__db__`."""
    own_name = tool.rpartition("__")[2]
    return glob == tool or fnmatchcase(tool, glob) or fnmatchcase(own_name, glob)


@lru_cache(maxsize=4096)  # agents come back to the same few files
def is_in_scope(path: str, scope: tuple[str, ...]) -> bool:
    """Return whether a path or a URL matches any of these globs."""
    if url := _URL.fullmatch(path):
        # As a server reads it: `..` is resolved, and a query cannot pose as the host's name.
        route = posixpath.normpath("/" + unquote(url["route"]).replace("\\", "/").lstrip("/"))
        if route != url["route"].rstrip("/") and (url["route"].strip("/") or url["rest"]):
            path = url["site"] + route + url["rest"]
    return any(matches_glob(path, glob) for glob in scope)


def matches_glob(path: str, glob: str) -> bool:
    """Return whether a normalized path matches a glob. A relative glob stays inside its root."""
    if _OUTSIDE_ROOT.match(path) and not _OUTSIDE_ROOT.match(glob):
        return False
    return _compile_glob(glob).fullmatch(path) is not None


@cache
def _compile_glob(glob: str) -> re.Pattern[str]:
    if not any(wildcard in glob for wildcard in "*?"):
        glob = glob.rstrip("/") + "/**"  # a folder means everything in it
    if "://" not in glob:
        glob = posixpath.normpath(glob)

    def translate(part: re.Match[str]) -> str:
        if part[0].startswith("[") and len(part[0]) > 1:
            # Folders such as `[id]` are common, so brackets match themselves too.
            members = re.sub(r"([\\\[^])", r"\\\1", part[0][1:-1])
            return f"(?:{re.escape(part[0])}|[{re.sub('^!', '^', members)}])"
        return _REGEX_BY_WILDCARD.get(part[0]) or re.escape(part[0])

    try:
        return re.compile(_GLOB_PART.sub(translate, glob), re.DOTALL)
    except re.error:
        return lazy_regex(re.escape(glob))
