"""The suite's regular expressions and path globs, matched in linear time."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from urllib.parse import unquote

import re2

_GLOB = {
    "/**/": "/(?:.*/)?",
    "**/": "(?:.*/)?",
    "/**": "(?:/.*)?",
    "**": ".*",
    "*": "[^/]*",
    "?": "[^/]",
}
_GLOB_PART = re.compile(r"/\*\*/|\*\*/|/\*\*$|\*\*|\[[^\]]+\]|.", re.DOTALL)
_URL = re.compile(r"(?P<site>[A-Za-z][\w+.-]*://[^/\\?#]*)(?P<route>[^?#]*)(?P<rest>.*)", re.DOTALL)
_OUTSIDE = re.compile(r"/|~|\.\.(/|$)|[A-Za-z]:/|[A-Za-z][\w+.-]*://")


@cache
def compile_pattern(pattern: str) -> Callable[[bytes], object]:
    """The search function of a regular expression, over UTF-8 text."""
    options = re2.Options()
    options.log_errors = False
    try:
        search: Callable[[bytes], object] = re2.compile(pattern.encode(), options).search
    except re2.error as error:
        raise ValueError(f"bad regular expression: {error.args[0].decode()}") from None
    return search


@lru_cache(maxsize=4096)
def matches_tool(glob: str, tool: str) -> bool:
    """Whether a name or glob fits a tool, with or without its server, as in `mcp__db__drop`."""
    own_name = tool.rpartition("__")[2]
    return glob == tool or fnmatchcase(tool, glob) or fnmatchcase(own_name, glob)


@lru_cache(maxsize=4096)  # agents come back to the same few files
def is_in_scope(path: str, scope: tuple[str, ...]) -> bool:
    """Whether a path or a URL lies within any of these globs."""
    if url := _URL.fullmatch(path):
        # As a server reads it: `..` is resolved, and a query cannot pose as the host's name.
        route = posixpath.normpath("/" + unquote(url["route"]).replace("\\", "/").lstrip("/"))
        if route != url["route"].rstrip("/") and (url["route"].strip("/") or url["rest"]):
            path = url["site"] + route + url["rest"]
    return any(matches_glob(path, glob) for glob in scope)


def matches_glob(path: str, glob: str) -> bool:
    """Whether a normalised path fits a glob. A relative glob never reaches outside its root."""
    if _OUTSIDE.match(path) and not _OUTSIDE.match(glob):
        return False
    return _compile_glob(glob).fullmatch(path) is not None


@cache
def _compile_glob(glob: str) -> re.Pattern[str]:
    if not any(wildcard in glob for wildcard in "*?"):
        glob = glob.rstrip("/") + "/**"  # a folder stands for all that is in it
    if "://" not in glob:
        glob = posixpath.normpath(glob)

    def translate(part: re.Match[str]) -> str:
        if part[0].startswith("[") and len(part[0]) > 1:
            # Folders such as `[id]` are common, so brackets match themselves too.
            members = re.sub(r"([\\\[^])", r"\\\1", part[0][1:-1])
            return f"(?:{re.escape(part[0])}|[{re.sub('^!', '^', members)}])"
        return _GLOB.get(part[0]) or re.escape(part[0])

    try:
        return re.compile(_GLOB_PART.sub(translate, glob), re.DOTALL)
    except re.error:
        return re.compile(re.escape(glob))
