"""Finds the command inside one that only runs another: `timeout`, `uv run`, `npx`, `bash -c`."""

from __future__ import annotations

from typing import Final

from spangate.text import lazy_regex

MAX_WRAPPERS: Final = 10

_UV_OPTIONS: Final = (
    "--with --with-requirements --python -p --project --directory --package --extra --group "
    "--from --env-file"
)
_DOCKER_OPTIONS: Final = (
    "-e --env --env-file -w --workdir -u --user -v --volume --mount -p --name --network "
    "--platform --entrypoint"
)
# Each wrapper with those of its options that take a value.
_VALUE_OPTIONS: Final = {
    **dict.fromkeys(("command", "exec", "nohup", "time", "stdbuf", "cross-env", "c8", "nyc"), ""),
    **dict.fromkeys(("pipenv run", "pdm run", "hatch run", "rye run", "pixi run"), "-e"),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run"), "-n --name -p --prefix"),
    **dict.fromkeys(("uv run", "uvx", "pipx run"), _UV_OPTIONS),
    **dict.fromkeys(("npx", "bunx", "pnpx", "npm exec", "bun x"), "-p --package -w --workspace"),
    **dict.fromkeys(("pnpm exec", "pnpm dlx", "yarn exec", "yarn dlx", "bundle exec"), ""),
    **dict.fromkeys(("docker exec", "docker run", "podman exec", "podman run"), _DOCKER_OPTIONS),
    **dict.fromkeys(("docker-compose exec", "docker-compose run"), _DOCKER_OPTIONS),
    **dict.fromkeys(("timeout", "gtimeout"), "-k --kill-after -s --signal"),
    "coverage run": "--source --rcfile --include --omit",
    "env": "-u --unset -C --chdir",
    "nice": "-n",
    "poetry run": "",
    "sudo": "-u --user -g --group",
    "xargs": "-n -I -P -L -d -s",
    "xvfb-run": "-s -n",
}
_TAKES_OPERAND: Final = ("timeout", "gtimeout", "docker", "podman")  # a duration or a container
_ASSIGNMENT: Final = lazy_regex(r"[A-Za-z_]\w*=")
_PYTHON: Final = lazy_regex(r"(?:python|pypy)[\d.]*|py")
_SHELLS: Final = frozenset({"bash", "sh", "zsh", "dash", "ksh"})
_SCRIPT_OPTION: Final = lazy_regex(r"-[a-z]*c[a-z]*")


def to_program_name(word: str) -> str:
    """Return a program's name without its folder or version: `python` for `bin/python3.12`."""
    name = word.rpartition("/")[2].removesuffix(".exe").partition("@")[0]
    return "python" if name.startswith("py") and _PYTHON.fullmatch(name) else name


def remove_wrappers(words: list[str]) -> tuple[list[str], tuple[str, ...]]:
    """Return the words of the innermost command, and the variables that are set for it."""
    variables: list[str] = []
    for _ in range(MAX_WRAPPERS):
        count = next((at for at, word in enumerate(words) if not _ASSIGNMENT.match(word)), None)
        variables += words[:count]
        words = [] if count is None else words[count:]
        if not (inner := words and _find_wrapped(words)):
            break
        words = inner
    return words, tuple(variables)


def find_inner_script(words: list[str]) -> tuple[str, str] | None:
    """Return the script of `bash -c SCRIPT` and the options before it, or None."""
    if words and to_program_name(words[0]) in _SHELLS:
        for at, word in enumerate(words[1:-1], 1):
            if _SCRIPT_OPTION.fullmatch(word):
                return words[at + 1], " ".join(words[1 : at + 1])
    return None


def _find_wrapped(words: list[str]) -> list[str] | None:
    program, *rest = to_program_name(words[0]), *words[1:]
    if program == "python":
        rest = _skip_options(rest, ["-W", "-X"], until=("-m", "-c"))
        return rest[1:] if rest[:1] == ["-m"] else None
    if program == "docker" and rest[:1] == ["compose"]:
        program, rest = "docker-compose", _skip_options(rest[1:], ["-f", "-p"])
    if rest and f"{program} {rest[0]}" in _VALUE_OPTIONS:
        program, rest = f"{program} {rest[0]}", rest[1:]
    if program not in _VALUE_OPTIONS or (program == "command" and rest[:1] == ["-v"]):
        return None
    rest = _skip_options(rest, _VALUE_OPTIONS[program].split())
    return rest[1:] if program.startswith(_TAKES_OPERAND) else rest


def _skip_options(words: list[str], valued: list[str], until: tuple[str, ...] = ()) -> list[str]:
    at = 0
    while at < len(words) and words[at].startswith("-") and words[at] not in until:
        at += 2 if words[at] in valued else 1
    return words[at:]
