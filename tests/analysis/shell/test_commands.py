"""What the parser makes of command lines. Bash itself says what an exit status implies."""

import random
import subprocess
import sys

import pytest

from spangate.analysis.shell.commands import name_failed_command, parse_commands, read_command_line
from tests.builders import shell
from tests.support import program

CHECKS = {
    "tests": {
        "cd api && CI=1 timeout -k 5 60 uv run --with x pytest -q 2>&1 | tail -5": "pytest",
        ".venv/bin/python3.12 -W error -m pytest tests": "pytest",
        "coverage run --source app -m unittest discover": "unittest",
        "bash -lc 'cd web && npx -y jest --ci'": "jest",
        "(cd web; yarn vitest run)": "vitest",
        "npm run test -- --ci": "npm test",
        "npm --prefix web run test:unit": "npm run test:unit",
        "pnpm --filter api test": "pnpm test",
        "make -j 4 -C core test": "make test",
        "./gradlew clean :app:test": "gradlew :app:test",
        "mvn -q clean verify": "mvn verify",
        "cargo +nightly test -p core": "cargo test",
        "env GOFLAGS=-mod=mod go test ./...": "go test",
        "bundle exec rspec": "rspec",
        "docker compose exec -T web python manage.py test shop": "manage.py test",
        "python tests/runtests.py admin": "runtests.py",
        "bash -x ./run_tests.sh": "run_tests.sh",
        "bin/test": "test",
        "node --test": "node --test",
        "for v in 1 2; do dotnet test; done": "dotnet test",
        "out=$(ctest)": "ctest",
        "TOKEN=<token:0123abcd> pytest": "pytest",
    },
    "build": {
        "npm run build": "npm run build",
        "npx tsc --noEmit": "tsc",
        "make": "make",
        "cmake --build out": "cmake",
        "./gradlew build -x test": "gradlew build",
    },
    "lint": {
        "uvx ruff@0.5 check .": "ruff check",
        "ruff src": "ruff",
        "black --check .": "black",
        "bun run typecheck": "bun typecheck",
    },
}


@pytest.mark.parametrize(
    ("kind", "line", "name"), [(k, *each) for k in CHECKS for each in CHECKS[k].items()]
)
def test_a_check_is_found_through_its_wrappers(kind, line, name):
    assert [(c.kind, c.name) for c in parse_commands(line) if c.kind] == [(kind, name)]


@pytest.mark.parametrize(
    "line",
    [
        "grep -rn pytest .",
        "echo 'now run: npm test && make'",
        "git commit -m 'make test'",
        "cat > notes.md <<'EOF'\npytest\nEOF",
        "pip install pytest",
        "npm install jest",
        "pytest --version",
        "pytest --collect-only",
        "command -v pytest",
        "test -f x",
        "npm run test:watch",
        "make clean",
        "black .",
        "f() { pytest; }",
        "ls # pytest",
    ],
)
def test_naming_a_check_does_not_run_it(line):
    assert [c.name for c in parse_commands(line) if c.kind] == []


@pytest.mark.parametrize(
    ("line", "reads", "writes", "deletes"),
    [
        ("cd src && sed -n 1,9p a.py | grep -n x", ["src/a.py"], [], []),
        ("(cd src; ls); head -n 5 'a b.py'", ["a b.py"], [], []),
        ("sed -i '' -e s/a/b/ -e s/c/d/ a.py", [], ["a.py"], []),
        ("cd x && cat <<EOF > f && wc < g\nrm h\nEOF", ["x/g"], ["x/f"], []),
        ("make 2>/dev/null | tee log >&2", [], ["log"], []),
        ("rm -f a 2>/dev/null b; mv c d", [], ["d"], ["a", "b", "c"]),
        (["apply_patch", "*** Update File: a\n*** Delete File: b"], [], ["a"], ["b"]),
    ],
)
def test_files_are_found(line, reads, writes, deletes):
    commands = parse_commands(line)
    found = [[p for c in commands for p in getattr(c, k)] for k in ("reads", "writes", "deletes")]
    assert found == [reads, writes, deletes]


def make_line(rng, statuses, depth=0):
    line = ""
    for at in range(rng.randint(1, 4)):
        line += rng.choice([" && ", " && ", " || ", " | ", "; ", "\n"]) if at else ""
        if depth < 2 and rng.random() < 0.2:
            line += rng.choice(["( %s )", "{ %s; }"]) % make_line(rng, statuses, depth + 1)
        else:
            statuses.append(0 if rng.random() < 0.6 else len(statuses) + 1)
            line += f"p {len(statuses) - 1} {statuses[-1]}"
        line += rng.choice(["", "", " 2>&1", " >/dev/null"])
    return line


def test_what_an_exit_status_is_said_to_imply_holds_in_bash():
    rng, proved, blamed = random.Random(7), 0, 0
    for _ in range(400):
        statuses = []
        options = rng.choice(["", "", "set -e; ", "set -o pipefail; ", "set -euo pipefail\n"])
        line = options + make_line(rng, statuses)
        script = f"exec 3>&1; p() {{ echo $1 >&3; return $2; }}\n{line}"
        done = subprocess.run([program("bash"), "-c", script], capture_output=True, text=True)
        commands = [c for c in parse_commands(line) if c.name == "p"]
        assert len(commands) == len(statuses), line
        if done.returncode:
            assert commands[done.returncode - 1].may_fail_line, line
            blamed += 1
        else:
            for number in (at for at, c in enumerate(commands) if c.must_pass):
                assert (statuses[number], str(number) in done.stdout.split()) == (0, True), line
                proved += 1
    assert min(proved, blamed) > 100


def test_any_text_gives_commands_and_no_error():
    rng = random.Random(3)
    parts = [*"(){}[]<>|&;'\"`$\\\n#!=* \0é", "<<E", "\nE\n", "bash -c ", "cd ", "if ", "npm ", "x"]
    for _ in range(3000):
        for command in parse_commands("".join(rng.choices(parts, k=rng.randint(0, 12)))):
            assert command.name or command.may_edit


@pytest.mark.parametrize("line", ["pytest 'open", "( " * 500 + "pytest" + " )" * 500, "x" * 10**6])
def test_a_line_that_cannot_be_read_may_do_anything(line):
    assert [(c.name, c.may_edit, c.must_pass) for c in parse_commands(line)] == [("", True, False)]


def test_a_long_chain_needs_no_recursion():
    assert len(parse_commands(" && ".join(["ls"] * 5000))) == 5000


def test_a_call_is_named_after_what_failed_it():
    assert name_failed_command(shell("cd x && ls && npm run build && echo ok")) == "npm run build"
    assert read_command_line(shell(["bash", "-lc", "ls -l"])) == "ls -l"
    assert read_command_line(shell(["ls", "a b"])) == "ls 'a b'"


def test_a_run_without_a_shell_does_not_load_the_parser():
    code = (
        "import sys; from tests.builders import *; card_of(call('a'), finish('Done.'));"
        "print('tree_sitter' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
