"""What well-known programs do: which test, build or lint, and which read or change files."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Final, Literal, NamedTuple

from spangate.analysis.shell.wrappers import to_program_name
from spangate.text import lazy_regex

CheckKind = Literal["tests", "build", "lint"]


def _split(names: str) -> frozenset[str]:
    return frozenset(name.replace("+", " ") for name in names.split())


# In these lists, `go+test` is the program `go` with the sub-command `test`.
_CHECKS: Final[dict[CheckKind, frozenset[str]]] = {
    "tests": _split(
        """pytest py.test unittest nose2 nosetests doctest trial behave tox nox jest vitest mocha
        ava tap jasmine karma playwright+test cypress+run deno+test ng+test react-scripts+test
        go+test gotestsum ginkgo cargo+test cargo+nextest ctest meson+test bazel+test dotnet+test
        swift+test dart+test flutter+test zig+test mix+test stack+test cabal+test sbt+test rspec
        rails+test phpunit pest artisan+test bats prove manage.py+test django-admin+test
        django+test setup.py+test hatch+test"""
    ),
    "build": _split(
        """tsc vue-tsc webpack next+build vite+build ng+build astro+build nuxt+build go+build
        react-scripts+build cargo+build cargo+check dotnet+build swift+build zig+build bazel+build
        flutter+build mix+compile stack+build cabal+build sbt+compile docker+build meson+compile
        gcc clang javac rustc xcodebuild sphinx-build mkdocs+build uv+build poetry+build"""
    )
    | {"g++", "clang++"},
    "lint": _split(
        """ruff ruff+check flake8 pylint pyflakes pycodestyle mypy pyright basedpyright ty+check
        bandit pre-commit+run eslint oxlint stylelint biome+check biome+lint biome+ci next+lint
        ng+lint deno+lint deno+check go+vet golangci-lint+run staticcheck cargo+clippy rubocop
        phpstan phpcs shellcheck hadolint yamllint markdownlint clang-tidy swiftlint ktlint
        dart+analyze flutter+analyze mix+credo terraform+validate"""
    ),
}
_KIND_BY_NAME: Final = {name: kind for kind, names in _CHECKS.items() for name in names}
# These check with `--check`, and otherwise rewrite files.
_FORMATTERS: Final = _split(
    "black isort prettier ruff+format cargo+fmt deno+fmt mix+format terraform+fmt"
)
# These run what a project has defined, so the name of the task is all that is known.
PACKAGE_MANAGERS: Final = _split("npm pnpm yarn bun composer")
_BUILD_TOOLS: Final = _split("make gmake ninja mvn mvnw gradle gradlew")
_TASK_RUNNERS: Final = PACKAGE_MANAGERS | _BUILD_TOOLS | _split("just task rake turbo nx poe")
_INTERPRETERS: Final = _split("python node tsx ts-node ruby perl php bash sh zsh")
_HAS_SUBCOMMANDS: Final = _split("git gh pip uv docker kubectl apt apt-get brew") | {
    name.split()[0] for name in (*_KIND_BY_NAME, *_FORMATTERS) if " " in name
}
_VALUE_OPTIONS: Final = _split(  # of any of those, before the sub-command or the task
    """-C -c -f -F -n -p -pl -P -W -x -X --cwd --dir --directory --exclude-task --filter
    --manifest-path --prefix --workspace --git-dir"""
)
_TASK_KINDS: Final[dict[CheckKind, str]] = {
    "lint": r"lint\w*|type-?check|check-types|mypy|clippy|vet|(?:format|fmt)[:_-]check",
    "tests": r"^t$|(?:py|unit|run)?tests?|e2e|spec|check|verify|[a-z]+Test|test[A-Z]\w+",
    "build": r"build|compile|assemble|package|tsc|all",
}
_TASK: Final = lazy_regex(
    "|".join(rf"(?:.*[:_-])?(?P<{kind}>{names})(?:[:_-].*)?" for kind, names in _TASK_KINDS.items())
)
_OTHER_TASK: Final = lazy_regex(
    r"(?:^|[:_-])(?:watch|dev|ui|clean|install|setup|update|deps|data|db|seed|up|down)(?:$|[:_-])"
)
_TEST_SCRIPT: Final = lazy_regex(
    r"(?:run_?-?)?(?:all_|unit_?)?tests?(?:\.\w+)?|tests?[_-].+|.+[_.-](?:tests?|spec)\.\w+"
)
_NO_CHECK_OPTIONS: Final = _split(
    """--version -version --help -h --collect-only --co --list --listTests --fixtures --watch
    --watchAll --init --dry-run --no-run --showConfig --print-config"""
)
_EDITING_OPTIONS: Final = _split("--fix --write --apply --autocorrect --updateSnapshot")

# Programs that only look, so that a status other than 0 is their answer.
_LOOKUPS: Final = _split(
    """cat nl head tail less more bat tac od xxd hexdump strings wc diff cmp comm grep egrep fgrep
    rg ag ack sed awk jq yq cut sort uniq tr column ls tree find fd stat file du df pwd which type
    command whereis test [ ps pgrep lsof printenv env uname whoami id date basename dirname realpath
    readlink md5sum sha256sum git+status git+diff git+log git+show git+grep git+blame git+ls-files
    git+ls-tree git+rev-parse git+check-ignore git+merge-base git+describe pip+show pip+list
    pip+freeze"""
)
_SETUP: Final = _split("cd pushd popd echo printf export set unset source . true : sleep exit yes")
_LEAVE_FILES: Final = _split(
    """git+add git+branch git+commit git+push git+tag git+fetch git+remote git+config mkdir kill
    pkill false tee"""
)
_PRINT_FILES: Final = _split("cat nl head tail less more bat tac od xxd strings wc diff cmp")
_TAKE_PATTERN: Final = _split("grep egrep fgrep rg ag ack sed awk jq yq perl")
_IN_PLACE: Final = lazy_regex(r"-[nEeprl0]*i.*|--in-?place.*")
_SAVES_DOWNLOAD: Final = lazy_regex(r"-[a-zA-Z]*[oO]|--output|--remote-name")
_FIND_ACTIONS: Final = _split("-delete -exec -execdir -fprint")


class FileEffects(NamedTuple):
    """The files that a command's arguments show it to read, write and delete."""

    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    deletes: Sequence[str] = ()


def split_name(words: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """Return what a command is called, such as `go test` or `npm run lint`, and its other words."""
    program, rest = to_program_name(words[0]), tuple(words[1:])
    if program in _INTERPRETERS:
        if "--test" in rest and program in ("node", "tsx"):
            return "node --test", tuple(word for word in rest if word != "--test")
        at = (
            None
            if {"-c", "-e", "-"}.intersection(rest)
            else _find_operand(rest, ("-W", "-X", "-I", "-r"))
        )
        if at is None or any(map(_IN_PLACE.fullmatch, rest[:at])):
            return program, rest
        program, rest = to_program_name(rest[at]), rest[at + 1 :]
    if program not in _HAS_SUBCOMMANDS and program not in _TASK_RUNNERS:
        return program, rest
    while (at := _find_operand(rest)) is not None and not (
        program == "ruff" and rest[at] not in ("check", "format")
    ):
        word, rest = rest[at], rest[:at] + rest[at + 1 :]
        is_filler = word in ("run", "run-script", "clean") and _find_operand(rest) is not None
        if not (is_filler and program in _TASK_RUNNERS):
            if program in PACKAGE_MANAGERS and word in _KIND_BY_NAME:  # `yarn jest`
                return word, rest
            is_script = program == "npm" and "run" in words and word != "test"
            return f"npm run {word}" if is_script else f"{program} {word}", rest
    return program, rest


def find_check_kind(name: str, arguments: Sequence[str]) -> CheckKind | None:
    """Return whether a command runs tests, a build or a linter, or None if it is none of those."""
    if not _NO_CHECK_OPTIONS.isdisjoint(arguments):
        return None
    program, _, task = name.replace(" run ", " ").partition(" ")
    if name in _FORMATTERS:
        return "lint" if "--check" in arguments or "--check-only" in arguments else None
    if program in _TASK_RUNNERS:
        return _find_task_kind(program, task, arguments)
    if program == "cmake":
        return "build" if "--build" in arguments else None
    if name == "node --test" or (name != "test" and not task and _TEST_SCRIPT.fullmatch(name)):
        return "tests"
    return _KIND_BY_NAME.get(name)


def is_setup(name: str) -> bool:
    """Return whether a command only prepares for others or prints text, as `cd` and `echo` do."""
    return name in _SETUP


def is_lookup(name: str, arguments: Sequence[str]) -> bool:
    """Return whether a command only looks at something."""
    if name in ("sed", "yq"):
        return not any(map(_IN_PLACE.fullmatch, arguments))
    if name == "find":
        actions = [at for at, word in enumerate(arguments) if word in _FIND_ACTIONS]
        return all(_LOOKUPS.intersection(arguments[at + 1 : at + 2]) - {"sed"} for at in actions)
    return name in _LOOKUPS or tuple(arguments) in (("--version",), ("--help",))


def leaves_files_alone(name: str, arguments: Sequence[str], kind: CheckKind | None) -> bool:
    """Return whether a command is known to change no source file, redirections aside."""
    if kind:
        return _EDITING_OPTIONS.isdisjoint(arguments) and not name.endswith("fix")
    if name.rpartition(" ")[2] in ("dev", "start", "serve", "preview", "runserver"):
        return True
    if name == "curl":
        return not any(map(_SAVES_DOWNLOAD.fullmatch, arguments))
    if name in ("gh pr", "gh issue"):
        return "checkout" not in arguments
    return name in _SETUP or name in _LEAVE_FILES or is_lookup(name, arguments)


def find_file_effects(name: str, arguments: Sequence[str]) -> FileEffects:
    """Return the files that a command names, by what it does with them."""
    files = [word for word in arguments if word and word[0] != "-" and not word.isdecimal()]
    if name in _PRINT_FILES:
        return FileEffects(reads=files)
    if name in _TAKE_PATTERN:
        scripts = sum(word in ("-e", "--expression") for word in arguments) or 1
        files = files[scripts:]
        is_edit = name in ("sed", "perl", "yq") and any(map(_IN_PLACE.fullmatch, arguments))
        return FileEffects(writes=files) if is_edit else FileEffects(reads=files)
    if name in ("rm", "unlink", "git rm") and "--cached" not in arguments:
        return FileEffects(deletes=files)
    if name in ("tee", "touch", "truncate"):
        return FileEffects(writes=files)
    if name in ("mv", "git mv"):
        return FileEffects(writes=files[-1:], deletes=files[:-1])
    return FileEffects(reads=files[:-1], writes=files[-1:]) if name == "cp" else FileEffects()


def _find_operand(words: Sequence[str], valued: Container[str] = _VALUE_OPTIONS) -> int | None:
    """Return the position of the first word that is neither an option nor an option's value."""
    for at, word in enumerate(words):
        if word == "--":
            break
        is_value = at > 0 and words[at - 1] in valued
        if not (is_value or word.startswith(("-", "+")) or "=" in word or word.isdecimal()):
            return at
    return None


def _find_task_kind(program: str, task: str, arguments: Sequence[str]) -> CheckKind | None:
    if program == "make" and "-n" in arguments:  # it only prints what it would do
        return None
    if program in _BUILD_TOOLS and (not task or (task == "install" and "mvn" in program)):
        return "build"
    if program in _BUILD_TOOLS and "test" in arguments and "-x" not in arguments:
        return "tests"  # among several tasks
    match = None if _OTHER_TASK.search(task) else _TASK.fullmatch(task)
    return next((kind for kind in _TASK_KINDS if match and match[kind]), None)
